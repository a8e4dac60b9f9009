# PufferLib itself is built by puffer.py, since a conda file cannot give pip its flags.
name: troupe-bench-puffer
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch=2.10.0=cpu*
  - numpy=1.26
  - cxx-compiler
  - psutil
  - rich-argparse
  - pip
  - pip:
      - gymnasium==0.29.1
      - gym==0.26.2
      - pyro-ppl==1.9.1
