# What a user deploys an exported policy with. play.py runs here.
name: troupe-deploy-tests
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - onnx=1.21.0
  - onnxruntime=1.24.2=*cpu
  - gymnasium=1.2.3
  - safetensors=0.8.0
