#!/usr/bin/env bash
# Installs what is missing on Debian or Ubuntu; elsewhere it names it.
# Usage: setup.sh build|test|lint|bench VENV. The last two include test, which includes build.
set -euo pipefail
level=$1
venv=$2
root=$(dirname "$0")/..

missing=()
need_command() { command -v "$1" >/dev/null || missing+=("$2"); }
need_header() { cc -E -include "$1" - </dev/null >/dev/null 2>&1 || missing+=("$2"); }

need_command cc gcc
need_command c++ g++
need_command cmake cmake
need_command ninja ninja-build
need_header jansson.h libjansson-dev
need_header zlib.h zlib1g-dev
need_header minizip/unzip.h libminizip-dev
need_header expat.h libexpat1-dev
need_header utf8proc.h libutf8proc-dev
python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
python_headers=$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))' || true)
[ -f "$python_headers/Python.h" ] || missing+=(python3-dev)
if [ "$level" != build ]; then
    need_header cmocka.h libcmocka-dev
    need_command pkg-config pkg-config
    need_command mpicc libopenmpi-dev
    need_command mpirun openmpi-bin
fi
if [ "$level" = lint ]; then
    need_command ccache ccache
    need_command clang-format-14 clang-format-14
    need_command clang-tidy-14 clang-tidy-14
fi

if [ ${#missing[@]} -gt 0 ]; then
    if ! command -v apt-get >/dev/null; then
        echo "Install your system's packages for: ${missing[*]}" >&2
        exit 1
    fi
    echo "Installing ${missing[*]}"
    as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}"
fi

[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
compgen -G "$venv/lib/python*/site-packages/scipy_openblas32" >/dev/null ||
    "$venv/bin/pip" install -q scipy-openblas32
if [ "$level" != build ] && ! cmp -s "$root/requirements-dev.txt" "$venv/requirements-dev.txt"; then
    echo "Installing the Python test packages into $venv (PyTorch takes a few minutes)"
    "$venv/bin/pip" install -q -r "$root/requirements-dev.txt"
    cp "$root/requirements-dev.txt" "$venv/"
fi
[ "$level" = bench ] || exit 0

# A peer that does not install only leaves its column empty.
need_peer() {
    compgen -G "$venv/lib/python*/site-packages/$1" >/dev/null && return
    echo "Installing $1 for the benchmarks"
    "${@:2}" || echo "$1 did not install, so it is left out" >&2
}
install=("$venv/bin/pip" install -q)
device=$("$venv/bin/python" -c 'import torch; print("gpu" if torch.cuda.is_available() else "cpu")')
need_peer botorch "${install[@]}" botorch -c "$root/requirements-dev.txt"
need_peer matplotlib "${install[@]}" matplotlib
need_peer gpboost "${install[@]}" gpboost
need_peer celerite2 "${install[@]}" celerite2
need_peer fast_transformers "$root/scripts/install_fast_transformers.sh" "$venv" "$device"
if [ "$device" = gpu ]; then
    need_peer pykeops "${install[@]}" 'pykeops==2.3.*'
    need_peer fla "${install[@]}" 'fla-core==0.6.*'
    need_peer jax_cuda13_plugin "${install[@]}" 'jax[cuda13]'
    need_peer dynamax "${install[@]}" --no-deps dynamax jaxtyping wadler-lindig
fi
need_peer tensorcircuit "${install[@]}" tensorcircuit-ng jax
