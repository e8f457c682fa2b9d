"""NumPy arrays and torch tensors as the bytes of an ik_tensor, with no copy.

Packed bytes pass as `const ik_tensor *` several times faster than a ctypes structure is built.
They hold an address only, so the caller keeps the array alive for the call.
"""

from __future__ import annotations

import struct
import sys
from ctypes import c_char_p
from typing import Any

import numpy as np

from ._native import CPU, CUDA
from .errors import DeviceError, InputError

TENSOR = EXEC = c_char_p  # the argument types for `declare`
MAX_DIMS = 8

_DTYPE_NAMES = "float32 float64 float16 bfloat16 int8 uint8 int16 int32 uint32 int64 uint64"
_DTYPES = {name: code for code, name in enumerate(_DTYPE_NAMES.split())}
_known_dtypes: dict[Any, int] = {}
_LAYOUTS = [
    struct.Struct(f"=Q4i{ndim}q{8 * (MAX_DIMS - ndim)}x{ndim}q{8 * (MAX_DIMS - ndim)}x")
    for ndim in range(MAX_DIMS + 1)
]
_VECTOR_LAYOUT = struct.Struct(f"=Q12siq{8 * (MAX_DIMS - 1)}xq{8 * (MAX_DIMS - 1)}x")
_MATRIX_LAYOUT = struct.Struct(f"=Q12si2q{8 * (MAX_DIMS - 2)}x2q{8 * (MAX_DIMS - 2)}x")
_EXEC_LAYOUT = struct.Struct("=5Q")


def is_torch(value: Any) -> bool:
    """Whether this is a torch tensor, without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _dtype_code(dtype: Any) -> int:
    code = _known_dtypes.get(dtype)
    if code is None:
        code = _DTYPES.get(str(dtype).removeprefix("torch."))
        if code is None:
            raise InputError(f"the dtype {dtype} is not supported")
        _known_dtypes[dtype] = code
    return code


def _layout(ndim: int) -> struct.Struct:
    if ndim > MAX_DIMS:
        raise InputError(f"an array has {ndim} dimensions, and the limit is {MAX_DIMS}")
    return _LAYOUTS[ndim]


def pack_numpy(array: np.ndarray) -> bytes:
    """The array must be aligned and in native byte order, as `real_array` leaves it."""
    strides = [stride // array.itemsize for stride in array.strides]
    code = _dtype_code(array.dtype)
    return _layout(array.ndim).pack(
        array.ctypes.data, CPU, 0, code, array.ndim, *array.shape, *strides
    )


def pack_torch(tensor: Any) -> bytes:
    if tensor.is_cuda:
        kind, index = CUDA, tensor.get_device()
    elif tensor.is_cpu:
        kind, index = CPU, 0
    else:
        raise DeviceError(f"a tensor is on {tensor.device}; isokern runs on cpu and cuda devices")
    shape = tensor.shape
    ndim = len(shape)
    try:
        layout, code = _LAYOUTS[ndim], _known_dtypes[tensor.dtype]
    except LookupError:
        layout, code = _layout(ndim), _dtype_code(tensor.dtype)
    # Spreading a torch.Size into arguments takes a third of a call's time.
    if ndim == 1:
        return layout.pack(tensor.data_ptr(), kind, index, code, 1, shape[0], tensor.stride()[0])
    if ndim == 2:
        down, across = tensor.stride()
        return layout.pack(
            tensor.data_ptr(), kind, index, code, 2, shape[0], shape[1], down, across
        )
    return layout.pack(tensor.data_ptr(), kind, index, code, ndim, *shape, *tensor.stride())


def pack_vector(address: int, like: bytes, count: int, stride: int) -> bytes:
    """A vector with the device and dtype of a packed tensor."""
    return _VECTOR_LAYOUT.pack(address, like[8:20], 1, count, stride)


def pack_matrix(address: int, like: bytes, rows: int, columns: int) -> bytes:
    """A dense matrix with the device and dtype of a packed tensor."""
    return _MATRIX_LAYOUT.pack(address, like[8:20], 2, rows, columns, columns, 1)


def pack(value: Any) -> bytes | None:
    if value is None:
        return None
    return pack_numpy(value) if isinstance(value, np.ndarray) else pack_torch(value)


def pack_exec(
    stream: int = 0, workspace: int = 0, workspace_bytes: int = 0, bad_index: int = 0
) -> bytes:
    """An ik_exec, from addresses."""
    return _EXEC_LAYOUT.pack(_EXEC_LAYOUT.size, stream, workspace, workspace_bytes, bad_index)


def current_stream(value: Any) -> int:
    """torch's current stream on the device that owns `value`; 0 for anything on the host."""
    if not getattr(value, "is_cuda", False):
        return 0
    # torch.cuda.current_stream costs several microseconds more, to build a Stream object.
    stream: int = sys.modules["torch"]._C._cuda_getCurrentRawStream(value.get_device())
    return stream


def real_array(name: str, value: Any) -> np.ndarray:
    """`value` as a float32 or float64 array that C can read, copied only if need be."""
    try:
        array = np.asarray(value)
        if array.dtype.kind in "cmM":
            raise TypeError(f"it is {array.dtype}")
        if np.ma.is_masked(value) if "numpy.ma" in sys.modules else False:
            raise TypeError("it has masked entries")
        narrow = array.dtype.kind == "f" and array.itemsize <= 4
        return np.require(array, np.float32 if narrow else np.float64, "A")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from None
