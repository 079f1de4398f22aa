# The PyTorch that `./dev` builds the plug-in against, for training and GPUs. conda-forge has none
# for this Python. To use your own, make .dev/torch-env a link to its environment.
name: forevec-torch
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - uv
  - pip:
      - torch==2.16.*  # As in tests/environment.yml: the two meet in one process.
