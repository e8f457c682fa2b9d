import subprocess

import pytest

import isokern as ik
from isokern._paths import native_file
from isokern._settings import parse_devices
from support import run_python


def test_build_info_names_what_was_built():
    info = ik.build_info()
    assert info["version"] == ik.__version__
    assert "OpenBLAS" in info["blas"]
    assert ik.devices()[0] == "cpu"


def test_environment_sets_threads_and_caps_the_instruction_set():
    code = "import isokern as ik; print(ik.get_num_threads(), ik.build_info()['isa'])"
    assert run_python(code, ISOKERN_NUM_THREADS="3", ISOKERN_ISA="portable") == "3 portable\n"


@pytest.mark.parametrize("count", [-1, 10**6, 2**32 + 1])
def test_impossible_thread_counts_are_refused(count):
    with pytest.raises(ik.InputError, match="threads"):
        ik.set_num_threads(count)


@pytest.mark.parametrize("device", ["cuda:99", 99, "gpu", "cuda:-1"])
def test_absent_devices_are_named(device):
    with pytest.raises(ik.DeviceError, match=str(device)):
        parse_devices([device])


def test_import_leaves_torch_and_scikit_learn_alone():
    code = "import sys, isokern; print({'torch', 'sklearn'} & set(sys.modules))"
    assert run_python(code) == "set()\n"


def test_only_ik_symbols_are_exported():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", native_file("libisokern.so")])
    names = [line.split()[-1] for line in listing.decode().splitlines()]
    assert "ik_version" in names
    assert [name for name in names if not name.startswith("ik_")] == []
