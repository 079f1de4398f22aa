// Separate from the files that include ATen, so that a new digest does not recompile them.

#include <string_view>

#include "backends/torch/plugin/torch_plugin.h"

const char* forevec_torch_cxx_abi() { return FOREVEC_CXX_ABI; }

const forevec::libtorch::Plugin* forevec_torch_plugin(const char* boundary_digest) {
  // Volatile, so that the digest is stored as one string in the binary rather than as immediates.
  const char* volatile expected = FOREVEC_BOUNDARY;
  return std::string_view(boundary_digest) == expected ? forevec::libtorch::get_torch_plugin()
                                                       : nullptr;
}
