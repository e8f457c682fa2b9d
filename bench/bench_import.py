"""What `import isokern` adds to NumPy's import, in new processes. Usage: bench_import.py [cpu]"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile

import harness

PROCESSES = 9
PROGRAM = """
from time import perf_counter
start = perf_counter()
import numpy
after_numpy = perf_counter()
import isokern
after_package = perf_counter()
from isokern import attention, gp, mvn, quantum, random
print(after_numpy - start, after_package - after_numpy, perf_counter() - after_numpy)
"""


def import_seconds(bytecode: str) -> list[float]:
    """With its bytecode kept in a folder, as an installed package has it."""
    paths = filter(None, [str(harness.ROOT / "python"), os.environ.get("PYTHONPATH")])
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(paths),
        "PYTHONPYCACHEPREFIX": bytecode,
        "PYTHONDONTWRITEBYTECODE": "",
    }
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment)
    return [float(word) for word in printed.split()]


def import_row() -> None:
    with tempfile.TemporaryDirectory() as bytecode:
        _, *runs = [import_seconds(bytecode) for _ in range(1 + PROCESSES)]
    numpy, package, families = map(statistics.median, zip(*runs, strict=True))
    harness.report(
        "`import isokern`, after NumPy",
        package,
        note=f"{harness.duration(families)} with all five families; "
        f"NumPy takes {harness.duration(numpy)}",
    )


if __name__ == "__main__":
    harness.main("Python", {"cpu-import": import_row})
