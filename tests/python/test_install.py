"""What users get from pip and from cmake --install."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from isokern._paths import native_file
from support import ROOT

EXAMPLE = ROOT / "examples/fit_and_predict.c"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_pip_gives_the_package_and_the_command(tmp_path):
    # Unoptimised and without CUDA, because this tests the packaging.
    flags = ["--no-build-isolation", "--no-deps", "-Ccmake.build-type=Debug", "--target", tmp_path]
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        *flags,
        ROOT,
        env={**os.environ, "ISOKERN_CUDA": "OFF"},
    )
    options = {"cwd": ROOT, "env": {"PYTHONPATH": str(tmp_path), "PATH": os.environ["PATH"]}}
    code = "import isokern as ik; print(ik.__file__, ik.build_info()['blas'])"
    assert run(sys.executable, "-c", code, **options).startswith(
        f"{tmp_path}/isokern/__init__.py OpenBLAS"
    )
    assert "40 rows" in run(
        tmp_path / "bin/isokern", "gp", "fit", "tests/fixtures/model-v1.csv", **options
    )


def test_c_programs_find_the_installed_library(tmp_path):
    prefix = tmp_path / "prefix"
    run("cmake", "--install", Path(native_file("isokern")).parent, "--prefix", prefix)
    assert run(prefix / "bin/isokern", "--version").startswith("isokern ")
    folder = next(prefix.glob("**/pkgconfig"))
    flags = run("pkg-config", "--cflags", "--libs", folder / "isokern.pc").split()
    run("cc", EXAMPLE, *flags, "-lm", f"-Wl,-rpath,{folder.parent}", "-o", tmp_path / "example")
    assert "predicted" in run(tmp_path / "example")

    (tmp_path / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.22)
project(user C)
find_package(isokern REQUIRED)
add_executable(user "{EXAMPLE}")
target_link_libraries(user isokern::isokern m)""")
    run("cmake", "-S", tmp_path, "-B", tmp_path / "b", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "b")
    assert "predicted" in run(tmp_path / "b/user")


def test_the_build_says_why_it_has_no_cuda(tmp_path):
    # Makes CMake look for programs under an empty root, as on a machine with no nvcc.
    hide = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_PROGRAM=ONLY"]
    tools = {"C_COMPILER": "cc", "MAKE_PROGRAM": "make"}
    known = [f"-DCMAKE_{name}={shutil.which(tool)}" for name, tool in tools.items()]
    command = ["cmake", "-S", ROOT, "-B", tmp_path, *hide, *known]
    assert "without CUDA, because nvcc is not" in run(*command)
    done = subprocess.run([*command, "-DISOKERN_CUDA=ON"], capture_output=True, text=True)
    assert done.returncode != 0 and "CUDA was asked for, but nvcc" in done.stderr
