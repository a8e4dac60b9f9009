# The tests in this folder run here, beside the libraries that they check Troupe against.
name: troupe-language-tests
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch=2.10.0=cpu*
  - transformers=5.17.0
  - datasets=5.0.1
  - jinja2=3.1.6
  - peft=0.18.1
  - gymnasium=1.2.3
  - pytest=9.1.1
  - psutil=7.2.2
  - pip
