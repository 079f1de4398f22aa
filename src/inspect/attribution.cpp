#include "inspect/attribution.h"

#include <cmath>
#include <numeric>
#include <optional>

namespace forevec {
namespace {

using Vector = std::vector<float>;

// Returns the value that the norm subtracts from each channel: the mean, or 0 for RMSNorm.
float get_norm_offset(const ModelConfig& model_config, std::span<const float> row) {
  if (model_config.norm_kind == NormKind::rms) return 0;
  return std::reduce(row.begin(), row.end()) / static_cast<float>(row.size());
}

// Returns the reciprocal standard deviation (or RMS) of `row`.
float get_norm_scale(const ModelConfig& model_config, std::span<const float> row) {
  const double mean = get_norm_offset(model_config, row);
  double squared_sum = 0;
  for (const float value : row) squared_sum += (value - mean) * (value - mean);
  return 1 / std::sqrt((squared_sum / static_cast<double>(row.size())) + model_config.norm_epsilon);
}

// Maps `direction` from the norm's output to its input, excluding the per-row scale.
Vector backproject_norm(Vector direction, const ModelConfig& model_config,
                        const NormWeights& norm) {
  for (std::size_t index = 0; index < direction.size(); ++index)
    direction[index] *= norm.weight[index];
  const float mean = get_norm_offset(model_config, direction);
  for (float& value : direction) value -= mean;
  return direction;
}

// The linear path from a layer's attention output to a term.
struct AttentionPath {
  Vector direction;  // In the space of the `attention` site.
  bool has_final_norm = false;
  bool has_post_attention_norm = false;
};

class AttributionCalculator {
 public:
  AttributionCalculator(const Pipeline& pipeline, const TokenizedInput& tokenized_input,
                        std::span<const Trace> traces)
      : model_config_(pipeline.config()),
        weights_(pipeline.weights()),
        tokenized_input_(tokenized_input),
        traces_(traces) {
    for (const Sequence& sequence : tokenized_input.sequences) {
      attributions.push_back({Vector(sequence.tokens.size()), Vector(sequence.tokens.size())});
    }
  }

  void add_positions(const LinearTerm& term, std::size_t term_index) {
    for (std::size_t prompt_index = 0; prompt_index < attributions.size(); ++prompt_index) {
      Attributions& prompt_attributions = attributions[prompt_index];
      const Matrix& states = traces_[prompt_index].states[term_index];
      const float weight = get_position_weight(prompt_index, term);
      for (int row = 0; const int position : tokenized_input_.sequences[prompt_index]
                                                 .pooling_requests[term.request_index]
                                                 .positions) {
        const std::span<const float> state = states.row(row++);
        const float attribution = weight * dot(state, term.direction);
        prompt_attributions.positions[position] += attribution;
        (uses_attention_attribution(term) ? prompt_attributions.residual
                                          : prompt_attributions.tokens[position]) += attribution;
        if (uses_attention_attribution(term) || get_site(term) > Site::attention) continue;
        Matrix& head_attributions = get_head_matrix(prompt_attributions, term, term.layer);
        for (int head = 0; head < head_attributions.row_count; ++head) {
          head_attributions.row(head)[position] +=
              weight * dot(get_head_slice(head, state), get_head_slice(head, term.direction));
        }
      }
    }
  }

  // Moves the contribution of `layer`'s attention from `residual` to the source tokens.
  void attribute_layer(int layer, std::span<const LinearTerm> terms) {
    std::optional<LayerWeights> weights;
    for (const LinearTerm& term : terms) {
      const bool affects_term =
          get_site(term) == Site::hidden ? layer <= term.layer : layer == term.layer;
      if (!uses_attention_attribution(term) || !affects_term) continue;
      if (!weights && get_site(term) != Site::attention) weights = weights_.read_layer(layer);
      const AttentionPath path = get_site(term) == Site::attention
                                     ? AttentionPath{term.direction}
                                     : backproject_output(term, *weights);
      for (std::size_t prompt_index = 0; prompt_index < attributions.size(); ++prompt_index) {
        attribute_attention(prompt_index, term, layer, path);
      }
    }
  }

  std::vector<Attributions> attributions;

 private:
  [[nodiscard]] Site get_site(const LinearTerm& term) const {
    return tokenized_input_.recipe->readouts[term.readout_index].site;
  }

  [[nodiscard]] bool uses_attention_attribution(const LinearTerm& term) const {
    // Post-norm layers rescale the residual stream, so it is no sum of the layers' updates.
    if (get_site(term) == Site::hidden &&
        model_config_.layers.front().norm_position == NormPosition::post)
      return false;
    return get_site(term) != Site::value &&
           reads_final_positions(tokenized_input_.recipe->readouts[term.readout_index]);
  }

