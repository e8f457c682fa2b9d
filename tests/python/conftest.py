import signal

import pytest
from hypothesis import settings

import isokern as ik
from support import HAS_GPU, ISAS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# A background job ignores Ctrl-C, and so would the children whose Ctrl-C is under test.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

GPU = pytest.param("cuda:0", marks=pytest.mark.gpu)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("no usable NVIDIA GPU")


@pytest.fixture(autouse=True)
def _default_settings():
    yield
    ik.set_max_isa(None)
    ik.set_num_threads(0)


@pytest.fixture(params=["cpu", GPU])
def device(request):
    """The CPU at its best instruction set, then the GPU."""
    return request.param


@pytest.fixture(params=[*ISAS, GPU])
def backend(request):
    """Every instruction set, then the GPU. Gives the device's name."""
    if request.param not in ISAS:
        return request.param
    ik.set_max_isa(request.param)
    if ik.build_info()["isa"] != request.param:
        pytest.skip(f"this CPU lacks {request.param}")
    return "cpu"
