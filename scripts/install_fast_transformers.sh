#!/usr/bin/env bash
# Builds the peer pytorch-fast-transformers, which takes minutes. Usage: ... VENV cpu|gpu
# A plain install fails wherever CUDA 13 is present: its setup.py asks for compute_50. Here torch
# picks the architecture instead, and of the GPU extensions only the causal product is built.
set -euo pipefail
pip=$1/bin/pip
wanted='"_cpu"'
[ "$2" = cpu ] || wanted+=', "causal_product_cuda"'

source=$(mktemp -d)
trap 'rm -rf "$source"' EXIT
"$pip" install -q wheel
"$pip" download -q --no-deps --no-build-isolation -d "$source" pytorch-fast-transformers==0.4.0
tar -xf "$source"/*.tar.gz -C "$source" --strip-components=1
sed -i -e 's/"-arch=compute_50"//' \
    -e "s/return extensions/return [e for e in extensions if e.name.endswith(($wanted,))]/" \
    "$source/setup.py"
"$pip" install -q --no-build-isolation "$source"
