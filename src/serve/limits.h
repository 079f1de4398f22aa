#pragma once

#include <chrono>
#include <cstddef>

// All of these limits are documented in docs/server.md.
namespace forevec::serve::limits {

// LangChain sends at most 1,000 inputs and 300,000 token ids per call: about 2 MB.
constexpr std::size_t max_body_bytes = std::size_t{8} << 20;
// Not applied on Ollama routes, whose clients do not batch.
constexpr std::size_t max_inputs = 2048;
// Bounds tokenization, which runs on the full text before the queue can reject it.
constexpr std::size_t max_text_bytes = std::size_t{1} << 20;
constexpr std::size_t max_ids_per_input = 131'072;
constexpr std::size_t max_option_bytes = 16'384;  // For `instruction`, `method` and similar.

// Requests up to this size are queries and take priority over bulk requests.
constexpr std::size_t max_query_tokens = 256;

constexpr std::size_t max_header_bytes = std::size_t{32} << 10;  // Includes the request line.
constexpr std::size_t max_connections = 16'384;
// More than the bulk requests that the default queue holds, so that they cannot starve queries.
constexpr std::size_t max_handler_threads = 4096;

// Requests that may parse and tokenize concurrently. At most half may exceed `small_body_bytes`.
// The tokenizer retains one scratch buffer for each concurrent caller, which grows to about 50
// times the longest text and is never freed.
constexpr std::ptrdiff_t max_concurrent_tokenizations = 4;
constexpr std::size_t small_body_bytes = std::size_t{64} << 10;

// Each search holds a connection to the index. Half of them may be batches.
constexpr std::ptrdiff_t max_concurrent_searches = 8;

constexpr std::size_t max_labels = 256;
constexpr std::size_t max_cached_classifiers = 16;

// Limit on the estimated memory of all active requests. The first `small_request_bytes` of each are
// charged to `max_small_request_memory` instead, so that large requests cannot starve small ones.
constexpr std::size_t max_memory_bytes = std::size_t{1} << 30;
constexpr std::size_t small_request_bytes = std::size_t{1} << 20;
constexpr std::size_t max_small_request_memory = std::size_t{512} << 20;

// Longer than the 5 s after which httpx drops a connection, so that the two never close at once.
constexpr std::chrono::seconds idle_timeout{15};
// At the connection limit, a connection idle for this long is closed to accept a new one.
constexpr std::chrono::seconds min_idle_time{1};
constexpr std::chrono::seconds transfer_timeout{10};
constexpr std::size_t min_bytes_per_second = 50'000;

}  // namespace forevec::serve::limits
