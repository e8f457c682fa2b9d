"""The compiled binding itself: how it reads arrays, and what it holds and releases."""

import gc
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import torch

import isokern as ik
import isokern.torch as ikt
from isokern import _native
from isokern._paths import native_file
from support import run_python

INTEGERS = ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_arrays_and_tensors_are_filled_in_place_through_any_stride(device, dtype):
    expected = ik.random.permutation(9, 1)
    array = np.zeros(30, dtype)
    ik.random.permutation(9, 1, out=array[28:1:-3])
    assert np.array_equal(array[28:1:-3], expected) and array.sum() == 36
    tensor = torch.from_numpy(np.zeros(30, dtype)).to(device)
    ik.random.permutation(9, 1, out=tensor[2:29:3])
    assert tensor.tolist()[2:29:3] == expected.tolist() and sum(tensor.tolist()) == 36


def test_a_draw_may_have_more_axes_than_a_tensor_of_the_library(device):
    draw = ikt.rand((2,) * 10, generator=ikt.Generator(3), device=device)
    assert np.array_equal(draw.cpu().flatten(), ik.random.uniform(1024, 3))


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.zeros(4, ">f4"), ik.InputError, "the dtype >f4 is not supported"),
        (np.zeros(4, bool), ik.InputError, "the dtype bool is not supported"),
        (np.zeros(4, np.longdouble), ik.InputError, "is not supported"),
        (torch.zeros(4, dtype=torch.complex64), ik.InputError, "torch.complex64 is not supported"),
        (torch.zeros(4, device="meta"), ik.DeviceError, "a tensor is on meta"),
        (torch.zeros(4).to_sparse(), ik.InputError, "no dense memory"),
    ],
)
def test_memory_that_the_library_cannot_read_is_refused(out, error, message):
    with pytest.raises(error, match=message):
        ik.random.uniform(4, 0, out=out)


def test_wrong_arguments_raise_and_do_not_crash():
    with pytest.raises(TypeError, match="signature"):
        _native.gp_fit(None)
    with pytest.raises(TypeError, match="no option 'kernal'"):
        _native.gp_fit(None, None, None, kernal="rbf")
    with pytest.raises(ValueError, match="incorrect name"):
        _native.gp_describe(_native.schema_new())
    with pytest.raises(ik.InputError, match="neither a NumPy array nor a tensor"):
        _native.mvn_check_scale_tril([[1.0]])
    with pytest.raises(ik.InputError, match="out of range"):
        ik.quantum.Circuit(2).Hadamard(2**32)
    with pytest.raises(ik.InputError, match="NUL"):
        ik.set_max_isa("portable\0")


def test_calls_keep_no_reference(device):
    x = np.random.default_rng(0).random((8, 2))
    q = torch.ones(1, 4, 1, 8, device=device)

    def work():
        ik.gp.GPRegressor(optimize=False, devices=device).fit(x, x[:, 0]).predict(x)
        ik.mvn.log_prob(x, x[0], np.eye(2))
        with pytest.raises(ik.InputError, match="log_decay"):
            ikt.linear_attention(q, q, q, log_decay=q[0, 0, :, 0])

    work()
    watched = weakref.ref(x), weakref.ref(q)
    gc.collect()
    before = sys.getallocatedblocks()
    for _ in range(100):
        work()
    gc.collect()
    assert sys.getallocatedblocks() - before < 100
    x = q = None
    assert [one() for one in watched] == [None, None]


def test_other_threads_run_during_the_librarys_work():
    """With no forced switches, the other thread can only run where the GIL is released."""
    out, seen, go = np.zeros(2**24, np.float32), [], threading.Lock()
    go.acquire()
    thread = threading.Thread(target=lambda: seen.append(go.acquire()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        go.release()
        for _ in range(100):
            if not seen:
                _native.random_normal(out, 0, 0, 0, 0)
        assert seen
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_a_forked_child_may_exit_with_a_model_alive():
    code = """
import os, numpy as np, isokern as ik
x = np.arange(9.0)
model = ik.gp.GPRegressor(optimize=False, devices="cpu,cpu").fit(x, x)
if child := os.fork():
    print(os.waitpid(child, 0)[1])
"""
    assert run_python(code) == "0\n"


def test_the_extension_needs_neither_python_nor_numpy_nor_torch_to_link():
    listing = subprocess.check_output(["readelf", "-d", native_file("_native.abi3.so")], text=True)
    needed = [line.split("[")[1].split(".")[0] for line in listing.splitlines() if "NEEDED" in line]
    assert sorted(needed) == ["libc", "libisokern"]


@pytest.mark.gpu
def test_the_stream_is_torchs_current_one():
    tensor, stream = torch.zeros(1, device="cuda:0"), torch.cuda.Stream()
    assert _native.current_stream(tensor) == torch.cuda.current_stream().cuda_stream
    with torch.cuda.stream(stream):
        assert _native.current_stream(tensor) == stream.cuda_stream != 0
        assert _native.current_stream(tensor.cpu().pin_memory()) == 0
