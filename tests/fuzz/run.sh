#!/bin/sh
# Fuzzes the source parser under ASan and UBSan: tests/fuzz/run.sh [seconds]. Needs clang and its
# runtime libraries. Move a finding from build/fuzz/ into tests/fuzz/corpus/, which the tests replay.
set -eu
cd "$(dirname "$0")/../.."
mkdir -p build/fuzz/corpus
for part in kernel/lexer kernel/declarations kernel/signature kernel/generate kernel/sources \
  toolchain/dependencies toolchain/files; do
  echo "#include \"$part.cc\""
done > build/fuzz/engine.cc
"${CLANGXX:-clang++}" -std=c++20 -O1 -g -fsanitize=fuzzer,address,undefined \
  -fno-sanitize-recover=all -Iinclude -Isrc tests/fuzz/parser_fuzzer.cc build/fuzz/engine.cc \
  -o build/fuzz/parser
build/fuzz/parser -max_total_time="${1:-60}" -max_len=1024 -timeout=10 \
  -artifact_prefix=build/fuzz/ build/fuzz/corpus tests/fuzz/corpus
