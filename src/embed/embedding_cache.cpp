#include "embed/embedding_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>
#include <unordered_map>

#include "base/cache.h"
#include "base/digest.h"
#include "embed/pipeline.h"
#include "math/statistics.h"
#include "recipe/enum_names.h"
#include "runtime/loaded_model.h"

namespace forevec {
namespace {

using Hashes = std::vector<std::uint64_t>;

// The segment size bounds the work lost to an interruption.
constexpr std::size_t max_segment_texts = 256;
constexpr std::size_t max_segment_bytes = std::size_t{32} << 10;

// In 64-bit words. Storing a segment rewrites one page of the index.
constexpr std::size_t max_page_length = 1024;
constexpr std::size_t max_index_length = std::size_t{1} << 21;

// Everything but the text that determines a vector and its answers.
std::string make_key_prefix(const Pipeline& pipeline, const Request& request,
                            std::string_view instruction) {
  const Recipe& recipe = pipeline.recipe();
  std::string default_prompt;  // The fingerprint does not cover it.
  for (const Template& prompt : recipe.default_prompt) default_prompt += prompt.pattern;
  return fmt::format(
      "embeddings {} {} {} {} {} {} {} {} {}", pipeline.compute_fingerprint(), recipe.max_tokens,
      get_enum_name(recipe.overflow), get_enum_name(pipeline.loaded_model().precision),
      pipeline.loaded_model().allows_f32_fallback, static_cast<int>(request.role),
      request.answer_count, compute_digest(instruction), compute_digest(default_prompt));
}

// The cached results under one instruction. A segment entry has the vectors of some texts, then
// their answers as JSON. The index is a linked list of pages, newest first. A page has, for each
// segment, its text count and text hashes, then optionally a link to the next page.
class SegmentStore {
 public:
  SegmentStore(Cache& cache, std::string key_prefix)
      : cache_(cache), key_prefix_(std::move(key_prefix)) {}

  // Copies the cached results of the texts in `text_indices` to `output`, and returns a mask of the
  // copied rows.
  [[nodiscard]] std::vector<bool> load(const std::unordered_map<std::uint64_t, int>& text_indices,
                                       EmbeddedTexts& output) const {
    std::vector<bool> is_cached(output.vectors.row_count);
    const auto is_needed = [&](std::uint64_t hash) {
      return text_indices.contains(hash) && !is_cached[text_indices.at(hash)];
    };
    const std::size_t vector_bytes = output.vectors.column_count * sizeof(float);
    for (const Hashes& hashes : read_index()) {
      if (std::ranges::none_of(hashes, is_needed)) continue;
      const auto segment = cache_.find(make_segment_key(hashes));
      if (!segment) continue;
      const auto json_bytes = segment->bytes.subspan(hashes.size() * vector_bytes);
      const auto answers = nlohmann::json::parse(
          std::string_view(reinterpret_cast<const char*>(json_bytes.data()), json_bytes.size()));
      for (const auto& [offset, hash] : std::views::enumerate(hashes)) {
        if (!is_needed(hash)) continue;
        const int index = text_indices.at(hash);
        is_cached[index] = true;
        std::memcpy(output.vectors.row(index).data(), &segment->bytes[offset * vector_bytes],
                    vector_bytes);
        for (const auto& answer : answers[offset]) {
          output.answers[index].push_back({answer[0].get<std::string>(), answer[1].get<float>()});
        }
      }
    }
    return is_cached;
  }

  // Adds the results of the texts at `indices`, whose hashes are `hashes`.
  void store(const Hashes& hashes, std::span<const int> indices,
             const EmbeddedTexts& results) const {
    std::vector<std::byte> bytes;
    nlohmann::json answers;
    for (const int index : indices) {
      bytes.append_range(std::as_bytes(results.vectors.row(index)));
      nlohmann::json& list = answers.emplace_back(nlohmann::json::array());
      for (const auto& [word, probability] : results.answers[index]) {
        list.push_back({word, probability});
      }
    }
    const std::string json_text = answers.dump();
    bytes.append_range(std::as_bytes(std::span(json_text)));
    cache_.store_amortized(make_segment_key(hashes), bytes);

    // An entry is written before the page that refers to it, so an interruption leaves a valid
    // index. A concurrent writer's segment may be dropped, which only causes a cache miss.
    Hashes older = read_page(key_prefix_);
    if (older.size() >= max_page_length) {
      const auto page_bytes = std::as_bytes(std::span(older));
      const std::uint64_t page_id = hash_text(compute_digest(page_bytes));
      cache_.store_amortized(make_page_key(page_id), page_bytes);
      // A link has the form of an empty segment and a segment of one hash, so a version without
      // pages can share the cache.
      older = {0, 1, page_id};
    }
    Hashes page{hashes.size()};
    page.append_range(hashes);
    page.append_range(older);
    cache_.store_amortized(key_prefix_, std::as_bytes(std::span(page)));
  }

