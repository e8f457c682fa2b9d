"""Pickles a QNode with its function's code, as pickle alone cannot."""

from __future__ import annotations

import copy
import io
import pickle
from collections.abc import Sequence
from typing import Any

import torch


class ByValue:
    """Loads, and is deep-copied, as the QNode itself.

    The modules and tensors that the function refers to go through the caller's own pickler, so the
    loaded function reads the loaded model.
    """

    def __init__(self, qnode: Any) -> None:
        self.qnode = qnode

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        shared: list[Any] = []

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, value: Any) -> int | None:
                if not isinstance(value, torch.nn.Module | torch.Tensor):
                    return None
                shared.append(value)
                return len(shared) - 1

        file = io.BytesIO()
        Pickler(file).dump(self.qnode)
        return _load, (file.getvalue(), shared)

    def __deepcopy__(self, memo: Any) -> Any:
        return copy.deepcopy(self.qnode, memo)


def _load(data: bytes, shared: Sequence[Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return shared[number]

    return Unpickler(io.BytesIO(data)).load()
