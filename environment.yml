# What building forevec needs. `./dev` creates it. Python, the tests' references and the linters are
# in tests/environment.yml, so that a first run does not wait for them.
name: forevec
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain. Rust comes from rustup: see rust-toolchain.toml.
  - gcc=16
  - gxx=16
  - conda-gcc-specs  # Adds the environment to the compiler's search paths.
  - binutils
  - cmake>=4.4
  - ninja>=1.11
  - ccache
  - lld
  - pkg-config
  - nodejs>=26  # For npm, which fetches the plotting library of web/package.json.
  # Libraries
  - onednn>=3.10=omp*
  - _openmp_mutex=*=*llvm  # LLVM's OpenMP runtime, which macOS and conda-forge's PyTorch use too.
  - libhwy>=1.4
  - cli11
  - nlohmann_json
  - fmt
  - xxhash
  - libboost-headers>=1.91  # Asio and Beast.
  - prometheus-cpp
  - eigen
  - libsqlite
  - gtest
