"""Every family's rows, as one table. Usage: run.py ROWS.jsonl [cpu|gpu]

The rows are also kept in that file, for publish.py.
"""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

import table

# Each runs in a process of its own, so that no peer's threads, memory or settings reach the next.
SCRIPTS = (
    "gp",
    "gp_product",
    "gp_devices",
    "attention",
    "delta",
    "quantum",
    "quantum_experiments",
    "mvn",
    "hmm",
    "random",
    "import",
)


def main(records: Path, prefixes: list[str]) -> int:
    records.write_text("")
    environment = {**os.environ, "ISOKERN_BENCH_ROWS": str(records.resolve())}
    failed = []
    for name in SCRIPTS:
        script = Path(__file__).with_name(f"bench_{name}.py")
        print(f"-- {script.name}", flush=True)
        if subprocess.run([sys.executable, script, *prefixes], env=environment).returncode:
            failed.append(script.name)
    print("\n" + table.render(table.read([records]), aligned=True))
    if failed:
        print(f"The table lacks rows, because these failed: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