 private:
  [[nodiscard]] std::string make_segment_key(const Hashes& hashes) const {
    return key_prefix_ + compute_digest(std::as_bytes(std::span(hashes)));
  }

  [[nodiscard]] std::string make_page_key(std::uint64_t page_id) const {
    return fmt::format("{} page {}", key_prefix_, page_id);
  }

  // Returns an empty page if the entry is missing.
  [[nodiscard]] Hashes read_page(const std::string& key) const {
    const auto entry = cache_.find(key);
    if (!entry) return {};
    return {std::from_range, std::span(reinterpret_cast<const std::uint64_t*>(entry->bytes.data()),
                                       entry->bytes.size() / sizeof(std::uint64_t))};
  }

  [[nodiscard]] std::vector<Hashes> read_index() const {
    std::vector<Hashes> segments;
    std::string key = key_prefix_;
    for (std::size_t index_length = 0; index_length <= max_index_length;) {
      const Hashes page = read_page(key);
      std::span rest(page);
      for (; !rest.empty() && rest[0] != 0; rest = rest.subspan(1 + rest[0])) {
        segments.emplace_back(std::from_range, rest.subspan(1, rest[0]));
      }
      if (rest.empty()) break;
      key = make_page_key(rest.back());
      index_length += page.size();
    }
    return segments;
  }

  Cache& cache_;
  std::string key_prefix_;
};

// Removes and returns the leading `indices` that form one segment.
std::span<const int> pop_segment(std::span<const int>& indices,
                                 std::span<const std::string> texts) {
  std::size_t count = 0;
  for (std::size_t byte_count = 0;
       count < std::min(indices.size(), max_segment_texts) && byte_count < max_segment_bytes;) {
    byte_count += texts[indices[count++]].size();
  }
  return std::exchange(indices, indices.subspan(count)).first(count);
}

}  // namespace

std::uint64_t hash_text(std::string_view text) {
  return std::stoull(compute_digest(text).substr(0, 16), nullptr, 16);
}

std::vector<EmbeddedTexts> embed_with_cache(const Embedder& embedder,
                                            std::span<const std::string> texts,
                                            const Request& request) {
  const std::vector<std::string> instructions = embedder.pipeline().validate_instructions(request);
  const Hashes hashes(std::from_range, std::views::transform(texts, hash_text));
  std::unordered_map<std::uint64_t, int> text_indices;
  for (const auto& [index, hash] : std::views::enumerate(hashes)) text_indices[hash] = index;

  Cache cache;
  std::vector<SegmentStore> stores;
  std::vector<EmbeddedTexts> results;
  std::vector<std::vector<bool>> is_cached;
  for (const std::string& instruction : instructions) {
    stores.emplace_back(cache, make_key_prefix(embedder.pipeline(), request, instruction));
    results.push_back({Matrix::zeros(texts.size(), embedder.dimensions())});
    results.back().answers.resize(texts.size());
    is_cached.push_back(stores.back().load(text_indices, results.back()));
  }

  // One pass over a text computes all of its uncached instructions.
  std::map<std::vector<int>, std::vector<int>> texts_by_missing_instructions;
  std::size_t done_count = 0;
  for (int index = 0; index < std::ssize(texts); ++index) {
    std::vector<int> missing;
    for (int instruction = 0; instruction < std::ssize(instructions); ++instruction) {
      if (!is_cached[instruction][index]) missing.push_back(instruction);
    }
    if (missing.empty()) {
      ++done_count;
    } else {
      texts_by_missing_instructions[missing].push_back(index);
    }
  }

  Request segment_request = request;
  segment_request.progress = [&](auto task, auto count, auto) {
    if (request.progress) request.progress(task, done_count + count, texts.size());
  };
  for (const auto& [missing, missing_texts] : texts_by_missing_instructions) {
    segment_request.instructions = gather_values(instructions, missing);
    for (std::span remaining(missing_texts); !remaining.empty();) {
      const std::span indices = pop_segment(remaining, texts);
      std::vector<std::string> segment_texts;
      for (const int index : indices) segment_texts.push_back(texts[index]);
      Embeddings embeddings;
      try {
        embeddings = embedder.embed(segment_texts, segment_request);
      } catch (const TextError& error) {
        throw TextError(indices[error.index()], error.what());
      }
      for (const auto& [column, instruction] : std::views::enumerate(missing)) {
        EmbeddedTexts& result = results[instruction];
        for (const auto& [row, index] : std::views::enumerate(indices)) {
          std::ranges::copy(embeddings.vector(row, column), result.vectors.row(index).begin());
          if (embeddings.answers.empty()) continue;
          result.answers[index] = std::move(embeddings.answers[(row * missing.size()) + column]);
        }
        stores[instruction].store(gather_values(hashes, indices), indices, result);
      }
      done_count += indices.size();
    }
  }
  return results;
}

}  // namespace forevec
