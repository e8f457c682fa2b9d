"""Where the compiled library and command are."""

from __future__ import annotations

import os


def native_file(name: str) -> str:
    """Find a built file: in ISOKERN_BUILD_DIR, else in the wheel, else in a checkout's build."""
    package = os.path.dirname(os.path.abspath(__file__))
    chosen = os.environ.get("ISOKERN_BUILD_DIR")
    folders = [chosen] if chosen else [f"{package}/native", f"{package}/../../build"]
    for folder in folders:
        path = os.path.abspath(os.path.join(folder, name))
        if os.path.isfile(path):
            return path
    raise ImportError(f"{name} is not in {' or '.join(folders)}: run `make` or `pip install .`")
