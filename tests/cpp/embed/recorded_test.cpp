// Users store vectors and fingerprints. A change that fails these tests would invalidate them.

#include <fmt/ranges.h>

#include "embed/fixture.h"

namespace forevec::test {
namespace {

struct RecordedVector {
  const char* method;
  const char* instruction;
  std::vector<float> vector;
  std::optional<std::string> prompt_template;
};

// Every channel contributes to these six projected dimensions.
// NOLINTBEGIN(modernize-use-std-numbers): some are near a constant by chance.
const std::vector<RecordedVector> records = {
    {"aligned-wva", "", {-0.060938, -0.218499, -0.820408, -0.284946, 0.235234, -0.372756}},
    {"aligned-wva", "Why?", {-0.061702, -0.355397, -0.834934, -0.303385, 0.211244, -0.190011}},
    {"aligned-wva-paper",
     "",
     {0.065798, -0.244662, -0.694024, -0.531764, 0.378297, -0.168111},
     "one-word"},
    {"aligned-wva-paper",
     "Why?",
     {-0.060138, -0.250600, -0.817872, -0.282251, 0.247737, -0.351610}},
    {"wva", "", {0.355880, 0.386797, -0.342517, -0.304214, 0.311626, -0.645572}, "one-word"},
    {"wva", "Why?", {0.531932, 0.343622, -0.504458, 0.000154, 0.386459, -0.441751}},
    {"va", "", {0.278754, 0.297712, -0.676468, 0.604499, -0.102893, 0.006980}},
    {"va", "Why?", {0.072033, 0.472415, -0.690374, 0.390024, 0.349371, -0.144364}},
    {"mean", "", {0.260212, 0.018984, 0.554442, 0.228629, -0.321212, 0.684891}},
    {"mean", "Why?", {-0.628030, -0.576558, -0.410536, -0.068561, 0.125673, 0.290042}},
    {"last", "", {-0.094517, -0.295853, -0.945609, -0.008847, 0.081750, -0.050978}},
    {"last", "Why?", {-0.154044, -0.519781, -0.814021, 0.035632, 0.007847, -0.205274}},
    {"echo", "", {-0.211961, -0.539591, -0.688651, -0.285261, 0.239957, 0.225214}},
    {"echo", "Why?", {-0.261879, -0.560802, -0.640541, -0.196497, 0.318598, 0.257898}},
    {"meta-eol", "", {-0.212501, -0.350988, -0.869381, 0.151113, -0.101599, -0.206568}},
    {"meta-eol", "Why?", {-0.142560, -0.427565, -0.853337, 0.122640, 0.010314, -0.231374}},
};
// NOLINTEND(modernize-use-std-numbers)

using RegressionTest = TinyModelTest;

TEST_F(RegressionTest, VectorsMatchRecordedValuesForAllMethods) {
  const Embedder embedder(make_options({.dimensions = 6}));
  for (const auto& [method, instruction, expected_vector, prompt_template] : records) {
    const auto vector =
        embed_text(embedder.with({.method = method, .prompt_template = prompt_template}),
                   "My parcel never came.", {.instructions = {instruction}});
    EXPECT_GE(dot(vector, expected_vector), 0.99999) << fmt::format(
        R"(now {{"{}", "{}", {{{:.6f}}}}},)", method, instruction, fmt::join(vector, ", "));
  }
}

TEST_F(RegressionTest, FingerprintsMatchRecordedValues) {
  EXPECT_EQ(Embedder(make_options()).fingerprint(), "eca5f9d33a96f5ba8b433cd1ec234ba7");
  EXPECT_EQ(Embedder(make_options({.method = "aligned-wva"})).fingerprint(),
            "abf037127f0f8cfdf705173ee2707435");
  EXPECT_EQ(Embedder(make_options({.method = "aligned-wva-paper", .prompt_template = "one-word"}))
                .fingerprint(),
            "91bed163bff97e41870743575f84ca28");
}

}  // namespace
}  // namespace forevec::test
