#include <gtest/gtest.h>

#include <array>
#include <random>
#include <string>
#include <string_view>

#include "support/input_error.h"
#include "target.h"

namespace forevec::test {
namespace {

// Random bytes rarely produce valid JSON, so the majority of mutations replace a digit or a number.
void mutate_input(std::string& input, std::mt19937& random) {
  constexpr std::array values{"0", "1",     "-1",   "3",    "0.5",   "1e-38", "3e38",  "2147483647",
                              "7", "1e300", "null", "true", "\"x\"", "[]",    "[[1]]", "{}"};
  constexpr std::string_view digits = "0123456789";
  const std::size_t offset = random() % (input.size() + 1);
  const std::size_t number_offset = input.find_first_of(digits, offset);
  const unsigned mutation_kind = random() % 8;
  if (mutation_kind == 0) {
    input.erase(offset, random() % 32);
  } else if (mutation_kind == 1) {
    input.insert(offset, input.substr(offset, random() % 32));
  } else if (mutation_kind == 2 || number_offset == std::string::npos) {
    input.replace(offset, 1, 1, static_cast<char>(random()));
  } else if (mutation_kind < 5) {
    input[number_offset] = digits[random() % digits.size()];
  } else {
    input.replace(number_offset, input.find_first_not_of(digits, number_offset) - number_offset,
                  values[random() % values.size()]);
  }
}

TEST(Mutations, ParseOrThrowInputError) {
  const auto seeds = make_seeds();
  for (const std::string& seed : seeds) ASSERT_NO_THROW(fuzz_input(seed)) << seed;

  constexpr int iteration_count = 1000;
  std::mt19937 random(1);
  int accepted_count = 0;
  for (int iteration = 0; iteration < iteration_count; ++iteration) {
    std::string input = seeds[iteration % seeds.size()];
    for (int count = 0; count <= iteration % 3; ++count) mutate_input(input, random);
    ASSERT_NO_THROW(accepted_count += get_input_error([&] { fuzz_input(input); }) == "no error")
        << testing::PrintToString(input);
  }
  EXPECT_GT(accepted_count, 0);
  EXPECT_LT(accepted_count, iteration_count);
}

}  // namespace
}  // namespace forevec::test
