# What the Python tests and the linters need. `./dev` creates it on demand.
name: forevec-test
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14  # As in .python-version. Ray has no build for 3.15.
  - pip
  - uv  # micromamba prefers it to pip. It shares PyTorch's files between environments.
  # Linters. A new version brings new rules, so these change only on purpose.
  - clang-tools=22
  - clang-22  # For the compiler's own headers, which clang-tidy reads.
  - shellcheck
  # The store that docs/rag.md loads an export into.
  - postgresql
  - pgvector
  - pip:
      - ruff==0.17.*
      - mypy==2.5.*
      # Tests and their references
      - pytest
      - numpy
      - pandas
      - openpyxl
      - psutil
      - jsonschema
      - scikit-learn
      - scipy
      - pyarrow>=27
      - polars
      - duckdb
      - torch==2.16.*  # As in src/backends/torch/environment.yml: the two meet in one process.
      - transformers>=5
      - sentence-transformers>=6
      - peft>=0.20
      - pytrec-eval-terrier
      # What the Python package is built with, and the libraries that it has adapters for.
      - nanobind>=3.1,<4
      - scikit-build-core>=1.2,<2
      - auditwheel
      - langchain-core
      - llama-index-core
      - mteb>=2.28
      - ray[data]>=2.61
      # The server's real clients. LlamaIndex also carries the tiktoken table that LangChain needs.
      - openai
      - langchain-openai
      - llama-index-embeddings-openai
      - ollama
      - cohere
      - langchain-cohere
      - psycopg[binary]
      - playwright  # It drives the Chromium on PATH, and downloads none.
