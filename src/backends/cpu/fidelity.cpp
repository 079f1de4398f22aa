#include "backends/cpu/fidelity.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>

#include "backends/cpu/calibration.h"
#include "model/decoder.h"

namespace forevec::cpu {
namespace {

// Minimum cosine similarities to f32, averaged over the calibration tokens.
constexpr double min_readout_cosine = 0.999;  // For the built-in methods' readouts.
constexpr double min_layer_cosine = 0.995;    // For the outputs of any single layer.

// With exact inputs, a token falls below this only if rounding changes its attention pattern.
constexpr double min_token_cosine = 0.98;

// The number of f32 prefix lengths to try, besides the entire model.
constexpr int prefix_candidate_count = 8;

double compute_dot_product(std::span<const float> a, std::span<const float> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus(),
                            [](double x, double y) { return x * y; });
}

// Cosine similarities to f32. Each is the minimum over the sites.
struct Fidelity {
  double mean_cosine = 1;
  double min_token_cosine = 1;
};

Fidelity compute_fidelity(const SiteOutputs& actual, const SiteOutputs& expected) {
  Fidelity fidelity;
  for (const auto site : {&SiteOutputs::attention, &SiteOutputs::aligned, &SiteOutputs::hidden}) {
    const int row_count = (expected.*site).row_count;
    double mean_cosine = 1;
    for (int index = 0; index < row_count; ++index) {
      const auto actual_row = (actual.*site).row(index);
      const auto expected_row = (expected.*site).row(index);
      const double squared_norm = compute_dot_product(expected_row, expected_row);
      if (!std::isnormal(squared_norm)) continue;  // Zero or not finite, even without rounding.
      double cosine = compute_dot_product(actual_row, expected_row) /
                      std::sqrt(squared_norm * compute_dot_product(actual_row, actual_row));
      if (!std::isfinite(cosine)) cosine = 0;
      mean_cosine -= (1 - cosine) / row_count;
      fidelity.min_token_cosine = std::min(fidelity.min_token_cosine, cosine);
    }
    fidelity.mean_cosine = std::min(fidelity.mean_cosine, mean_cosine);
  }
  return fidelity;
}

bool is_below_isolated_threshold(const Fidelity& fidelity) {
  return fidelity.mean_cosine < min_readout_cosine || fidelity.min_token_cosine < min_token_cosine;
}

void add_to_sum(const Matrix& addend, Matrix& sum) {
  if (sum.values.empty()) sum = Matrix::zeros(addend.row_count, addend.column_count);
  std::ranges::transform(sum.values, addend.values, sum.values.begin(), std::plus());
}

// One assignment of layer precisions, and the state of its pass over the calibration text.
struct Candidate {
  int f32_prefix_length = 0;
  std::vector<Precision> precisions;
  // The hidden state; for the other sites, sums over the second half of the layers.
  SiteOutputs readouts;
  bool is_rejected = false;
};

class FidelityMeter {
 public:
  FidelityMeter(const ModelConfig& config, const Weights& weights, const Settings& settings)
      : config_(config),
        weights_(weights),
        settings_(settings),
        workspace_(Precision::int8, settings.thread_count),
        operations_(config, workspace_, {}) {}

