"""Notices when a variable that a function reads from outside has changed since it was traced."""

from __future__ import annotations

import pickle
import random
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

_MOST_FUNCTIONS, _MOST_ITEMS = 32, 4096
_MISSING = object()


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _fingerprint(value: Any) -> Any:
    """Equal for as long as the value has not changed, as far as that is cheap to tell."""
    if isinstance(value, bool | int | float | complex | str | np.generic):
        return value if value == value else "nan"
    if isinstance(value, Tensor):
        return id(value), value.requires_grad or value.is_inference() or value._version
    if isinstance(value, np.ndarray) and value.size <= _MOST_ITEMS:
        return value.tobytes()
    if isinstance(value, list | tuple) and len(value) <= _MOST_ITEMS:
        return [_fingerprint(item) for item in value]
    if isinstance(value, dict) and len(value) <= _MOST_ITEMS:
        return [_fingerprint(item) for item in value.values()]
    return id(value)


def _members(module: torch.nn.Module) -> list[int]:
    """functional_call and the like put other tensors in a module's places."""
    return [module.training, *map(id, module.parameters()), *map(id, module.buffers())]


def _generator_state(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, np.random.RandomState) or value is np.random:
        return pickle.dumps(value.get_state())
    if isinstance(value, random.Random) or value is random:
        return value.getstate()
    return value.get_state().tolist() if isinstance(value, torch.Generator) else None


class Surroundings:
    """The closure and globals of a function and of its module's functions that it calls, and
    those attributes of the objects there that their code names."""

    def __init__(
        self, function: Any, tensors: Iterable[Tensor] = (), watches_modules: bool = False
    ) -> None:
        self._readers: list[Callable[[], Any]] = []
        self._seen: set[int] = set()
        self._visit(function, getattr(function, "__module__", None))
        self._readers += [partial(lambda tensor: tensor, tensor) for tensor in tensors]
        if watches_modules:
            modules = [one for read in self._readers if isinstance(one := read(), torch.nn.Module)]
            self._readers += [partial(_members, module) for module in modules]
        self._values = [read() for read in self._readers]  # kept, so that no id is reused
        self._fingerprints = [_fingerprint(value) for value in self._values]

    def _visit(self, function: Any, module: str | None) -> None:
        owners = [function.__self__] if isinstance(function, MethodType) else []
        function = getattr(function, "__func__", function)
        if not isinstance(function, FunctionType) or function.__module__ != module:
            return
        if id(function) in self._seen or len(self._seen) >= _MOST_FUNCTIONS:
            return
        self._seen.add(id(function))
        names, scope = set(_names(function.__code__)), function.__globals__
        readers: list[Callable[[], Any]] = []
        readers += [partial(_contents, cell) for cell in function.__closure__ or ()]
        readers += [partial(scope.get, name, _MISSING) for name in names if name in scope]
        readers = [read for read in readers if not isinstance(read(), ModuleType | type)]
        for owner in [*owners, *[read() for read in readers]]:
            attributes = getattr(owner, "__dict__", {})
            if isinstance(owner, torch.nn.Module):
                stores = [attributes[name] for name in ("_parameters", "_buffers", "_modules")]
                attributes = ChainMap(attributes, *stores)
            readers += [partial(attributes.get, name) for name in names if name in attributes]
        self._readers += readers
        for read in readers:
            self._visit(read(), module)

    def random_states(self, device: torch.device) -> list[Any]:
        """Of the global generators, and of those that the function can reach."""
        generators = [random, np.random, torch.default_generator, *self._values]
        if device.type == "cuda":
            generators.append(torch.cuda.default_generators[device.index])
        return [_generator_state(generator) for generator in generators]

    def have_changed(self) -> bool:
        return [_fingerprint(read()) for read in self._readers] != self._fingerprints