  // Returns the weight of each pooled position.
  [[nodiscard]] float get_position_weight(std::size_t prompt_index, const LinearTerm& term) const {
    const Sequence& sequence = tokenized_input_.sequences[prompt_index];
    return sequence.weight /
           static_cast<float>(sequence.pooling_requests[term.request_index].positions.size());
  }

  [[nodiscard]] std::span<const float> get_head_slice(int head, std::span<const float> row) const {
    return row.subspan(head * model_config_.head_size, model_config_.head_size);
  }

  Matrix& get_head_matrix(Attributions& prompt_attributions, const LinearTerm& term,
                          int layer) const {
    Matrix& head_attributions = prompt_attributions.head_attributions[{term.readout_index, layer}];
    if (head_attributions.row_count == 0) {
      head_attributions = Matrix::zeros(
          get_site(term) == Site::value ? model_config_.kv_head_count : model_config_.head_count,
          static_cast<int>(prompt_attributions.tokens.size()));
    }
    return head_attributions;
  }

  [[nodiscard]] AttentionPath backproject_output(const LinearTerm& term,
                                                 const LayerWeights& weights) const {
    const bool is_hidden_site = get_site(term) == Site::hidden;
    AttentionPath path{
        .direction = term.direction,
        .has_final_norm = is_hidden_site && term.layer + 1 == model_config_.layer_count(),
        .has_post_attention_norm = is_hidden_site && weights.attention.update_norm};
    Vector& direction = path.direction;
    if (path.has_final_norm)
      direction = backproject_norm(direction, model_config_, weights_.read_final_norm());
    if (path.has_post_attention_norm)
      direction = backproject_norm(direction, model_config_, *weights.attention.update_norm);
    direction = sum_weighted_rows(weights.attention.output.matrix, direction);
    return path;
  }

  void attribute_attention(std::size_t prompt_index, const LinearTerm& term, int layer,
                           const AttentionPath& path) {
    const Trace& trace = traces_[prompt_index];
    const auto& [attention, values, aligned] = trace.layers[layer];
    Vector pooled_attention(attention.front().values.size());  // Heads x tokens.
    for (const int position :
         tokenized_input_.sequences[prompt_index].pooling_requests[term.request_index].positions) {
      const int row = position - (values.row_count - aligned.row_count);
      float weight = get_position_weight(prompt_index, term);
      if (path.has_final_norm) weight *= get_norm_scale(model_config_, trace.residual.row(row));
      if (path.has_post_attention_norm) weight *= get_norm_scale(model_config_, aligned.row(row));
      for (std::size_t index = 0; index < pooled_attention.size(); ++index) {
        pooled_attention[index] += weight * attention[row].values[index];
      }
    }

    Attributions& prompt_attributions = attributions[prompt_index];
    Matrix& head_attributions = get_head_matrix(prompt_attributions, term, layer);
    const int group_size = model_config_.head_count / model_config_.kv_head_count;
    double attributed_sum = 0;
    for (int head = 0; head < head_attributions.row_count; ++head) {
      for (int token = 0; token < head_attributions.column_count; ++token) {
        const float attribution =
            pooled_attention[(head * head_attributions.column_count) + token] *
            dot(get_head_slice(head / group_size, values.row(token)),
                get_head_slice(head, path.direction));
        head_attributions.row(head)[token] += attribution;
        prompt_attributions.tokens[token] += attribution;
        attributed_sum += attribution;
      }
    }
    prompt_attributions.residual -= attributed_sum;
  }

  const ModelConfig& model_config_;
  const Weights& weights_;
  const TokenizedInput& tokenized_input_;
  std::span<const Trace> traces_;
};

}  // namespace

bool reads_final_positions(const Readout& readout) {
  return readout.positions == Positions::last || readout.positions >= Positions::anchor;
}

std::vector<Attributions> compute_attributions(const Pipeline& pipeline,
                                               const TokenizedInput& tokenized_input,
                                               std::span<const Trace> traces,
                                               std::span<const LinearTerm> terms) {
  AttributionCalculator calculator(pipeline, tokenized_input, traces);
  for (std::size_t index = 0; index < terms.size(); ++index) {
    calculator.add_positions(terms[index], index);
  }
  for (int layer = 0; layer < pipeline.get_required_depth(); ++layer)
    calculator.attribute_layer(layer, terms);
  return std::move(calculator.attributions);
}

}  // namespace forevec
