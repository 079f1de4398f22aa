#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "forevec/types.h"
#include "model/model_config.h"
#include "model/weights.h"
#include "prompt/prompt.h"

namespace forevec {

constexpr std::string_view text_placeholder = "{text}";
constexpr std::string_view instruction_placeholder = "{instruction}";

struct Template {
  std::string pattern;
  bool is_chat = false;  // If true, `pattern` is the user message in the model's chat template.

  bool operator==(const Template&) const = default;
};

// A text is embedded with every template of one list, and the results are averaged.
struct Templates {
  std::vector<Template> plain;
  std::vector<Template> instructed;

  bool operator==(const Templates&) const = default;
};

// The token positions to average. Only the last three include the look-ahead tokens.
enum class Positions : std::uint8_t {
  all,
  last,
  text,          // The text's tokens; its last occurrence if the template has several.
  after_prompt,  // All but the first n, where n is the token count of the template's prefix alone.
  first,         // An encoder's classification token.
  max,           // All, with each channel's maximum in place of its mean.
  // These require look-ahead tokens. The anchor is the last token before them.
  anchor,
  look_ahead,
  anchor_and_look_ahead,
  daap,  // The average of the anchor and the mean of the look-ahead tokens.
};

enum class DenseActivation : std::uint8_t { identity, tanh };

// A fitted linear layer with an optional activation.
struct Dense {
  int input_size = 0;
  int output_size = 0;
  bool has_bias = false;
  DenseActivation activation = DenseActivation::identity;
  std::shared_ptr<const LinearWeights> weights;
};

struct Readout {
  Site site = Site::hidden;
  std::vector<int> layers;  // Ascending.
  Positions positions = Positions::last;
  float weight = 1;  // The L2 norm of this readout when several are fused.

  // An MLP that weights the layers per input. It takes the concatenation of their unit vectors, and
  // a softmax of its output gives the weights. If empty, the layers are weighted equally.
  std::vector<Dense> router;
};

// How several readouts are combined, after each is scaled to the norm `Readout::weight`.
enum class Fusion : std::uint8_t { concatenate, sum };

// How a vector is reduced to `Recipe::dimensions`.
enum class DimensionReduction : std::uint8_t { truncate, project };

// The embedding configuration: everything except the model that determines a text's vector.
struct Recipe {
  std::string method;  // A human-readable name of the recipe's origin.
  Templates documents;
  Templates queries;
  // If set, replaces `documents.plain` for Role::unspecified. Neither saved nor fingerprinted.
  std::vector<Template> default_prompt;
  std::string instruction;   // The default instruction. May be empty.
  bool appends_eos = false;  // Append the end-of-sequence token to each prompt.
  // Learned tokens appended after that. The model holds their embeddings.
  int look_ahead_count = 0;
  std::vector<Readout> readouts;
  // If not empty, replaces `readouts` under an instruction.
  std::vector<Readout> instructed_readouts;
  Fusion fusion = Fusion::concatenate;
  int max_tokens = 0;
  Overflow overflow = Overflow::split;
  std::shared_ptr<const std::vector<float>> mean;  // Subtracted from the normalized vector.
  std::vector<Dense> dense_layers;
  std::optional<int> dimensions;
  DimensionReduction dimension_reduction = DimensionReduction::project;
};

// Returns `recipe` with `readouts`, and without the parameters fitted to its previous readouts.
Recipe replace_readouts(Recipe recipe, std::vector<Readout> readouts);

// Returns the recipe that applies under an instruction, with `instructed_readouts` moved into
// `readouts`.
Recipe resolve_instructed_readouts(Recipe recipe);

bool reads_distribution(const std::vector<Readout>& readouts);

// Returns the number of dimensions before dimension reduction.
int get_full_width(const Recipe& recipe, const ModelConfig& config);

// False for an encoder, unless a template has a field for an instruction.
bool can_follow_instruction(const Recipe& recipe, const ModelConfig& config);

// Throws, naming a model that can, unless `can_follow_instruction`.
void require_instruction_support(const Recipe& recipe, const ModelConfig& config);

// Throws unless `recipe` is consistent and compatible with the model.
void validate_recipe(const Recipe& recipe, const ModelConfig& config);

}  // namespace forevec
