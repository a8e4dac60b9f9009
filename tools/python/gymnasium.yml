# The Python that `./run` gives a job with a Python environment.
name: troupe-gymnasium
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - gymnasium=1.2.3
  - box2d-py=2.3.8
  - pygame=2.6.1
  - mujoco-python=3.12.0
  - imageio=2.38.1 # Gymnasium's MuJoCo environments import it.
  - pip
