# shellcheck shell=bash
# Builds one of tests/fuzz's targets with libFuzzer, ASan and UBSan, and runs it.

: "${troupe_root:?}"

# fuzz NAME SECONDS keeps the corpus, and any input that fails, in build/fuzz/NAME/.
fuzz() {
  local environment=$troupe_root/tests/fuzz/environment.yml folder=$troupe_root/build/fuzz/$1 prefix
  prefix=$(environment_prefix "$environment")
  ensure_environment "$environment"
  TROUPE_CLANG=$prefix/bin/clang-22 build fuzz "$1_fuzzer"
  mkdir -p -- "$folder/corpus"
  TROUPE_FUZZ_SEEDS=$folder/corpus ASAN_SYMBOLIZER_PATH=$prefix/bin/llvm-symbolizer-22 \
    exec "$troupe_root/build/fuzz/bin/$1_fuzzer" -max_total_time="$2" -timeout=20 -max_len=8192 \
    -print_final_stats=1 -artifact_prefix="$folder/" "$folder/corpus"
}
