"""Loads the extension from beside the library, and puts it in this module's place."""

import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import Any

from ._paths import native_file


def __getattr__(name: str) -> Any:  # tells type checkers that there are more names
    raise AttributeError(name)


_loader = ExtensionFileLoader(__name__, native_file("_native.abi3.so"))
sys.modules[__name__] = _loader.create_module(ModuleSpec(__name__, _loader, origin=_loader.path))
