"""The benchmarks behind `./run bench`."""
