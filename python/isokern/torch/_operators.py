"""What the families' torch operators share."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

HUGE_PAGES_FROM_BYTES = 2**22

_SCALARS = frozenset((bool, int, float, type(None)))
_Parameter = torch.nn.Parameter
_is_compiling = torch.compiler.is_compiling
_dispatch_modes = torch._C._len_torch_dispatch_stack
_tracing_state = torch._C._get_tracing_state
_has_transforms = torch._C._are_functorch_transforms_active
_has_storage = torch._C._has_storage

_library: Any = torch.library.Library("isokern", "FRAGMENT")  # type: ignore[no-untyped-call]
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def needs_dispatch(arguments: Sequence[Any]) -> bool:
    """Whether torch must see a call with these arguments, to trace, batch or convert them."""
    if _is_compiling() or _dispatch_modes() or _tracing_state() or _has_transforms():
        return True
    for argument in arguments:
        kind = type(argument)
        if kind is Tensor or kind is _Parameter:
            if argument.is_neg() or argument.is_meta or not _has_storage(argument):
                return True
        elif kind not in _SCALARS and (kind is not list or needs_dispatch(argument)):
            return True
    return False


def define(schema: str, allocate: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Register a function as an operator. `allocate` gives its outputs, for tracing.

    The result goes through torch's dispatcher only if it must: that takes longer than a small call.
    """

    def register(function: Callable[..., Any]) -> Any:
        name = _library.define(schema)
        _library.impl(name, function, "CompositeExplicitAutograd")
        torch.library.register_fake(f"isokern::{name}", allocate, lib=_library)
        operator = getattr(torch.ops.isokern, name).default

        def call(*arguments: Any) -> Any:
            return (operator if needs_dispatch(arguments) else function)(*arguments)

        return call

    return register


def can_wait_for(tensor: Tensor) -> bool:
    """Whether a value on this tensor's device may be read now."""
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def is_transformed() -> bool:
    """Inside `torch.func` or forward mode, which cannot see into a kernel."""
    return _has_transforms() or forward_ad._current_level >= 0


def spread(gradients: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
    """The gradients, with None wherever one is not wanted."""
    remaining = list(gradients)
    return [remaining.pop(0) if wants else None for wants in wanted]


def spare_page_faults(tensor: Tensor) -> None:
    """Ask for huge pages, as NumPy does. Faulting in small ones can take longer than the work."""
    if tensor.is_cpu and tensor.nbytes >= HUGE_PAGES_FROM_BYTES:
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        _madvise(tensor.data_ptr() + skipped, tensor.nbytes - skipped, mmap.MADV_HUGEPAGE)
