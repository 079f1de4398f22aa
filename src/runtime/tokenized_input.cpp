#include "runtime/tokenized_input.h"

#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "recipe/dense.h"

namespace forevec {
namespace {

using Vector = std::vector<float>;

double compute_l2_norm(const Vector& vector) {
  const double sum_of_squares = std::transform_reduce(
      vector.begin(), vector.end(), 0.0, std::plus(), [](double value) { return value * value; });
  if (!std::isfinite(sum_of_squares) || sum_of_squares == 0) {
    fail("the model returned a vector that is {} for this text: its weights may be corrupt",
         sum_of_squares == 0 ? "zero" : "not finite");
  }
  return std::sqrt(sum_of_squares);
}

Vector l2_normalize(Vector vector) {
  const double norm = compute_l2_norm(vector);
  for (float& value : vector) value = static_cast<float>(value / norm);
  return vector;
}

// Resizes `sum` to end with `addend`, and adds `weight` * `addend` starting at `offset`.
void add_scaled(Vector& sum, float weight, const Vector& addend, std::size_t offset = 0) {
  sum.resize(offset + addend.size());
  for (std::size_t index = 0; index < addend.size(); ++index)
    sum[offset + index] += weight * addend[index];
}

Vector apply_router(const std::vector<Dense>& router, std::span<const Vector> layer_vectors) {
  const Vector weights = compute_layer_weights(router, layer_vectors);
  Vector sum;
  for (std::size_t index = 0; index < layer_vectors.size(); ++index)
    add_scaled(sum, weights[index], layer_vectors[index]);
  return sum;
}

Vector fuse_readouts(const Recipe& recipe, std::span<const Vector> pooled_vectors) {
  Vector fused_vector;
  for (const Readout& readout : recipe.readouts) {
    const auto readout_vectors =
        pooled_vectors.first(readout.router.empty() ? 1 : readout.layers.size());
    pooled_vectors = pooled_vectors.subspan(readout_vectors.size());
    Vector readout_vector = readout.router.empty() ? readout_vectors.front()
                                                   : apply_router(readout.router, readout_vectors);
    if (recipe.readouts.size() == 1) return readout_vector;
    add_scaled(fused_vector, readout.weight, l2_normalize(std::move(readout_vector)),
               recipe.fusion == Fusion::concatenate ? fused_vector.size() : 0);
  }
  return fused_vector;
}

}  // namespace

Vector compute_layer_weights(const std::vector<Dense>& router,
                             std::span<const Vector> layer_vectors) {
  Vector weights;
  for (const Vector& layer : layer_vectors)
    add_scaled(weights, 1, l2_normalize(layer), weights.size());
  for (const Dense& dense : router) weights = apply_dense(dense, weights);
  softmax(weights);
  return weights;
}

int TokenizedInput::count_tokens() const {
  int token_count = 0;
  for (const Sequence& sequence : sequences) token_count += sequence.count_tokens();
  return token_count;
}

std::vector<Vector> TokenizedInput::average_pooled_vectors() const {
  std::vector<Vector> means(sequences.empty() ? 0 : sequences.front().pooling_requests.size());
  for (std::size_t request_index = 0; request_index < means.size(); ++request_index) {
    for (const Sequence& sequence : sequences) {
      add_scaled(means[request_index], sequence.weight,
                 sequence.pooling_requests[request_index].pooled_vector);
    }
    // Throws if not finite; tanh or truncation could hide that later.
    compute_l2_norm(means[request_index]);
  }
  return means;
}

Vector TokenizedInput::postprocess(bool normalize) const {
  if (sequences.empty()) return Vector(dimensions);

  Vector vector = fuse_readouts(*recipe, average_pooled_vectors());
  if (recipe->mean) {
    vector = l2_normalize(std::move(vector));
    add_scaled(vector, -1, *recipe->mean);
  }
  for (const Dense& dense : recipe->dense_layers) vector = apply_dense(dense, vector);
  if (recipe->dimensions && recipe->dimension_reduction == DimensionReduction::project) {
    vector = apply_random_projection(vector, dimensions);
  }
  vector.resize(dimensions);

  if (normalize) return l2_normalize(std::move(vector));
  compute_l2_norm(vector);
  return vector;
}

}  // namespace forevec
