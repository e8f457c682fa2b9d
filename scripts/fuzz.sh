#!/usr/bin/env bash
# Usage: fuzz.sh table|workbook|model|qasm [SECONDS]. Fuzzes a reader with libFuzzer's guidance, under
# the sanitizers. Needs clang, and the build that `make test` leaves.
set -euo pipefail
cd "$(dirname "$0")/.."
name=fuzz_$1
build=$(realpath "${ISOKERN_BUILD_DIR:-build}")
work=$build/fuzzing/$name

# The library's code is instrumented only where it is compiled in; the rest comes from the build.
sources=(src/table/*/*.c src/io/*.c src/runtime/{status,pool}.c)
case $1 in
table) sources+=(cli/gp/data/*.c cli/{arguments,messages,table_file}.c) ;;
model) sources+=(src/gp/{kernel/hyper,devices/options,model/{model,file/kernel_file,file/model_file,file/target_file}}.c) ;;
qasm) sources+=(src/quantum/{compile,qasm}/*.c) ;;
esac
mkdir -p "$work/corpus"
"$build/$name" --seeds "$work/corpus"
"${CLANG:-clang}" -g -O1 -D_GNU_SOURCE -Iinclude -Isrc -Icli -fsanitize=fuzzer,address,undefined \
    -fno-sanitize-recover=all "tests/fuzz/$name.c" "${sources[@]}" "$build/libisokern.a" \
    -ljansson -lminizip -lz -lexpat -lutf8proc -lm "$(cc -print-file-name=libgomp.so)" -o "$build/guided_$name"
"$build/guided_$name" "$work/corpus" -max_total_time="${2:-60}" -max_len=2048 -artifact_prefix="$work/"
