"""The record of public names: C declarations, Python signatures and the command's options.

    make names      adds what is new to tests/fixtures/public-names.txt

Each line is one fact that users' code may rely on. A test fails when one no longer holds.
"""

from __future__ import annotations

import ctypes
import dataclasses
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import isokern
from isokern._paths import native_file

ROOT = Path(__file__).resolve().parents[1]
RECORD = ROOT / "tests/fixtures/public-names.txt"

# ---- C ----


def tidy(text: str) -> str:
    return " ".join(text.split())


def split_outside_brackets(text: str) -> list[str]:
    return [part.strip() for part in re.split(r",(?![^()]*\))", text) if part.strip()]


def unnamed(parameter: str) -> str:
    """A C caller depends on a parameter's type alone."""
    return re.sub(r"(?<=[ *])\w+(?=(\[\w*\])?$)", "", parameter).strip()


def enum_facts(text: str) -> Iterator[str]:
    """The compiler works out the values."""
    bodies = re.findall(r"enum\s*\w*\s*\{(.*?)\}", text, re.S)
    names = [
        entry.split("=")[0].strip() for body in bodies for entry in split_outside_brackets(body)
    ]
    program = "#include <isokern/isokern.h>\n"
    program += "".join(f"const long long value_{name} = {name};\n" for name in names)
    command = ["cc", "-S", "-o-", "-xc", f"-I{ROOT}/include", "-"]
    assembly = subprocess.run(
        command, input=program, capture_output=True, text=True, check=True
    ).stdout
    for name, directive, value in re.findall(
        r"^value_(\w+):.*\n\s*\.(\w+)\s+(-?\d+)", assembly, re.M
    ):
        if "_MAX_" in name and name != "IK_MAX_DIMS":  # a limit may rise
            yield f"c constant {name}"
        else:
            yield f"c constant {name} = {0 if directive == 'zero' else value}"


def c_facts() -> Iterator[str]:
    text = "".join(path.read_text() for path in sorted(ROOT.glob("include/isokern/*.h")))
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.S)
    yield from (f"c macro {name}" for name in re.findall(r"^#define (IK_\w+)", text, re.M))
    text = re.sub(r"^#(.*\\\n)*.*", "", text, flags=re.M)
    yield from enum_facts(text)
    for result, name, parameters in re.findall(r"IK_API\s+([^;(]*?)(ik_\w+)\((.*?)\);", text, re.S):
        if hasattr(ctypes.CDLL(native_file("libisokern.so")), name):
            types = ", ".join(map(unnamed, split_outside_brackets(tidy(parameters))))
            yield f"c function {name}({types}) -> {tidy(result.replace('IK_DATA_NOT_READ', ''))}"
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", text, re.S):
        fields = []
        for line in filter(None, map(tidy, body.split(";"))):
            first, *others = split_outside_brackets(line)
            base = re.sub(r"\s*\**\w+(\[.*\])?$", "", first)
            fields += [first, *(f"{base} {other}" for other in others)]
        yield from (f"c struct {name} field {i}: {field}" for i, field in enumerate(fields))
        if fields[0] != "size_t size":  # nothing tells the library that it has grown
            yield f"c struct {name} has {len(fields)} fields"


# ---- Python ----


def signature_facts(name: str, function: Any) -> Iterator[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return
    required = 0
    for place, parameter in enumerate(p for p in parameters if p.name not in ("self", "cls")):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"python {name} takes any {parameter.kind.description} arguments"
            continue
        where = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else f"argument {place}"
        yield f"python {name} {where}: {parameter.name}"
        if parameter.default is parameter.empty:
            required += 1
        elif " at 0x" not in repr(parameter.default):
            yield f"python {name} default: {parameter.name}={parameter.default!r}"
    yield f"python {name} requires {required}"


def is_ours(value: Any) -> bool:
    return (getattr(value, "__module__", None) or "").startswith("isokern")


def class_facts(name: str, kind: type) -> Iterator[str]:
    """Members that come from torch or PennyLane are theirs to keep."""
    bases = [base for base in kind.__mro__ if is_ours(base)]
    yield from (
        f"python {name} is a {base.__name__}"
        for base in kind.__mro__[1:-1]
        if base.__module__ == "builtins" or any(base in ours.__bases__ for ours in bases)
        if not is_ours(base) and base.__name__ != "Generic"
    )
    members = {member for base in bases for member in vars(base)}
    if dataclasses.is_dataclass(kind):
        members |= {field.name for field in dataclasses.fields(kind)}
    for member in members:
        special = member in ("__call__", "__contains__", "__getitem__", "__iter__", "__len__")
        if member == "__init__":
            yield from signature_facts(name, kind.__init__)  # type: ignore[misc]
        elif special or not member.startswith("_"):
            yield f"python {name}.{member}"
            if not special and inspect.isroutine(getattr(kind, member, None)):
                yield from signature_facts(f"{name}.{member}", getattr(kind, member))


def python_facts() -> Iterator[str]:
    found = pkgutil.iter_modules(isokern.__path__, "isokern.")
    for module_name in ["isokern", *(entry.name for entry in found if "._" not in entry.name)]:
        module = importlib.import_module(module_name)
        own = [key for key, value in vars(module).items() if key[0] != "_" and is_ours(value)]
        for key in getattr(module, "__all__", own):
            name, value = f"{module_name}.{key}", getattr(module, key)
            yield f"python {name}"
            if inspect.isclass(value):
                yield from class_facts(name, value)
            elif callable(value):
                yield from signature_facts(name, value)


# ---- The command ----


def help_text(*command: str) -> str:
    return subprocess.check_output([native_file("isokern"), *command, "--help"], text=True)


def command_facts() -> Iterator[str]:
    for command in re.findall(r"^  ([a-z]+(?: [a-z]+)?)  ", help_text(), re.M):
        text = help_text(*command.split())
        yield f"command {text.splitlines()[0].removeprefix('Usage: ')}"
        for letter, flag, value in re.findall(r"^  (?:(-\w), )?(--[\w-]+)( \S)?", text, re.M):
            for spelling in filter(None, (letter, flag)):
                yield f"command isokern {command} {spelling}{' VALUE' if value else ''}"


def current_facts() -> set[str]:
    return {*c_facts(), *python_facts(), *command_facts()}


def recorded_facts() -> set[str]:
    return set(RECORD.read_text().splitlines()) if RECORD.exists() else set()


def main() -> None:
    current = current_facts()
    if broken := sorted(recorded_facts() - current):
        sys.exit("\n".join(["These no longer hold. Restore them, or delete their lines:", *broken]))
    RECORD.write_text("".join(f"{fact}\n" for fact in sorted(current)))


if __name__ == "__main__":
    main()
