#include "serve/request_context.h"

#include "embed/run.h"
#include "serve/http_error.h"
#include "serve/json_text.h"
#include "serve/limits.h"

namespace forevec::serve {
namespace {

bool is_truncating(Overflow overflow) {
  return overflow != Overflow::split && overflow != Overflow::error;
}

// Accepts a string in --layers syntax, an integer, or a list of integers.
std::optional<std::string> read_layers(const Json& body, int layer_count) {
  const auto layers = body.find("layers");
  if (!layers || layers->is_string()) return read_string_option(body, "layers");
  if (!layers->is_list()) return std::to_string(layers->as<int>());
  if (std::cmp_greater(layers->size(), layer_count))
    layers->reject("has more layers than the model");
  std::string layer_list;
  for (const int layer : layers->as_list<int>()) {
    layer_list += (layer_list.empty() ? "" : ",") + std::to_string(layer);
  }
  return layer_list;
}

// Every window of a long text repeats the instruction, so a long instruction multiplies the token
// count.
void check_instruction_length(const Pipeline& pipeline, const std::string& instruction) {
  const std::size_t token_count = pipeline.tokenizer().encode(instruction).size();
  if (std::cmp_greater(2 * token_count, pipeline.recipe().max_tokens)) {
    fail("the instruction has {} tokens, which is over half of the window of {}; shorten it",
         token_count, pipeline.recipe().max_tokens);
  }
}

// With `truncate: true`, a pretrained embedder keeps its configured truncation mode, to match the
// reference token ids.
std::optional<std::string> read_overflow(const Json& body, Overflow current_overflow) {
  const auto direction = body.get<std::string>("truncation_direction", "right");
  const bool is_left = direction == "left" || direction == "Left";
  if (!is_left && direction != "right" && direction != "Right") {
    body.at("truncation_direction").reject("must be left or right");
  }
  const auto truncate = body.find("truncate");
  if (truncate && !truncate->as<bool>()) return "error";
  if (!truncate && !(is_truncating(current_overflow) && body.find("truncation_direction"))) {
    return std::nullopt;
  }
  if (is_left) return "cut-left";
  return current_overflow == Overflow::truncate_tokens ? "cut-tokens" : "cut";
}

void apply_prompt_name(const Json& body, ServedModel& served_model) {
  const auto name = read_string_option(body, "prompt_name");
  if (!name) return;
  // Special tokens in a template are not escaped, so a request may select a template but not supply
  // one.
  if (name->contains(text_placeholder))
    body.at("prompt_name").reject("must be a name, not a template");
  if (name == "query" || name == "document") {
    served_model.role = name == "query" ? Role::query : Role::document;
  } else {
    served_model.pipeline = served_model.pipeline.with_overrides({.prompt_template = name});
  }
}

void apply_dimensions(ServedModel& served_model, int dimensions) {
  if (dimensions < 1 || dimensions > served_model.pipeline.dimensions()) {
    fail("\"dimensions\" is {}, but must be from 1 to {}", dimensions,
         served_model.pipeline.dimensions());
  }
  served_model.pipeline = served_model.pipeline.with_overrides({.dimensions = dimensions});
}

// Runs `tokenized_inputs` and appends their vectors to `result`.
void run_slice(const RequestContext& context, const Pipeline& pipeline,
               std::vector<TokenizedInput> tokenized_inputs, bool normalize,
               EmbeddingResult& result) {
  context.tokenizer_permit.release();
  run_inputs(pipeline, tokenized_inputs, [](double) {});

  for (const TokenizedInput& tokenized_input : tokenized_inputs) {
    result.values.push_back(add_text_index_to_error(
        result.values.size(), [&] { return tokenized_input.postprocess(normalize); }));
    result.token_count += tokenized_input.count_tokens();
    if (!tokenized_input.is_complete && is_truncating(pipeline.recipe().overflow))
      ++result.truncated_count;
  }
}

std::string receive_body(const RequestContext& context) {
  std::string text = context.request.read_body();
  context.tokenizer_permit.set_large(text.size() > limits::small_body_bytes);
  context.tokenizer_permit.acquire();
  replace_lone_surrogates(text);
  return text;
}

Json parse_body(std::string_view text) {
  try {
    Json body = Json::parse(text, "the body");
    if (!body.is_object()) body.reject("must be a JSON object");
    return body;
  } catch (const InputError& error) {
    throw HttpError(HttpStatus::bad_request, error.what());
  }
}

}  // namespace

Json read_body(const RequestContext& context) { return parse_body(receive_body(context)); }

std::string read_body_text(const RequestContext& context) {
  std::string text = receive_body(context);
  parse_body(text);
  return text;
}

std::optional<std::string> read_string_option(const Json& body, std::string_view key) {
  const auto field = body.find(key);
  if (!field) return std::nullopt;
  auto value = field->as<std::string>();
  if (value.size() > limits::max_option_bytes) {
    throw_http_error(HttpStatus::content_too_large, "\"{}\" has more than {} bytes", key,
                     limits::max_option_bytes);
  }
  return value;
}

void check_input_count(std::size_t input_count) {
  if (input_count <= limits::max_inputs) return;
  throw_http_error(HttpStatus::content_too_large,
                   "the request has {} inputs; send at most {} at a time", input_count,
                   limits::max_inputs);
}

std::vector<std::string> read_texts(const Json& body, std::string_view key) {
  const auto field = body.find(key);
  if (!field) return {};
  return field->is_list() ? field->as_list<std::string>() : std::vector{field->as<std::string>()};
}

void require_texts(const std::vector<std::string>& texts) {
  if (texts.empty()) throw_http_error(HttpStatus::bad_request, "the input is missing or empty");
  check_input_count(texts.size());
  for (std::size_t index = 0; index < texts.size(); ++index) {
    if (texts[index].empty()) throw_http_error(HttpStatus::bad_request, "input {} is empty", index);
  }
}

void check_text_lengths(const std::vector<std::string>& texts) {
  for (std::size_t index = 0; index < texts.size(); ++index) {
    if (texts[index].size() <= limits::max_text_bytes) continue;
    throw_http_error(HttpStatus::content_too_large, "input {} has more than {} bytes; split it",
                     index, limits::max_text_bytes);
  }
}

void apply_recipe_fields(const Json& body, ServedModel& served_model,
                         bool zero_dimensions_is_default) {
  const RecipeOptions overrides{
      .method = read_string_option(body, "method"),
      .layers = read_layers(body, served_model.pipeline.config().layer_count()),
      .overflow = read_overflow(body, served_model.pipeline.recipe().overflow)};
  if (overrides.method || overrides.layers || overrides.overflow) {
    served_model.pipeline = served_model.pipeline.with_overrides(overrides);
  }
  if (auto instruction = read_string_option(body, "instruction")) {
    check_instruction_length(served_model.pipeline, *instruction);
    served_model.instruction = *std::move(instruction);
  }
  apply_prompt_name(body, served_model);
  if (const auto dimensions = body.find("dimensions")) {
    const int dimension_count = dimensions->as<int>();
    if (dimension_count != 0 || !zero_dimensions_is_default)
      apply_dimensions(served_model, dimension_count);
  }
}

EmbeddingResult embed(const RequestContext& context, const ServedModel& served_model,
                      const std::vector<std::string>& texts, const EmbedOptions& options) try {
  check_text_lengths(texts);
  const Pipeline& pipeline = served_model.pipeline;
  const std::size_t width = get_full_width(pipeline.recipe(), pipeline.config());
  context.request.reserve_memory(texts.size() * width * options.bytes_per_value);
  const std::size_t max_slice_tokens = context.queue.get_token_limit() / 4;

  const ScopedScheduler scheduler = schedule_in_queue(context);
  EmbeddingResult result;
  std::vector<TokenizedInput> tokenized_inputs;
  std::size_t slice_tokens = 0;
  for (const std::string& text : texts) {
    TokenizedInput tokenized_input = add_text_index_to_error(
        result.values.size() + tokenized_inputs.size(),
        [&] { return pipeline.tokenize_input(text, served_model.instruction, served_model.role); });
    if (options.allow_slicing && slice_tokens > 0 &&
        slice_tokens + tokenized_input.count_tokens() > max_slice_tokens) {
      run_slice(context, pipeline, std::exchange(tokenized_inputs, {}), options.normalize, result);
      context.tokenizer_permit.acquire();
      slice_tokens = 0;
    }
    slice_tokens += tokenized_input.count_tokens();
    tokenized_inputs.push_back(std::move(tokenized_input));
    // Rejects early, before tokenizing the remaining texts.
    if (result.values.empty()) context.queue.check_capacity(slice_tokens);
  }
  run_slice(context, pipeline, std::move(tokenized_inputs), options.normalize, result);
  context.metrics.record_texts(served_model.name, texts.size(), result.token_count,
                               result.truncated_count);
  return result;
} catch (const TextError& error) {
  fail("input {}: {}", error.index(), error.what());
}

ScopedScheduler schedule_in_queue(const RequestContext& context) {
  return ScopedScheduler([&context, is_admitted = false](const Pipeline& pipeline,
                                                         std::vector<Sequence*> sequences) mutable {
    const bool holds_permit = context.tokenizer_permit.is_held();
    context.tokenizer_permit.release();
    context.queue.run({pipeline.engine(), pipeline.make_batch_builder(), std::move(sequences),
                       context.request.is_client_disconnected, std::exchange(is_admitted, true)});
    if (holds_permit) context.tokenizer_permit.acquire();
  });
}

HttpResponse make_response(const ServedModel& served_model, std::string body) {
  return {.body = std::move(body),
          .headers = {{"X-Forevec-Fingerprint", served_model.pipeline.compute_fingerprint()}}};
}

HttpResponse make_response(const ServedModel& served_model, const EmbeddingResult& result,
                           std::string body) {
  HttpResponse http_response = make_response(served_model, std::move(body));
  http_response.headers.emplace_back("X-Forevec-Truncated-Inputs",
                                     std::to_string(result.truncated_count));
  return http_response;
}

}  // namespace forevec::serve
