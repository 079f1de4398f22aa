#pragma once

// Include before Highway's headers. The kernels store vectors in arrays, which rules out scalable
// targets. The disabled x86 targets would add compile time but no instruction that the kernels use.
#define HWY_DISABLED_TARGETS \
  (HWY_ALL_SVE | HWY_RVV | HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)
