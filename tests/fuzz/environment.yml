# The compiler behind `./run fuzz`: libFuzzer cannot read g++'s coverage.
name: troupe-fuzz
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-22=22.1.0
  - compiler-rt22=22.1.0
  - llvm-tools-22=22.1 # Has the symbolizer, which names the lines in a report.
