#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "backends/cpu/kernels.h"

namespace forevec::test {

// A target name and the Highway target mask that selects it.
using Target = std::pair<std::string, std::int64_t>;

// Returns the SIMD targets that this CPU supports, as test parameters.
inline auto get_supported_targets() {
  std::map<std::string, std::int64_t> masks;
  for (auto mask = hwy::SupportedTargets(); (mask & HWY_STATIC_TARGET) != 0; mask &= mask - 1) {
    hwy::SetSupportedTargetsForTest(mask);
    masks.emplace(cpu::get_simd_target_name(), mask);
  }
  hwy::SetSupportedTargetsForTest(0);
  return testing::ValuesIn(std::vector<Target>(masks.begin(), masks.end()));
}

inline std::string get_target_name(const testing::TestParamInfo<Target>& info) {
  return info.param.first;
}

class SimdTargetTest : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam().second); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

}  // namespace forevec::test
