#include "dedupe/representatives.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>
#include <vector>

#include "dedupe/literals.h"

namespace forevec {
namespace {

using testing::ElementsAre;

bool allow_all(int, int) { return true; }

Matrix make_unit_vectors(const std::vector<float>& angles) {
  Matrix vectors{static_cast<int>(angles.size()), 2};
  for (const float angle : angles) {
    vectors.values.insert(vectors.values.end(), {std::cos(angle), std::sin(angle)});
  }
  return vectors;
}

// Row r is centroid r % centroid_count plus noise, so copies have a cosine near 1 / (1 + noise^2).
Matrix make_noisy_copies(int row_count, int centroid_count, float noise) {
  constexpr int dimension_count = 64;
  std::mt19937 engine(1);
  std::normal_distribution<float> normal;
  std::vector<float> centroids(static_cast<std::size_t>(centroid_count) * dimension_count);
  for (float& value : centroids) value = normal(engine);
  Matrix vectors = Matrix::zeros(row_count, dimension_count);
  for (std::size_t index = 0; index < vectors.values.size(); ++index) {
    vectors.values[index] = centroids[index % centroids.size()] + (noise * normal(engine));
  }
  for (int row = 0; row < row_count; ++row) {
    const float norm = std::sqrt(dot(vectors.row(row), vectors.row(row)));
    for (float& value : vectors.row(row)) value /= norm;
  }
  return vectors;
}

TEST(AssignRepresentatives, ChainOfSimilarRowsIsNotMerged) {
  const Matrix vectors = make_unit_vectors({0, 0.08F, 0.16F, 0.09F});
  EXPECT_THAT(assign_representatives(vectors, std::cos(0.1F), allow_all), ElementsAre(0, 0, 2, 2));
}

TEST(AssignRepresentatives, RejectedPairStaysSeparate) {
  const auto has_same_parity = [](int first, int second) { return first % 2 == second % 2; };
  EXPECT_THAT(assign_representatives(make_unit_vectors({0, 0, 0, 0}), 0.9F, has_same_parity),
              ElementsAre(0, 1, 0, 1));
}

TEST(AssignRepresentatives, LargeInputHasHighRecallAndNoFalsePair) {
  constexpr int pair_count = 4000;
  const std::vector<int> representatives =
      assign_representatives(make_noisy_copies(2 * pair_count, pair_count, 0.3F), 0.8F, allow_all);
  int found_count = 0;
  for (int row = 0; row < 2 * pair_count; ++row) {
    if (representatives[row] == row) continue;
    ASSERT_EQ(representatives[row], row - pair_count);
    ++found_count;
  }
  EXPECT_GT(found_count, 0.99 * pair_count);
}

TEST(AssignRepresentatives, GroupsLargerThanLeafHaveOneRepresentativeEach) {
  const std::vector<int> representatives =
      assign_representatives(make_noisy_copies(6000, 2, 0.1F), 0.9F, allow_all);
  for (int row = 0; row < 6000; ++row) ASSERT_EQ(representatives[row], row % 2);
}

TEST(HaveConflict, OmittedNumberIsAllowedAndAddedOrChangedNumberIsNot) {
  EXPECT_FALSE(have_conflict({{"12", "7"}}, {{"12"}}));
  EXPECT_TRUE(have_conflict({{"12"}}, {{"12", "7"}}));
  EXPECT_TRUE(have_conflict({{"2026", "03", "04"}}, {{"2026", "03", "03"}}));
  EXPECT_TRUE(have_conflict({{"12", "8"}}, {{"12", "7"}}));
  EXPECT_TRUE(have_conflict({.unknown_words = "猫"}, {.unknown_words = "狗"}));
}

}  // namespace
}  // namespace forevec
