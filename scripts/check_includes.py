"""Fails if an include goes against the order of the layers, or closes a circle.

Usage: python scripts/check_includes.py
"""

from __future__ import annotations

import graphlib
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BASE = ("src/runtime", "src/primitives", "src/io")

# What each part may include, besides itself and the public headers. A file belongs to the longest
# name that it lies under. Families reach `random` through its public header.
ALLOWED = {
    "src/runtime": (),
    "src/primitives": BASE[:1],
    "src/io": BASE[:2],
    "src/table": BASE,
    "src/attention": (*BASE, "src/attention"),
    "src/attention/common": BASE,
    "src/attention/delta": (*BASE, "src/attention/common"),
    "src/attention/linear": (*BASE, "src/attention/common"),
    "src/hmm/scan": BASE,
    "src/hmm/gaussian": (*BASE, "src/hmm/scan"),
    "src/hmm/fit": (*BASE, "src/hmm/gaussian"),
    "src/mvn": BASE,
    "src/quantum": (*BASE, "src/quantum"),
    "src/quantum/compile": BASE,
    "src/quantum/qasm": (*BASE, "src/quantum/compile"),
    "src/quantum/run": (*BASE, "src/quantum/compile"),
    "src/quantum/shots": BASE,
    "src/quantum/transfer": (*BASE, "src/quantum/compile", "src/quantum/run"),
    "src/random": BASE,
    "src/gp/kernel": BASE,
    "src/gp/devices": (*BASE, "src/gp/kernel"),
    "src/gp/solver": (*BASE, "src/gp/kernel", "src/gp/devices"),
    "src/gp/fit": (*BASE, "src/gp/kernel", "src/gp/devices", "src/gp/solver"),
    "src/gp/model": (*BASE, "src/table", "src/gp"),
    "cli": ("src/io", "src/table"),
}


def part_of(path: Path) -> str:
    return max((part for part in ALLOWED if path.is_relative_to(part)), key=len, default="")


def includes_of(path: Path) -> list[Path]:
    names = re.findall(r'^#include "(.+)"', (ROOT / path).read_text(), re.MULTILINE)
    places = (Path(base, name) for name in names for base in (path.parent, "src", "cli"))
    return [place for place in places if (ROOT / place).is_file()]


def find_circle(graph: dict[Path, set[Path]]) -> list[str]:
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return ["a circle: " + " <- ".join(map(str, error.args[1]))]
    return []


def main() -> None:
    faults: list[str] = []
    modules: dict[Path, set[Path]] = {}  # a source and its header count as one
    folders: dict[Path, set[Path]] = {}
    for file in sorted([*ROOT.glob("src/**/*.[ch]*"), *ROOT.glob("cli/**/*.[ch]")]):
        path = file.relative_to(ROOT)
        own = part_of(path)
        if not own:
            faults.append(f"{path} is in no part that scripts/check_includes.py knows")
            continue
        for other in includes_of(path):
            if part_of(other) != own and not any(map(other.is_relative_to, ALLOWED[own])):
                faults.append(f"{path} includes {other}, which {own} may not use")
            if other.with_suffix("") != path.with_suffix(""):
                modules.setdefault(path.with_suffix(""), set()).add(other.with_suffix(""))
            if not (other.is_relative_to(path.parent) or path.is_relative_to(other.parent)):
                folders.setdefault(path.parent, set()).add(other.parent)
    sys.exit("\n".join(faults + find_circle(modules) + find_circle(folders)) or 0)


if __name__ == "__main__":
    main()
