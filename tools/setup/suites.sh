# shellcheck shell=bash
# Runs the C++ and the Python tests of a built preset.

: "${troupe_root:?}"

# run_suites PRESET ALL PATTERN runs every suite, even when one fails.
run_suites() (
  local preset=$1 all=$2 pattern=$3 ctest_status=0 pytest_status=0 pytest_found_none=5
  local ctest_flags=(--preset "$preset") pytest_flags=()
  local language_yml=$troupe_root/tests/language/environment.yml language_status=0
  enter_toolchain "$preset"
  isolate_python
  export TROUPE_BUILD_DIR=$troupe_root/build/$preset

  if ! $all; then
    ctest_flags+=(--label-exclude slow)
    pytest_flags+=(-m "not slow")
  fi
  if [[ $pattern ]]; then
    ctest_flags+=(--tests-regex "$pattern" --no-tests=ignore)
    pytest_flags+=(-k "$pattern")
  fi
  ensure_environment "$troupe_root/tools/python/gymnasium.yml"
  ctest "${ctest_flags[@]}" --parallel "$(core_count)" || ctest_status=$?
  python -m pytest "${pytest_flags[@]}" --ignore=tests/language tests || pytest_status=$?
  ensure_environment "$language_yml"
  ensure_environment "$troupe_root/tools/python/environment.yml"
  "$(environment_prefix "$language_yml")/bin/python" -m pytest "${pytest_flags[@]}" tests/language ||
    language_status=$?
  if [[ $pattern ]] && ((pytest_status == pytest_found_none)); then
    pytest_status=$language_status
  elif [[ ! $pattern ]] || ((language_status != pytest_found_none)); then
    ((language_status == 0)) || pytest_status=1
  fi

  # A pattern need match in only one suite.
  if [[ $pattern ]] && ((pytest_status == pytest_found_none)); then
    [[ $(ctest "${ctest_flags[@]}" --show-only) != *"Total Tests: 0"* ]] ||
      die "no test matches '$pattern'"
    pytest_status=0
  fi
  ((ctest_status == 0)) || say "the C++ tests failed"
  ((pytest_status == 0)) || say "the Python tests failed"
  ((ctest_status == 0 && pytest_status == 0))
)
