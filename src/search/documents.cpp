#include "search/documents.h"

#include <xxhash.h>

#include <algorithm>
#include <optional>
#include <ranges>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>

#include "base/digest.h"
#include "recipe/enum_names.h"
#include "search/names.h"

namespace forevec::search {
namespace {

using Boundary = Document::Boundary;
using Heading = Document::Heading;

constexpr std::size_t max_title_bytes = 200;
constexpr std::size_t max_bytes_per_token = 32;  // A longer text is split without being tokenized.
constexpr std::size_t hashed_byte_count = 32;
constexpr double max_unsplit_block_ratio = 1.4;

std::string join_titles(std::span<const Heading* const> path) {
  std::string titles;
  for (const Heading* heading : path) {
    const std::string_view title = heading->title;
    if (title.empty()) continue;
    if (!titles.empty()) titles += " > ";
    titles += title.substr(0, find_character_start(title, max_title_bytes));
  }
  return titles;
}

class DocumentSplitter {
 public:
  DocumentSplitter(const Document& document, const Tokenizer& tokenizer, int max_tokens)
      : document_(document), tokenizer_(tokenizer), max_tokens_(max_tokens) {}

  std::vector<Passage> split() {
    const std::vector<Heading>& headings = document_.headings;
    const auto get_begin = [&](std::size_t index) {
      return index < headings.size() ? headings[index].begin : document_.text.size();
    };
    split_section({0, 0}, get_begin(0));
    std::vector<const Heading*> path;
    for (std::size_t next = 1; const Heading& heading : headings) {
      while (!path.empty() && path.back()->level >= heading.level) path.pop_back();
      path.push_back(&heading);
      heading_path_ = join_titles(path);
      // A heading without a body is in the paths of its subsections, if it has any.
      const bool has_subsection = next < headings.size() && headings[next].level > heading.level;
      const std::size_t end = get_begin(next++);
      if (!has_subsection || heading.title.size() > max_title_bytes ||
          trim_range(document_.text, {heading.end, end})) {
        split_section({heading.begin, heading.end}, end);
      }
    }
    return std::move(passages_);
  }

 private:
  [[nodiscard]] std::string_view get_text(ByteRange range) const {
    return std::string_view(document_.text).substr(range.begin, range.end - range.begin);
  }

  // `range` must not be blank.
  void add_passage(ByteRange range) {
    const auto get_line = [&](std::size_t offset) {
      const auto& starts = document_.line_starts;
      return std::prev(std::ranges::upper_bound(starts, offset, {}, &Document::LineStart::offset))
          ->line;
    };
    passages_.emplace_back(range, heading_path_, get_line(range.begin), get_line(range.end - 1));
  }

  // The heading joins the first passage of the body, so that no passage is a heading alone.
  void split_section(ByteRange heading, std::size_t end) {
    std::optional<ByteRange> title = trim_range(document_.text, heading);
    if (title && get_text(*title).size() > 2 * max_title_bytes) title.reset();
    const std::size_t overhead = tokenizer_.encode(heading_path_).size() +
                                 (title ? tokenizer_.encode(get_text(*title)).size() : 0);
    token_budget_ = max_tokens_ - std::min(overhead, max_tokens_ / 2);
    pending_title_ = title;
    split_range({title ? heading.end : heading.begin, end});
    if (pending_title_) add_passage(*pending_title_);
  }

  void split_range(ByteRange untrimmed) {
    const std::optional<ByteRange> range = trim_range(document_.text, untrimmed);
    if (!range) return;
    const std::optional<std::size_t> split_offset = choose_split_offset(*range);
    if (split_offset) {
      split_range({range->begin, *split_offset});
      split_range({*split_offset, range->end});
    } else {
      add_passage({std::exchange(pending_title_, {}).value_or(*range).begin, range->end});
    }
  }

