#include "serve/classify.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/digest.h"
#include "classify/plan.h"
#include "serve/http_error.h"
#include "serve/json_text.h"
#include "serve/limits.h"
#include "serve/request_context.h"

namespace forevec::serve {
namespace {

void check_count(const Json& list, std::string_view key, std::size_t max_count) {
  if (list.size() <= max_count) return;
  throw_http_error(HttpStatus::content_too_large, "\"{}\" has {} items; the limit is {}", key,
                   list.size(), max_count);
}

// A label is a name, or an object with `name` and `description`.
std::vector<Label> read_labels(const Json& body) {
  std::vector<Label> labels;
  const auto list = body.find("labels");
  if (!list) return labels;
  check_count(*list, "labels", limits::max_labels);
  for (const Json& item : list->items()) {
    if (!item.is_object()) {
      labels.push_back({item.as<std::string>()});
      continue;
    }
    item.require_known_keys({"name", "description"});
    labels.push_back({item.get<std::string>("name"), item.get<std::string>("description", "")});
  }
  return labels;
}

std::vector<LabeledText> read_examples(const Json& body) {
  std::vector<LabeledText> examples;
  const auto list = body.find("examples");
  if (!list) return examples;
  check_count(*list, "examples", limits::max_inputs);
  for (const Json& item : list->items()) {
    examples.push_back({item.get<std::string>("text"), item.get<std::string>("label")});
  }
  return examples;
}

void check_label_sizes(const ClassifierOptions& options) {
  const auto check_size = [](const std::string& value) {
    if (value.size() <= limits::max_option_bytes) return;
    throw_http_error(HttpStatus::content_too_large, "a label has more than {} bytes",
                     limits::max_option_bytes);
  };
  std::set<std::string_view> names;
  for (const auto& [name, description] : options.labels) {
    check_size(name + description);
    names.insert(name);
  }
  for (const LabeledText& example : options.examples) {
    check_size(example.label);
    names.insert(example.label);
  }
  if (names.size() > limits::max_labels) {
    throw_http_error(HttpStatus::content_too_large, "the request has {} labels; the limit is {}",
                     names.size(), limits::max_labels);
  }
}

// Covers every input of the classifier. The fingerprint omits `max_tokens`.
std::string make_cache_key(const Pipeline& pipeline, const ClassifierOptions& options) {
  std::string key = fmt::format(
      "{} {} {} {} {:?}", pipeline.compute_fingerprint(), pipeline.recipe().max_tokens,
      std::to_underlying(pipeline.recipe().overflow), options.min_confidence, options.instruction);
  for (const auto& [name, description] : options.labels) {
    key += fmt::format(" label {:?} {:?}", name, description);
  }
  for (const auto& [text, label] : options.examples) {
    key += fmt::format(" example {:?} {:?}", text, label);
  }
  return compute_digest(key);
}

// The result's `tokens` is empty.
Embeddings embed_for_classifier(const RequestContext& context, ServedModel served_model,
                                const ClassifierPlan& plan, const std::vector<std::string>& texts) {
  const Request& request = plan.request;
  served_model.pipeline = plan.embedder.pipeline();
  const std::vector<std::string> instructions =
      served_model.pipeline.validate_instructions(request);
  Embeddings embeddings{texts.size(), instructions.size(),
                        static_cast<std::size_t>(served_model.pipeline.dimensions())};
  std::vector<EmbeddingResult> vectors_by_instruction;
  served_model.role = request.role;
  for (const std::string& instruction : instructions) {
    served_model.instruction = instruction;
    // The values are never formatted as text.
    vectors_by_instruction.push_back(embed(context, served_model, texts, {.bytes_per_value = 20}));
    context.tokenizer_permit.acquire();
  }
  for (std::size_t index = 0; index < texts.size(); ++index) {
    for (const EmbeddingResult& result : vectors_by_instruction) {
      embeddings.values.append_range(result.values[index]);
    }
  }
  return embeddings;
}

Classifier load_classifier(const RequestContext& context, const ServedModel& served_model,
                           const ClassifierPlan& plan, std::string cache_key) {
  if (auto cached_classifier = context.classifiers.find(cache_key))
    return *std::move(cached_classifier);
  try {
    Classifier classifier(plan,
                          embed_for_classifier(context, served_model, plan, plan.reference_texts));
    context.classifiers.insert(std::move(cache_key), classifier);
    return classifier;
  } catch (const InputError& error) {
    fail("cannot embed the labels and examples: {}", error.what());
  }
}

std::string serialize_label(const std::optional<std::string>& label) {
  return label ? format_json_string(*label) : "null";
}

}  // namespace

std::optional<Classifier> ClassifierCache::find(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto entry = std::ranges::find(entries_, key, &decltype(entries_)::value_type::first);
  if (entry == entries_.end()) return std::nullopt;
  entries_.splice(entries_.begin(), entries_, entry);
  return entry->second;
}

void ClassifierCache::insert(std::string key, Classifier classifier) {
  const std::scoped_lock lock(mutex_);
  entries_.emplace_front(std::move(key), std::move(classifier));
  if (entries_.size() > limits::max_cached_classifiers) entries_.pop_back();
}

HttpResponse handle_classify(const RequestContext& context) {
  const Json body = read_body(context);
  body.require_known_keys({"inputs", "labels", "examples", "min_confidence", "model", "instruction",
                           "method", "layers", "dimensions", "truncate", "truncation_direction"});
  ServedModel served_model =
      context.registry.resolve_name(read_string_option(body, "model").value_or(""));
  apply_recipe_fields(body, served_model);
  const std::vector<std::string> texts = read_texts(body, "inputs");
  if (texts.empty()) throw_http_error(HttpStatus::bad_request, "\"inputs\" is missing or empty");
  check_input_count(texts.size());
  check_text_lengths(texts);
  const ClassifierOptions options{.instruction = served_model.instruction,
                                  .labels = read_labels(body),
                                  .examples = read_examples(body),
                                  .min_confidence = body.get("min_confidence", 0.0)};
  check_label_sizes(options);

  const ClassifierPlan plan = make_classifier_plan(served_model.pipeline, options);
  const Classifier classifier =
      load_classifier(context, served_model, plan, make_cache_key(served_model.pipeline, options));
  const std::vector<Classification> results =
      classifier.classify(embed_for_classifier(context, served_model, plan, texts));
  return make_response(served_model, format_json_list(results, [&](const Classification& result) {
                         std::string item =
                             fmt::format(R"({{"label":{},"confidence":{},"second_label":{}}})",
                                         serialize_label(result.label), result.confidence,
                                         serialize_label(result.second_label));
                         context.request.reserve_memory(2 * item.size());
                         return item;
                       }));
}

}  // namespace forevec::serve
