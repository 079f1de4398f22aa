#include <gmock/gmock.h>

#include <cmath>

#include "math/pca.h"
#include "math/random.h"
#include "runtime/tokenized_input.h"
#include "tune/router.h"
#include "tune/selection.h"

namespace forevec {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using Vector = std::vector<float>;

constexpr int row_count = 400;
constexpr int width = 6;

Matrix make_random_matrix(Random& random, int count = row_count, int column_count = width) {
  Matrix matrix = Matrix::zeros(count, column_count);
  for (float& value : matrix.values) value = static_cast<float>(random.next_uniform() - 0.5);
  return matrix;
}

Vector to_vector(std::span<const float> row) { return {row.begin(), row.end()}; }

// Pairs consecutive rows; the gold score is their cosine in `target_vectors`.
Task make_similarity_task(const Matrix& target_vectors) {
  Task task{
      .kind = "similarity", .comparisons = {{}}, .fitting_row_count = target_vectors.row_count};
  for (int row = 0; row < target_vectors.row_count; row += 2)
    task.comparisons[0].pairs.push_back({row, row + 1});
  task.comparisons[0].gold = ProxyMetric(task).compute_cosines(target_vectors);
  return task;
}

TEST(LayerSelection, SelectsInformativeLayersAndBreaksTiesByDepth) {
  Random random;
  const Matrix first = make_random_matrix(random);
  const Matrix second = make_random_matrix(random);
  const std::vector layers{make_random_matrix(random), first, make_random_matrix(random), second,
                           first};
  const Readout all_layers{Site::hidden, {0, 1, 2, 3, 4}};
  std::vector<Readout> readouts;
  for (const int layer : all_layers.layers) readouts.push_back({all_layers.site, {layer}});
  ActivationStore store(readouts, {.hidden_size = width}, row_count);
  for (int row = row_count - 1; row >= 0; --row) {
    std::vector<Vector> vectors;
    for (const Matrix& layer : layers) vectors.push_back(to_vector(layer.row(row)));
    store.write(row, vectors);
  }
  EXPECT_EQ(store.read(all_layers.site, 3, row_count).values, second.values);

  const Task task =
      make_similarity_task(store.read_mean(all_layers.site, std::vector{1, 3}, row_count));
  const LayerSelection selection = select_layers(store, ProxyMetric(task), all_layers, [] {});
  EXPECT_THAT(selection.readout.layers, ElementsAre(1, 3));
  EXPECT_NEAR(selection.score, 1, 1e-6);
}

TEST(FusionWeights, EqualSquareRootsOfCosineWeights) {
  Random random;
  Task task = make_similarity_task(make_random_matrix(random));
  const ProxyMetric proxy_metric(task);
  const std::vector cosines{proxy_metric.compute_cosines(make_random_matrix(random)),
                            proxy_metric.compute_cosines(make_random_matrix(random)),
                            proxy_metric.compute_cosines(make_random_matrix(random))};
  std::vector<double>& gold = task.comparisons[0].gold;
  for (std::size_t index = 0; index < gold.size(); ++index) {
    gold[index] = (0.7 * cosines[0][index]) + (0.3 * cosines[2][index]);
  }
  EXPECT_THAT(fit_fusion_weights(proxy_metric, cosines),
              ElementsAre(FloatNear(std::sqrt(0.7F), 1e-6), 0, FloatNear(std::sqrt(0.3F), 1e-6)));
}

// Channel 0 indicates which of two layers holds each input's target, so constant weights cannot
// solve the task.
TEST(Router, LearnsInformativeLayerPerInput) {
  Random random;
  const auto make_layers = [&](const Matrix& target_vectors) {
    std::vector layers{make_random_matrix(random), make_random_matrix(random)};
    for (int row = 0; row < row_count; ++row) {
      const int informative_layer = random.next_index(2);
      std::ranges::copy(target_vectors.row(row), layers[informative_layer].row(row).begin());
      layers[informative_layer].row(row)[0] = 0.3F;
      layers[1 - informative_layer].row(row)[0] = -0.3F;
    }
    return layers;
  };
  const Matrix training_vectors = make_random_matrix(random);
  const Task task = make_similarity_task(training_vectors);
  const std::vector<Dense> router =
      fit_router(ProxyMetric(task), make_layers(training_vectors), {0, 0}, [] {});

  const std::vector<Matrix> held_out_layers = make_layers(make_random_matrix(random));
  double informative_weight = 0;
  for (int row = 0; row < row_count; ++row) {
    const std::vector layers{to_vector(held_out_layers[0].row(row)),
                             to_vector(held_out_layers[1].row(row))};
    informative_weight +=
        compute_layer_weights(router, layers)[layers[0][0] > 0 ? 0 : 1] / row_count;
  }
  EXPECT_GT(informative_weight, 0.8);
}

// Returns the row-major scatter matrix of the centered `points` after `transform`.
Vector compute_covariance(const Matrix& points, const Pca& pca, const Matrix& transform) {
  Vector sums(static_cast<std::size_t>(transform.row_count) * transform.row_count);
  for (int row = 0; row < points.row_count; ++row) {
    Vector centered_point = to_vector(points.row(row));
    for (int index = 0; index < points.column_count; ++index)
      centered_point[index] -= pca.mean_vector()[index];
    for (std::size_t index = 0; index < sums.size(); ++index) {
      sums[index] += dot(transform.row(index / transform.row_count), centered_point) *
                     dot(transform.row(index % transform.row_count), centered_point);
    }
  }
  return sums;
}

void expect_multiple_of_identity(const Vector& matrix, int size) {
  EXPECT_GT(matrix[0], 0);
  for (int index = 0; index < size * size; ++index) {
    EXPECT_NEAR(matrix[index] / matrix[0], index % (size + 1) == 0 ? 1 : 0, 1e-3);
  }
}

TEST(Pca, WhitensWideAndTallMatrices) {
  Random random;
  const Matrix wide_matrix = make_random_matrix(random, 5, 9);
  const Pca wide_pca(wide_matrix, wide_matrix.row_count);
  EXPECT_EQ(wide_pca.component_count(), 4);
  expect_multiple_of_identity(
      compute_covariance(wide_matrix, wide_pca, wide_pca.make_projection(3, 1)), 3);

  Matrix tall_matrix = make_random_matrix(random, 40);
  for (int row = 0; row < tall_matrix.row_count; ++row)
    tall_matrix.row(row)[1] += 5 * tall_matrix.row(row)[0];
  const Pca tall_pca(tall_matrix, tall_matrix.row_count);
  expect_multiple_of_identity(
      compute_covariance(tall_matrix, tall_pca, tall_pca.make_whitening(width, 1)), width);
}

TEST(Pca, SkipsZeroRowsAndFindsNoComponentsInEqualPoints) {
  const Pca pca(Matrix{3, 2, {1, 2, 0, 0, 1, 2}}, 3);
  EXPECT_THAT(pca.mean_vector(), ElementsAre(1, 2));
  EXPECT_EQ(pca.component_count(), 0);
}

}  // namespace
}  // namespace forevec