  // Returns nullopt if `range` is one passage.
  [[nodiscard]] std::optional<std::size_t> choose_split_offset(ByteRange range) const {
    const std::string_view text = get_text(range);
    if (text.size() <= token_budget_) return std::nullopt;  // No token is shorter than a byte.
    const std::size_t token_count = text.size() > token_budget_ * max_bytes_per_token
                                        ? text.size()
                                        : tokenizer_.encode(text).size();
    if (token_count <= token_budget_) return std::nullopt;

    const auto& all_boundaries = document_.boundaries;
    const std::span boundaries(
        std::ranges::upper_bound(all_boundaries, range.begin, {}, &Boundary::offset),
        std::ranges::lower_bound(all_boundaries, range.end, {}, &Boundary::offset));
    if (boundaries.empty()) return choose_split_in_paragraph(range);
    const int depth = std::ranges::min(boundaries, {}, &Boundary::depth).depth;
    const auto extra_token_count =
        static_cast<std::size_t>(max_tokens_ * (max_unsplit_block_ratio - 1));
    if (depth == Boundary::line_depth && token_count <= token_budget_ + extra_token_count) {
      return std::nullopt;
    }
    std::vector<std::size_t> offsets;
    for (const Boundary& boundary : boundaries) {
      if (boundary.depth == depth) offsets.push_back(boundary.offset);
    }
    return choose_offset_by_hash(range, offsets);
  }

  [[nodiscard]] std::optional<std::size_t> choose_split_in_paragraph(ByteRange range) const {
    const std::size_t quarter = (range.end - range.begin) / 4;
    for (const auto& delimiters : get_delimiter_groups()) {
      std::vector<std::size_t> offsets;
      for (std::size_t offset = range.begin + quarter; offset < range.end - quarter; ++offset) {
        const std::string_view prefix = get_text({range.begin, offset});
        const auto is_suffix = [&](std::string_view delimiter) {
          return prefix.ends_with(delimiter);
        };
        if (std::ranges::any_of(delimiters, is_suffix)) offsets.push_back(offset);
      }
      if (!offsets.empty()) return choose_offset_by_hash(range, offsets);
    }
    const std::size_t middle = find_character_start(document_.text, range.begin + 2 * quarter);
    return middle > range.begin ? std::optional(middle) : std::nullopt;
  }

  // In the middle half of `range`, the offset whose following bytes have the smallest hash, since
  // an edit elsewhere does not change that choice. If none is there, the nearest to the middle.
  [[nodiscard]] std::size_t choose_offset_by_hash(ByteRange range,
                                                  std::span<const std::size_t> offsets) const {
    const std::size_t middle = (range.begin + range.end) / 2;
    return std::ranges::min(offsets, {}, [&](std::size_t offset) {
      const std::size_t distance = std::max(offset, middle) - std::min(offset, middle);
      const bool is_outside = distance > (range.end - range.begin) / 4;
      const std::string_view next =
          get_text({offset, std::min(range.end, offset + hashed_byte_count)});
      return std::tuple(is_outside, is_outside ? 0 : XXH3_64bits(next.data(), next.size()),
                        distance);
    });
  }

  const Document& document_;
  const Tokenizer& tokenizer_;
  std::size_t max_tokens_;
  std::vector<Passage> passages_;
  // Of the current section.
  std::string heading_path_;
  std::optional<ByteRange> pending_title_;
  std::size_t token_budget_ = 0;
};

}  // namespace

Document parse_document(const IndexRow& row) {
  if (row.format == DocumentFormat::markdown) return parse_markdown(row.text);
  return row.format == DocumentFormat::html ? parse_html(row.text) : parse_plain_text(row.text);
}

std::string compute_markup_digest(const IndexRow& row) {
  return row.format ? compute_digest(get_enum_name(*row.format) + compute_digest(row.text)) : "";
}

std::vector<Passage> split_document(const Document& document, const Tokenizer& tokenizer,
                                    int max_tokens) {
  return DocumentSplitter(document, tokenizer, max_tokens).split();
}

}  // namespace forevec::search
