"""Runs the snippets of the README and of every page under docs/, a page at a time, in order.

A page runs in an empty folder with a link to examples/. Its Python snippets share their variables.
A C snippet without a main is put inside one. `make` is only asked what it would do. A word after a
fence's language, as in ```python gpu, changes that:

    gpu      runs only where there is a GPU, after the page's other snippets
    slow     builds, installs or measures: only its syntax is checked
    sketch   not a whole program: only its syntax is checked, and of C not even that
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cli_support import succeed
from isokern._paths import native_file
from support import ROOT, python_environment

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^( *)```(\w*) *(\w*)\n(.*?)^\1```$", re.M | re.S)
C_HEADERS = ["isokern/isokern.h", "math.h", "stdio.h", "stdlib.h"]


def snippets(page):
    text = page.read_text()
    for found in FENCE.finditer(text):
        indent, language, mark, code = found.groups()
        line = text.count("\n", 0, found.start()) + 1
        yield language, mark, line, re.sub(f"^{indent}", "", code, flags=re.M)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, f"{options.get('input', command)}\n{done.stdout}{done.stderr}"


def run_shell(code):
    tools = [str(Path(native_file("isokern")).parent), os.path.dirname(sys.executable)]
    variables = python_environment(PATH=os.pathsep.join([*tools, os.environ["PATH"]]))
    dry_make = f'make() {{ command make -n -C "{ROOT}" "$@"; }}\n'
    run("bash", "-e", "-o", "pipefail", "-c", dry_make + code, env=variables)


def run_c(code):
    if not re.search(r"\bmain\(", code):
        includes = "".join(f"#include <{name}>\n" for name in C_HEADERS)
        code = f"{includes}int main(void) {{\n{code}}}\n"
    folder = Path(native_file("libisokern.so")).parent
    flags = f"-I{ROOT}/include", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lisokern", "-lm"
    run(
        "cc",
        "-Werror=implicit-function-declaration",
        "-xc",
        "-",
        *flags,
        "-o",
        "snippet",
        input=code,
    )
    done = subprocess.run(["./snippet"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), code


def cases():
    for page in PAGES:
        name = str(page.relative_to(ROOT))
        yield pytest.param(page, False, id=name)
        if any(mark == "gpu" for _, mark, _, _ in snippets(page)):
            yield pytest.param(page, True, id=f"{name}-gpu", marks=pytest.mark.gpu)


@pytest.mark.parametrize(("page", "with_gpu"), list(cases()))
def test_snippets_run(page, with_gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    variables = {"__name__": "__main__"}
    for language, mark, line, code in sorted(snippets(page), key=lambda found: found[1] == "gpu"):
        assert mark in ("", "gpu", "slow", "sketch"), f"line {line}: unknown mark"
        runs = not mark or (mark == "gpu" and with_gpu)
        if language == "python":
            program = compile("\n" * line + code, page, "exec")
            if runs:
                exec(program, variables)
        elif language in ("sh", "bash"):
            run_shell(code) if runs else run("bash", "-n", input=code)
        elif language == "c" and runs:
            run_c(code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_options_exist(page):
    prose = FENCE.sub("", page.read_text())
    for link, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    for _, _, _, code in snippets(page):
        for command, rest in re.findall(
            r"\bisokern ((?:gp )?[a-z]+)\b((?:[^\n|#]|\n +\[|\\\n|\|\S)*)", code
        ):
            for flag in re.findall(r"--[a-z-]+", rest):
                assert flag in succeed(*command.split(), "--help"), (command, flag)
