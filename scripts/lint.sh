#!/usr/bin/env bash
# Usage: lint.sh VENV BUILD. BUILD must be configured with the tests on.
set -euo pipefail
venv=$1
build=$2

find include src cli python/binding tests examples bench -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' |
    xargs clang-format-14 --dry-run --Werror
"$venv/bin/python" scripts/check_includes.py
"$venv/bin/ruff" check .
"$venv/bin/ruff" format --check .
"$venv/bin/mypy"

# clang-tidy reads each C file once, as last compiled: the widest instruction set. It cannot parse
# this toolkit's CUDA headers, so nvcc's warnings cover the .cu files. The analyser's default depth
# would spend minutes on unrolled kernels.
mkdir -p "$build/tidy"
"$venv/bin/python" - "$build" <<'PYTHON' | xargs -P "$(nproc)" -n 4 clang-tidy-14 --quiet -p "$build/tidy" \
    --extra-arg=-idirafter"$(cc -print-file-name=include)" --extra-arg='-D__malloc__(...)=__malloc__' \
    --extra-arg={-Xclang,-analyzer-config,-Xclang,max-nodes=60000} \
    2> >(grep -v 'warnings\? generated' >&2)
import json, re, sys
commands = open(f"{sys.argv[1]}/compile_commands.json").read()
entries = json.loads(re.sub(r"-include \S+/cmake_pch\.h", "", commands))  # clang cannot read gcc's
unique = {entry["file"]: entry for entry in entries if re.search(r"(?<!\.h)\.c$", entry["file"])}
json.dump(list(unique.values()), open(f"{sys.argv[1]}/tidy/compile_commands.json", "w"))
print("\n".join(unique))
PYTHON
echo "lint passed"
