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
    hide_nvcc = (
        f"-DCMAKE_IGNORE_PATH=/usr/local/cuda/bin;{Path(shutil.which('nvcc') or '/x/x').parent}"
    )
    tools = [
        f"-DCMAKE_C_COMPILER={shutil.which('cc')}",
        f"-DCMAKE_MAKE_PROGRAM={shutil.which('make')}",
    ]
    command = ["cmake", "-S", ROOT, "-B", tmp_path, hide_nvcc, *tools]
    options = {"env": {k: v for k, v in os.environ.items() if not k.startswith("CUDA")}}
    assert "without CUDA, because nvcc is not" in run(*command, **options)
    done = subprocess.run(
        [*command, "-DISOKERN_CUDA=ON"], capture_output=True, text=True, **options
    )
    assert done.returncode != 0 and "CUDA was asked for, but nvcc" in done.stderr
