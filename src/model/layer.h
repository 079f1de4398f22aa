#pragma once

#include <cstdint>
#include <optional>

namespace forevec {

// The parameters of a layer, as a checkpoint has them or as a backend stores them. In both blocks,
// `norm` applies where LayerConfig::norm_position specifies, and `update_norm` before the residual
// add.
template <class Norm, class Linear>
struct LayerParameters {
  struct Attention {
    std::optional<Norm> norm;
    Linear query, key, value;
    std::optional<Norm> query_norm, key_norm;  // Over each head, before RoPE.
    Linear output;
    std::optional<Norm> update_norm;
  };

  struct FeedForward {
    std::optional<Norm> norm;
    std::optional<Linear> gate;  // Without it, the activation applies to `up`.
    Linear up, down;
    std::optional<Norm> update_norm;
  };

  Attention attention;
  FeedForward feed_forward;
};

// The values seed LoRA's initial weights, so they must not change.
enum class LayerPart : std::uint8_t {
  query,
  key,
  value,
  output,
  gate,
  up,
  down,
  attention_norm,
  query_norm,
  key_norm,
  attention_update_norm,
  mlp_norm,
  mlp_update_norm,
  final_norm,  // Follows the last layer, and is not a member of LayerParameters.
};

// These call visit(part, member...) with the same member of each layer. It may be a std::optional.
void visit_linears(const auto& visit, auto&... layers) {
  visit(LayerPart::query, layers.attention.query...);
  visit(LayerPart::key, layers.attention.key...);
  visit(LayerPart::value, layers.attention.value...);
  visit(LayerPart::output, layers.attention.output...);
  visit(LayerPart::gate, layers.feed_forward.gate...);
  visit(LayerPart::up, layers.feed_forward.up...);
  visit(LayerPart::down, layers.feed_forward.down...);
}

void visit_norms(const auto& visit, auto&... layers) {
  visit(LayerPart::attention_norm, layers.attention.norm...);
  visit(LayerPart::query_norm, layers.attention.query_norm...);
  visit(LayerPart::key_norm, layers.attention.key_norm...);
  visit(LayerPart::attention_update_norm, layers.attention.update_norm...);
  visit(LayerPart::mlp_norm, layers.feed_forward.norm...);
  visit(LayerPart::mlp_update_norm, layers.feed_forward.update_norm...);
}

void visit_parameters(const auto& visit, auto&... layers) {
  visit_linears(visit, layers...);
  visit_norms(visit, layers...);
}

// Adapts visit(part, parameter) so that it skips the optional parameters that a layer lacks.
auto skip_absent(auto visit) {
  return [visit](LayerPart part, auto& member) {
    if constexpr (requires { member.has_value(); }) {
      if (member) visit(part, *member);
    } else {
      visit(part, member);
    }
  };
}

// Returns the layer that results from converting each parameter of `source`.
template <class Layer>
Layer transform_layer(const auto& source, const auto& convert_norm, const auto& convert_linear) {
  const auto make_visitor = [](const auto& convert) {
    return [&convert](LayerPart part, const auto& member, auto& target) {
      skip_absent([&](LayerPart, const auto& parameter) { target = convert(part, parameter); })(
          part, member);
    };
  };
  Layer layer;
  visit_linears(make_visitor(convert_linear), source, layer);
  visit_norms(make_visitor(convert_norm), source, layer);
  return layer;
}

// The layer must have that part.
auto& get_linear(auto& layer, LayerPart part) {
  auto* found = &layer.attention.query;
  visit_linears(skip_absent([&](LayerPart other, auto& linear) {
                  if (other == part) found = &linear;
                }),
                layer);
  return *found;
}

}  // namespace forevec
