"""What users get from pip and from cmake --install."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import Distribution
from pathlib import Path

import pytest

from cli_support import succeed
from isokern._paths import native_file
from support import ROOT

EXAMPLE = ROOT / "examples/serve_model.c"
TABLE = "day,soil,y\n2024-01-01,clay,1\n2024-01-20,sand,3\n2024-02-09,clay,2\n2024-03-01,sand,5\n"
MANYLINUX = r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_sdist_gives_a_package_that_needs_nothing_else(tmp_path):
    build = "import sys, scikit_build_core.build as b; b.build_sdist(sys.argv[1])"
    run(sys.executable, "-c", build, tmp_path, cwd=ROOT)
    # This tests the packaging, so it leaves CUDA out and takes the objects that are already built.
    launcher = tmp_path / "reuse"
    launcher.write_text(f"""#!/bin/sh
for word; do [ "$last" = -o ] && object=$word; last=$word; done
cp "{Path(native_file("isokern")).parent}/$object" "$object" 2>/dev/null || exec "$@"
""")
    launcher.chmod(0o755)
    site = tmp_path / "site"
    flags = ["--no-build-isolation", "--no-deps", "--no-cache-dir", "-Ccmake.build-type=None"]
    variables = {**os.environ, "ISOKERN_CUDA": "OFF", "CMAKE_C_COMPILER_LAUNCHER": str(launcher)}
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        *flags,
        "--target",
        site,
        *tmp_path.glob("*.gz"),
        env=variables,
    )

    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(site), "PATH": os.environ["PATH"]}}
    code = "import isokern as ik; print(ik.__file__, ik.build_info()['blas'])"
    assert run(sys.executable, "-c", code, **options).startswith(
        f"{site}/isokern/__init__.py OpenBLAS"
    )
    assert "4 rows" in run(site / "bin/isokern", "gp", "fit", "-", input=TABLE, **options)
    native = site / "isokern/native"
    for binary in (native / "isokern", native / "_native.abi3.so", *native.glob("isokern.libs/*")):
        for name, path in re.findall(r"(\S+) => (\S+)", run("ldd", binary)):
            assert re.match(MANYLINUX, name) or path.startswith(str(native)), (binary, name)
    assert (site / "isokern/py.typed").exists()
    extras = Distribution.at(next(site.glob("*.dist-info"))).metadata.get_all("Provides-Extra")
    assert {"cuda", "torch", "pennylane", "gpytorch"} <= set(extras)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An install that has been moved."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", Path(native_file("isokern")).parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def assert_serves(program, prefix, folder):
    """The example gives the command's predictions, from 40 threads."""
    run(prefix / "bin/isokern", "gp", "fit", "-", "-o", folder / "m", input=TABLE)
    rows = [(f"{1 + i % 28} Jan 2024", ("clay", "sand")[i % 2]) for i in range(40)]
    lines = run(program, folder / "m", *(cell for row in rows for cell in row)).splitlines()
    assert lines[:2] == ["day: date", "soil: category"]
    table = "\n".join(map(",".join, [("day", "soil"), *rows]))
    expected = succeed("gp", "predict", folder / "m", "-", input=table).splitlines()[1:]
    found = [float(number) for line in lines[2:] for number in line.split(" +- ")]
    assert found == pytest.approx([float(cell) for row in expected for cell in row.split(",")[2:4]])


@pytest.mark.parametrize("package", ["isokern", "isokern-static"])
def test_pkg_config(prefix, tmp_path, package):
    folder = next(prefix.glob("**/pkgconfig"))
    flags = run("pkg-config", "--cflags", "--libs", folder / f"{package}.pc").split()
    run("cc", EXAMPLE, *flags, "-pthread", f"-Wl,-rpath,{folder.parent}", "-o", tmp_path / "serve")
    assert ("libisokern" in run("ldd", tmp_path / "serve")) == (package == "isokern")
    assert_serves(tmp_path / "serve", prefix, tmp_path)


def test_find_package(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.22)
project(user C)
find_package(isokern 0.1 REQUIRED)
foreach(kind isokern static)
  add_executable(with_${{kind}} "{EXAMPLE}")
  target_link_libraries(with_${{kind}} isokern::${{kind}} pthread)
endforeach()""")
    run("cmake", "-S", tmp_path, "-B", tmp_path / "b", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "b")
    for kind in ("isokern", "static"):
        assert_serves(tmp_path / f"b/with_{kind}", prefix, tmp_path)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("g", "gp"),
        ("gp ''", "fit predict show suggest update"),
        ("sp", "split"),
        ("gp fit data.csv --hol", "--holdout"),
        ("gp fit data.csv --dates ''", "day-first month-first year-first"),
        ("gp predict --variance b", "bound"),
        ("split --o", "--output"),
        ("gp fit ''", ""),
    ],
)
def test_shell_completion(prefix, typed, offered):
    script = f"""source '{prefix}/share/bash-completion/completions/isokern'
COMP_WORDS=('{prefix}/bin/isokern' {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
_isokern; echo "${{COMPREPLY[@]}}" """
    assert run("bash", "-c", script).strip() == offered


def test_the_build_says_why_it_has_no_cuda(tmp_path):
    # Makes CMake look for programs under an empty root, as on a machine with no nvcc.
    hide = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_PROGRAM=ONLY"]
    tools = {"C_COMPILER": "cc", "MAKE_PROGRAM": "make"}
    known = [f"-DCMAKE_{name}={shutil.which(tool)}" for name, tool in tools.items()]
    command = ["cmake", "-S", ROOT, "-B", tmp_path, *hide, *known]
    assert "without CUDA, because nvcc is not" in run(*command)
    done = subprocess.run([*command, "-DISOKERN_CUDA=ON"], capture_output=True, text=True)
    assert done.returncode != 0 and "CUDA was asked for, but nvcc" in done.stderr
