#include "eval/metrics.h"

#include <gmock/gmock.h>

#include <set>
#include <vector>

#include "eval/ranking.h"
#include "math/random.h"
#include "math/statistics.h"
#include "math/vectors.h"

namespace forevec {
namespace {

using testing::ElementsAre;
using Values = std::vector<double>;

TEST(Metrics, DegenerateInputsDoNotProduceNan) {
  EXPECT_FALSE(compute_spearman(Values{1, 2, 3}, Values{4, 4, 4}));
  EXPECT_FALSE(compute_average_precision(Values{1, 2}, Values{0, 0}));
  EXPECT_EQ(compute_harmonic_mean(Values{0, 0}), 0);
  EXPECT_EQ(Ranking({{0, 1}, {1, 2}}).compute_ndcg({}, 10), 0);
}

TEST(Metrics, PMrrMatchesDefinition) {
  EXPECT_EQ(compute_p_mrr(1, 2), 0.5);
  EXPECT_EQ(compute_p_mrr(4, 2), -0.5);
  EXPECT_EQ(compute_p_mrr(3, 3), 0);
  EXPECT_EQ(Ranking({{0, 1}, {1, 2}}).get_rank_and_score(7).rank, 3);
}

TEST(Metrics, WiseUsesFirstMatchingCase) {
  EXPECT_EQ(compute_wise(2, 1, 3, 3), 1);
  EXPECT_DOUBLE_EQ(compute_wise(2, 1, 3, 2), 0.95);
  EXPECT_DOUBLE_EQ(compute_wise(20, 4, 21, 2), 0.4);
  EXPECT_EQ(compute_wise(21, 4, 22, 2), 0.01);
  EXPECT_EQ(compute_wise(3, 4, 2, 2), -1);
  EXPECT_EQ(compute_wise(3, 4, 3, 2), -0.25);
  EXPECT_EQ(compute_wise(4, 3, 1, 2), -0.75);
}

TEST(Metrics, StrictComplianceRequiresRankAndScoreChanges) {
  EXPECT_TRUE(complies_strictly({2, 0.5}, {1, 0.6}, {3, 0.4}));
  EXPECT_FALSE(complies_strictly({2, 0.5}, {1, 0.5}, {3, 0.4}));
  EXPECT_FALSE(complies_strictly({2, 0.5}, {2, 0.6}, {3, 0.4}));
  EXPECT_FALSE(complies_strictly({2, 0.5}, {1, 0.6}, {3, 0.5}));
  EXPECT_TRUE(complies_strictly({1, 0.5}, {1, 0.5}, {2, 0.4}));
  EXPECT_FALSE(complies_strictly({1, 0.5}, {1, 0.5}, {1, 0.4}));
}

TEST(Metrics, AspectAccuraciesSumToOneForIdenticalVectors) {
  Random random;
  Matrix vectors = Matrix::zeros(40, 8);
  for (float& value : vectors.values) value = random.next_uniform();
  std::vector<int> first_labels;
  std::vector<int> second_labels;
  for (int text_index = 0; text_index < vectors.row_count; ++text_index) {
    first_labels.push_back(random.next_index(3));
    second_labels.push_back(random.next_index(2));
  }
  EXPECT_NEAR(compute_mean(compute_aspect_accuracies(vectors, first_labels, second_labels)) +
                  compute_mean(compute_aspect_accuracies(vectors, second_labels, first_labels)),
              1, 1e-9);
}

TEST(KMeans, RecoversSeparatedClusters) {
  Random random;
  Matrix points = Matrix::zeros(120, 6);
  std::vector<int> expected_clusters;
  for (int point = 0; point < points.row_count; ++point) {
    expected_clusters.push_back(random.next_index(6));
    for (float& value : points.row(point)) value = 0.4 * random.next_uniform();
    points.row(point)[expected_clusters.back()] += 1;
  }
  EXPECT_NEAR(compute_v_measure(expected_clusters, run_k_means(points, 6)), 1, 1e-9);
}

TEST(KMeans, HandlesFewerDistinctPointsThanClusters) {
  EXPECT_THAT(run_k_means(Matrix::zeros(3, 2), 2), ElementsAre(0, 0, 0));
}

TEST(Bootstrap, SingleSampleHasNoInterval) {
  EXPECT_FALSE(bootstrap_mean({0.5}).get_confidence_interval());
  EXPECT_EQ(bootstrap_mean({0, 1}).get_confidence_interval(), std::pair(0.0, 1.0));
}

TEST(Random, SamplesUniformly) {
  Random random;
  std::vector<int> counts(5);
  for (int trial = 0; trial < 2000; ++trial) {
    const std::vector<int> sample = random.sample<int>({0, 1, 2, 3, 4}, 2);
    ASSERT_EQ(sample.size(), 2);
    for (const int value : sample) ++counts[value];
  }
  for (const int count : counts) EXPECT_NEAR(count, 800, 80);
}

}  // namespace
}  // namespace forevec
