# The Python that `./run` gives a language-model job. It stands apart from the main environment,
# because Arrow needs another gRPC.
name: troupe-python
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - transformers=5.17.0
  - datasets=5.0.1
  - jinja2=3.1.6
  - pip
