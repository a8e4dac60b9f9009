# The tests in this folder run here, beside the libraries that deploy a policy.
name: troupe-export-tests
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - onnx=1.22.0
  - onnxruntime=1.30.0=*cpu
  - gymnasium=1.2.3
  - safetensors=0.8.0
  - pytest=9.1.1
  - psutil=7.2.2
