# Stable-Baselines3, the peer that `./run bench` times beside Troupe.
name: troupe-bench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - stable-baselines3=2.7.1
  - pytorch=2.10.0=cpu*
  - gymnasium=1.2.3
