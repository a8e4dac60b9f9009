# transformers and TRL, the peers that `./run bench grpo-135m` times beside Troupe.
name: troupe-bench-language
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch=2.10.0=cpu*
  - transformers=5.17.0
  - datasets=5.0.1
  - accelerate=1.13.0
  - pip
  - pip:
      - trl==1.20.0 # conda-forge's has no GRPO.
