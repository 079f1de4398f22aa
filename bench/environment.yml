# The engines that `./dev bench` compares with. It creates this environment on demand.
name: forevec-bench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  # The export to OpenVINO fails with PyTorch 2.16. Without these two, pip fetches that and CUDA.
  - pytorch-cpu=2.13
  - torchvision=*=cpu*
  - numpy<2.5  # NNCF's bound.
  - scikit-learn
  - joblib
  - tabulate
  - sentencepiece  # For the conversion to GGUF.
  - pip:
      # PyPI has only its source, so it is built for this CPU.
      - llama-cpp-python>=0.3.38 --config-settings=cmake.define.LLAVA_BUILD=OFF
      - faiss-cpu  # conda-forge's build needs another MKL than its PyTorch.
      - nncf>=3.4
      - onnx
      - onnxruntime
      - openvino>=2026.4
      - optimum-intel>=2.4
      - peft>=0.20
      - sentence-transformers>=6
