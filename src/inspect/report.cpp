#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/json.h"
#include "inspect/analysis.h"
#include "recipe/enum_names.h"
#include "recipe/saved_embedder.h"
#include "runtime/loaded_model.h"

namespace forevec {
namespace {

using nlohmann::ordered_json;
using PredictionSpan = std::span<const std::vector<TokenProbability>>;

constexpr std::string_view replacement_character = "\uFFFD";

// Rounds to 6 decimals. Further digits are noise and would triple the page size.
double round_for_json(double value) { return (std::round(value * 1e6) / 1e6) + 0.0; }

ordered_json matrix_to_json(const Matrix& matrix) {
  ordered_json::array_t rows;
  for (int row = 0; row < matrix.row_count; ++row) {
    ordered_json::array_t values;
    values.reserve(matrix.column_count);
    for (const float value : matrix.row(row)) values.emplace_back(round_for_json(value));
    rows.emplace_back(std::move(values));
  }
  return rows;
}

// Lists each token with its decoded text. A multi-token character is assigned to its last token.
ordered_json tokens_to_json(const Tokenizer& tokenizer, std::span<const Token> tokens) {
  ordered_json json_array = ordered_json::array();
  for (std::size_t end = 1, decoded_length = 0; end <= tokens.size(); ++end) {
    std::string text = tokenizer.decode(tokens.first(end));
    const bool is_incomplete = text.ends_with(replacement_character) && end < tokens.size();
    text.erase(0, is_incomplete ? text.size() : decoded_length);
    decoded_length += text.size();
    json_array.push_back({{"id", tokens[end - 1]}, {"text", text}});
  }
  return json_array;
}

// Finds a few-shot example: the lines before the text, starting at one with the same prefix as the
// text's line. `tokens` precede the first occurrence of the text.
TokenSpan find_few_shot_example(std::span<const ordered_json> tokens) {
  std::string prefix;
  std::vector<std::size_t> offsets;
  for (const ordered_json& token : tokens) {
    offsets.push_back(prefix.size());
    prefix += token.at("text").get<std::string>();
  }
  const std::size_t last_line = prefix.rfind('\n') + 1;  // 0 if there is one line.
  const std::string_view line_prefix = std::string_view(prefix).substr(last_line);
  if (line_prefix.find_first_not_of(' ') == std::string_view::npos) return {};

  const int end = std::ranges::lower_bound(offsets, last_line) - offsets.begin();
  for (int begin = 0; begin < end; ++begin) {
    // Token 0 may be a BOS token, or empty.
    const std::size_t offset = offsets[begin];
    const bool starts_line = begin <= 1 || offset == 0 || prefix[offset - 1] == '\n';
    if (starts_line && std::string_view(prefix).substr(offset).starts_with(line_prefix))
      return {begin, end};
  }
  return {};
}

ordered_json prompt_tokens_to_json(const Pipeline& pipeline, const Sequence& prompt,
                                   const Attributions& attributions) {
  const int vocab_size = pipeline.config().vocab_size;
  std::vector<Token> text_tokens = prompt.tokens;
  std::erase_if(text_tokens, [&](Token token) { return token >= vocab_size; });
  ordered_json json_array = tokens_to_json(pipeline.tokenizer(), text_tokens);
  const TokenSpan example = find_few_shot_example(
      std::span(json_array.get_ref<const ordered_json::array_t&>()).first(prompt.prefix_length));
  for (int index = 0; const Token token : prompt.tokens) {
    const char* kind =
        index >= prompt.text_span.begin && index < prompt.text_span.end ? "text" : "template";
    if (token >= vocab_size) {
      json_array.push_back({{"id", token}, {"text", std::to_string(token - vocab_size + 1)}});
      kind = "look-ahead";
    }
    json_array[index]["kind"] = kind;
    if (index >= example.begin && index < example.end) json_array[index]["example"] = true;
    json_array[index]["share"] = round_for_json(attributions.tokens[index]);
    ++index;
  }
  return json_array;
}

ordered_json predictions_to_json(const Tokenizer& tokenizer,
                                 const std::vector<TokenProbability>& top_tokens) {
  ordered_json json_array = ordered_json::array();
  for (const auto& [token, probability] : top_tokens) {
    std::string text = tokenizer.decode(std::span(&token, 1));
    if (text.empty() || text.contains(replacement_character)) {
      text = tokenizer.id_to_token(token);
    }
    json_array.push_back(
        {{"id", token}, {"text", text}, {"probability", round_for_json(probability)}});
  }
  return json_array;
}

// Consumes one entry of `predictions` per traced position.
ordered_json positions_to_json(const Tokenizer& tokenizer, const Trace& trace,
                               const Attributions& attributions, PredictionSpan& predictions) {
  ordered_json json_array = ordered_json::array();
  for (int row = 0; row < trace.hidden.row_count; ++row) {
    const std::size_t position = attributions.positions.size() - trace.hidden.row_count + row;
    ordered_json attention;
    for (const LayerTrace& layer : trace.layers) {
      attention.push_back(matrix_to_json(layer.attention[row]));
    }
    ordered_json json = {
        {"position", position},
        {"share", round_for_json(attributions.positions[position])},
        {"words",
         predictions.empty() ? ordered_json() : predictions_to_json(tokenizer, predictions[0])}};
    json["attention"] = std::move(attention);
    json_array.push_back(std::move(json));
    if (!predictions.empty()) predictions = predictions.subspan(1);
  }
  return json_array;
}

Matrix compute_cosine_matrix(const Matrix& traced_states, const Matrix& gold_states) {
  const auto get_state = [&](int row) {
    return row < traced_states.row_count ? traced_states.row(row)
                                         : gold_states.row(row - traced_states.row_count);
  };
  const auto get_norm = [&](int row) { return std::sqrt(dot(get_state(row), get_state(row))); };
  Matrix result = Matrix::zeros(traced_states.row_count + gold_states.row_count,
                                traced_states.row_count + gold_states.row_count);
  for (int a = 0; a < result.row_count; ++a) {
    for (int b = 0; b < result.row_count; ++b) {
      const float norm_product = get_norm(a) * get_norm(b);
      if (norm_product > 0) result.row(a)[b] = dot(get_state(a), get_state(b)) / norm_product;
    }
  }
  return result;
}

ordered_json input_analysis_to_json(const Pipeline& pipeline, const InputAnalysis& input_analysis,
                                    PredictionSpan& predictions) {
  ordered_json json = {{"whole", input_analysis.tokenized_input.is_complete},
                       {"fitted", round_for_json(input_analysis.constant_term)},
                       {"gold", tokens_to_json(pipeline.tokenizer(), input_analysis.gold_tokens)}};
  for (std::size_t index = 0; index < input_analysis.traces.size(); ++index) {
    const Attributions& attributions = input_analysis.attributions[index];
    const Trace& trace = input_analysis.traces[index];
    ordered_json prompt = {
        {"tokens", prompt_tokens_to_json(pipeline, input_analysis.tokenized_input.sequences[index],
                                         attributions)},
        {"rest", round_for_json(attributions.residual)},
        {"cosines",
         matrix_to_json(compute_cosine_matrix(trace.hidden, input_analysis.gold_states[index]))},
        {"heads", ordered_json::array()}};
    for (const auto& [key, heads] : attributions.head_attributions) {
      prompt["heads"].push_back(
          {{"read_out", key.first}, {"layer", key.second}, {"shares", matrix_to_json(heads)}});
    }
    prompt["positions"] = positions_to_json(pipeline.tokenizer(), trace, attributions, predictions);
    json["prompts"].push_back(std::move(prompt));
  }
  return json;
}

ordered_json analysis_to_json(const ModelAnalysis& analysis, const std::string& model) {
  const Pipeline& pipeline = analysis.pipeline;
  ordered_json json = {{"model", model},
                       {"precision", get_enum_name(pipeline.loaded_model().precision)},
                       {"similarity", round_for_json(analysis.similarity)}};
  for (const Readout& readout : pipeline.recipe().readouts) {
    json["read_outs"].push_back({{"site", get_enum_name(readout.site)},
                                 {"layers", readout.layers},
                                 {"positions", get_enum_name(readout.positions)}});
  }
  PredictionSpan predictions = analysis.predictions;
  for (const InputAnalysis& input_analysis : analysis.input_analyses) {
    json["texts"].push_back(input_analysis_to_json(pipeline, input_analysis, predictions));
  }
  return json;
}

ordered_json to_nullable_json(const std::string& text) {
  return text.empty() ? ordered_json() : ordered_json(text);
}

}  // namespace

std::string format_report(std::span<const InspectionInput> inputs,
                          std::span<const ModelAnalysis> analyses, const std::string& base_error) {
  const Pipeline& pipeline = analyses.front().pipeline;
  const Recipe& recipe = pipeline.recipe();
  ordered_json json = {{"method", recipe.method},
                       {"fingerprint", pipeline.compute_fingerprint()},
                       {"texts", nullptr},
                       {"no_base", to_nullable_json(base_error)},
                       {"embedders", nullptr}};
  for (const auto& [text, instruction, role, gold] : inputs) {
    json["texts"].push_back(
        {{"text", text},
         {"instruction", to_nullable_json(instruction.empty() ? recipe.instruction : instruction)},
         {"as", role == Role::query ? "query" : "document"},
         {"gold", to_nullable_json(gold)}});
  }
  json["embedders"].push_back(analysis_to_json(analyses.front(), pipeline.name()));
  for (const ModelAnalysis& base_analysis : analyses.subspan(1)) {
    json["embedders"].push_back(
        analysis_to_json(base_analysis, base_analysis.pipeline.to_saved_embedder().model));
  }
  // Directory names may not be valid UTF-8.
  return serialize_json(json);
}

}  // namespace forevec