  // Runs all `candidates` in one pass over the weights, and returns the precisions of the first
  // that meets the thresholds. With `excludes_outliers`, a layer that fails on exact inputs is f32
  // in every candidate.
  std::optional<std::vector<Precision>> find_accurate_candidate(
      std::vector<Candidate> candidates, bool excludes_outliers, std::string_view task,
      const std::function<void(int, const SharedBytes&)>& on_int8_layer) {
    Calibration calibration(config_, weights_, settings_.calibration_tokens,
                            settings_.thread_count);
    LayerPacker packer(Precision::int8, settings_.thread_count);
    SiteOutputs reference{.hidden = calibration.get_hidden_state()};
    for (int layer_index = 0; layer_index < config_.layer_count(); ++layer_index) {
      if (settings_.progress) settings_.progress(task, layer_index, config_.layer_count());
      const LayerWeights layer_weights = weights_.read_layer(layer_index);
      const CalibratedLayer calibrated_layer = calibration.calibrate_next_layer(layer_weights);
      const SharedBytes int8_layer = packer.pack(layer_weights, calibrated_layer.transforms);
      if (on_int8_layer) on_int8_layer(layer_index, int8_layer);

      const auto run_in_precision = [&](Precision precision, const Matrix& input) {
        const PreparedLayer prepared_layer =
            precision == Precision::f32 ? unpack_f32_fallback(calibrated_layer.f32_layer.bytes)
                                        : unpack_layer(int8_layer.bytes);
        return run_on_matrix(layer_index, prepared_layer, calibration.get_layout(), input);
      };
      const bool is_outlier =
          excludes_outliers &&
          is_below_isolated_threshold(compute_fidelity(
              run_in_precision(Precision::int8, reference.hidden), calibrated_layer.outputs));
      for (Candidate& candidate : candidates) {
        if (candidate.is_rejected) continue;
        const bool is_exact = !std::ranges::contains(candidate.precisions, Precision::int8);
        const bool is_f32 = is_outlier || layer_index < candidate.f32_prefix_length;
        const Precision precision = is_f32 ? Precision::f32 : Precision::int8;
        const SiteOutputs outputs =
            is_exact && is_f32 ? calibrated_layer.outputs
                               : run_in_precision(precision, is_exact ? reference.hidden
                                                                      : candidate.readouts.hidden);
        candidate.precisions.push_back(precision);
        candidate.is_rejected =
            compute_fidelity(outputs, calibrated_layer.outputs).mean_cosine < min_layer_cosine;
        update_readouts(layer_index, outputs, candidate.readouts);
      }
      update_readouts(layer_index, calibrated_layer.outputs, reference);
    }
    if (settings_.progress) settings_.progress(task, config_.layer_count(), config_.layer_count());

    for (const Candidate& candidate : candidates) {
      if (!candidate.is_rejected &&
          compute_fidelity(candidate.readouts, reference).mean_cosine >= min_readout_cosine) {
        return candidate.precisions;
      }
    }
    return std::nullopt;
  }

 private:
  SiteOutputs run_on_matrix(int layer_index, const PreparedLayer& prepared_layer,
                            const BatchLayout& layout, const Matrix& input) {
    Activations rows(workspace_.buffers, input.row_count, input.column_count);
    for (const int row : layout.rows) std::ranges::copy(input.row(row), rows[row].begin());
    const auto outputs = run_layer(operations_, config_.layers[layer_index], prepared_layer, layout,
                                   {Site::hidden, layout.rows}, std::move(rows));
    return {outputs.attention.to_matrix(), outputs.aligned.to_matrix(), outputs.hidden.to_matrix()};
  }

  // The built-in methods average attention outputs over layers in the second half, or read the
  // output of the final norm.
  void update_readouts(int layer_index, const SiteOutputs& outputs, SiteOutputs& readouts) const {
    readouts.hidden = outputs.hidden;
    if (layer_index < config_.layer_count() / 2) return;
    add_to_sum(outputs.attention, readouts.attention);
    add_to_sum(outputs.aligned, readouts.aligned);
    if (layer_index + 1 < config_.layer_count() || !config_.has_final_norm) return;
    const NormWeights norm = weights_.read_final_norm();
    for (int row = 0; row < outputs.hidden.row_count; ++row) {
      normalize(config_.norm_kind, config_.norm_epsilon, {norm.weight, norm.bias},
                outputs.hidden.row(row), readouts.hidden.row(row).data());
    }
  }

  const ModelConfig& config_;
  const Weights& weights_;
  const Settings& settings_;
  Workspace workspace_;
  Operations operations_;
};

}  // namespace

std::vector<Precision> choose_layer_precisions(
    const ModelConfig& config, const Weights& weights, const Settings& settings,
    const std::function<void(int, const SharedBytes&)>& on_int8_layer) {
  FidelityMeter meter(config, weights, settings);
  if (auto precisions =
          meter.find_accurate_candidate({Candidate()}, false, "Preparing layers", on_int8_layer)) {
    return *std::move(precisions);
  }

  // Saturated attention amplifies the rounding errors of the layers before it, so f32 in that layer
  // alone may not be enough.
  std::vector<Candidate> candidates;
  const int step = ceil_div(config.layer_count(), prefix_candidate_count);
  for (int length = 0; length < config.layer_count(); length += step)
    candidates.push_back({length});
  return meter.find_accurate_candidate(std::move(candidates), true, "Choosing precisions", {})
      .value_or(std::vector(config.layers.size(), Precision::f32));
}

}  // namespace forevec::cpu
