# The tools behind `./run lint`.
name: troupe-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools=22.1.0
  - clang-22=22.1.0 # Has the compiler's own headers, such as immintrin.h.
  - ruff=0.16.9
  - mypy=1.20.0
  - shellcheck=0.11.0
  - python=3.12
  - types-psutil=7.2.2
