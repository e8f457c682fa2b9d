#!/usr/bin/env bash
# Usage: dist.sh VENV. Leaves an sdist, and a manylinux wheel built from it, in dist/.
set -euo pipefail
bin=$(realpath "$1")/bin
cd "$(dirname "$0")/.."
"$bin/pip" install -q build auditwheel patchelf
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

"$bin/python" -m build --outdir "$scratch"
# The wheel already holds its libraries. auditwheel checks that, and finds the oldest glibc it fits.
PATH=$bin:$PATH auditwheel repair --wheel-dir dist "$scratch"/*.whl
mv "$scratch"/*.tar.gz dist/
