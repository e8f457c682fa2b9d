"""What the families' torch operators share."""

from __future__ import annotations

import ctypes
import mmap
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._native import NO_BAD_INDEX, check
from .._tensors import current_stream, pack_exec

HUGE_PAGES_FROM_BYTES = 2**22
SPARE_WORKSPACE_BYTES = 2**16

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


class _SpareWorkspace(threading.local):
    def __init__(self) -> None:
        self.buffer = ctypes.create_string_buffer(SPARE_WORKSPACE_BYTES)
        self.packed = pack_exec(0, ctypes.addressof(self.buffer), SPARE_WORKSPACE_BYTES)


_spare = _SpareWorkspace()


def exec_for_small_call(tensor: Tensor) -> bytes:
    """An ik_exec that costs no query and no allocation: on the CPU it has the thread's own small
    workspace, and on a GPU none. An operator that needs more refuses it before doing anything."""
    if tensor.is_cpu:
        return _spare.packed
    return pack_exec(torch._C._cuda_getCurrentRawStream(tensor.get_device()))


def can_wait_for(tensor: Tensor) -> bool:
    """Whether a value on this tensor's device may be read now."""
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def run_beside(
    tensor: Tensor, function: Any, arguments: Sequence[Any], workspace_bytes: int, validate: bool
) -> int:
    """Run a C operator on this tensor's device and stream, with a new workspace. With `validate`,
    wait for it and return its status word."""
    workspace = tensor.new_empty(workspace_bytes, dtype=torch.uint8) if workspace_bytes else None
    status = tensor.new_empty((), dtype=torch.int64) if validate and can_wait_for(tensor) else None
    where = pack_exec(
        current_stream(tensor),
        0 if workspace is None else workspace.data_ptr(),
        workspace_bytes,
        0 if status is None else status.data_ptr(),
    )
    check(function(where, *arguments))
    return NO_BAD_INDEX if status is None else int(status)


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
