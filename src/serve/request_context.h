#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "runtime/scheduler.h"
#include "serve/classify.h"
#include "serve/concurrency_quota.h"
#include "serve/http.h"
#include "serve/metrics.h"
#include "serve/model_registry.h"
#include "serve/queue.h"

// Request parsing and embedding shared by the OpenAI, TEI and Ollama APIs.
namespace forevec::serve {

// An HTTP request and the server components needed to handle it.
struct RequestContext {
  const HttpRequest& request;
  const ModelRegistry& registry;
  Queue& queue;
  Metrics& metrics;
  ClassifierCache& classifiers;
  ConcurrencyQuota::Permit& tokenizer_permit;
};

// Parses the JSON body. Also acquires `context.tokenizer_permit`.
Json read_body(const RequestContext& context);

// Like `read_body`, but returns the validated JSON text.
std::string read_body_text(const RequestContext& context);

// Reads a string field of at most `limits::max_option_bytes`.
std::optional<std::string> read_string_option(const Json& body, std::string_view key);

// Throws if `input_count` exceeds `limits::max_inputs`.
void check_input_count(std::size_t input_count);

// Reads a string or a list of strings. A missing field gives an empty list.
std::vector<std::string> read_texts(const Json& body, std::string_view key);

// Throws if `texts` is empty, has too many entries, or contains an empty string.
void require_texts(const std::vector<std::string>& texts);

// Throws if a text exceeds `limits::max_text_bytes`. `embed` calls this.
void check_text_lengths(const std::vector<std::string>& texts);

// Applies the fields common to all embedding routes, except `model`, to `served_model`.
void apply_recipe_fields(const Json& body, ServedModel& served_model,
                         bool zero_dimensions_is_default = false);

struct EmbedOptions {
  bool normalize = true;
  // Enqueue the texts in slices, so that their total size is unbounded.
  bool allow_slicing = false;
  // Estimated memory per output value: pooled, postprocessed, formatted as text and copied once.
  std::size_t bytes_per_value = 40;
};

struct EmbeddingResult {
  std::vector<std::vector<float>> values;  // All zeros for an empty text.
  std::size_t token_count = 0;
  std::size_t truncated_count = 0;
};

// Releases `context.tokenizer_permit` and blocks until the queue has run the texts.
EmbeddingResult embed(const RequestContext& context, const ServedModel& served_model,
                      const std::vector<std::string>& texts, const EmbedOptions& options = {});

// While the result exists, library calls on this thread run their model work in the queue, as
// slices of this request. A held `context.tokenizer_permit` is released during each wait.
[[nodiscard]] ScopedScheduler schedule_in_queue(const RequestContext& context);

// Builds a response with the X-Forevec-Fingerprint header.
HttpResponse make_response(const ServedModel& served_model, std::string body);

// Also adds the X-Forevec-Truncated-Inputs header.
HttpResponse make_response(const ServedModel& served_model, const EmbeddingResult& result,
                           std::string body);

}  // namespace forevec::serve
