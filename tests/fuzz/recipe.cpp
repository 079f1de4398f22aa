#include <nlohmann/json.hpp>

#include "model/config.h"
#include "recipe/methods.h"
#include "recipe/saved_embedder.h"
#include "target.h"

// An input is a forevec.json, and optionally a zero byte and the value of --layers.

namespace forevec::test {

std::vector<std::string> make_seeds() {
  const std::string minimal_json =
      R"({"format": 1, "documents": {"plain": ["{text}"]}, "max_tokens": 64,
    "read_out": {"site": "value", "layers": [0, 2], "positions": "all"}})";
  return {minimal_json, minimal_json + '\0' + "1,3-5",
          R"({"format": 1, "model": "owner/name", "commit": "0123", "instruction": "Why?",
    "documents": {"plain": ["a {text} b", {"chat": "{text}"}], "instructed": ["{instruction}{text}"]},
    "queries": {"instructed": [{"chat": "{text} {instruction}"}]}, "max_tokens": 512,
    "read_out": {"site": "hidden", "layers": [31], "positions": "last"}, "overflow": "cut",
    "dense": [{"inputs": 4096, "outputs": 16, "bias": true, "activation": "tanh"}],
    "dimensions": 8, "shortening": "cut"})"};
}

void fuzz_input(std::string_view input) {
  static const ModelConfig config =
      read_architecture(Json::parse(R"({"model_type": "llama"})", "")).model_config;
  const std::size_t separator_offset = input.find('\0');
  RecipeOptions overrides;
  if (separator_offset != std::string_view::npos)
    overrides.layers = input.substr(separator_offset + 1);

  SavedEmbedder saved_embedder =
      parse_saved_embedder(Json::parse(input.substr(0, separator_offset), "forevec.json"));
  saved_embedder.recipe = apply_overrides(saved_embedder.recipe, overrides, config, {});
  for (const Readout& readout : saved_embedder.recipe.readouts) {
    const std::vector<int>& layers = readout.layers;
    require(!layers.empty() && layers.front() >= 0 && layers.back() < config.layer_count(),
            "valid layer indices");
  }
  require(saved_embedder.recipe.max_tokens > 0 &&
              saved_embedder.recipe.max_tokens <= config.max_position_embeddings,
          "a valid max_tokens");
  require(
      get_full_width(saved_embedder.recipe, config) >= saved_embedder.recipe.dimensions.value_or(1),
      "valid dimensions");

  const auto serialized_json = to_json(saved_embedder);
  require(to_json(parse_saved_embedder(Json::parse(serialized_json.dump(), ""))) == serialized_json,
          "a round trip");
}

}  // namespace forevec::test
