#include "search/passages.h"

#include <algorithm>

namespace forevec::search {
namespace {

constexpr std::string_view whitespace = " \t\n\r";

// Returns the offset after a delimiter that is nearest to `target_offset`, within `max_distance`.
std::optional<std::size_t> find_nearest_boundary(std::string_view text, std::size_t target_offset,
                                                 std::size_t max_distance,
                                                 std::span<const std::string_view> delimiters) {
  for (std::size_t distance = 0; distance <= max_distance; ++distance) {
    for (const std::size_t offset : {target_offset - distance, target_offset + distance}) {
      const auto ends_at_offset = [&](auto delimiter) {
        return text.substr(0, offset).ends_with(delimiter);
      };
      if (std::ranges::any_of(delimiters, ends_at_offset)) return offset;
    }
  }
  return std::nullopt;
}

std::size_t find_split_offset(std::string_view text, std::size_t target_offset,
                              std::size_t max_distance) {
  for (const auto& delimiters : get_delimiter_groups()) {
    if (const auto offset = find_nearest_boundary(text, target_offset, max_distance, delimiters))
      return *offset;
  }
  return find_character_start(text, target_offset);
}

}  // namespace

std::span<const std::vector<std::string_view>> get_delimiter_groups() {
  static const std::vector<std::vector<std::string_view>> delimiters{
      {"\n\n"}, {". ", "? ", "! ", ".\n", "。", "？", "！", "।"}, {"\n"}, {" ", "，", "、"}};
  return delimiters;
}

std::size_t find_character_start(std::string_view text, std::size_t offset) {
  if (offset >= text.size()) return text.size();
  while (offset > 0 && (text[offset] & 0xC0) == 0x80) --offset;
  return offset;
}

std::optional<ByteRange> trim_range(std::string_view text, ByteRange range) {
  const std::string_view part_text = text.substr(range.begin, range.end - range.begin);
  const std::size_t first_offset = part_text.find_first_not_of(whitespace);
  if (first_offset == std::string_view::npos) return std::nullopt;
  return ByteRange{range.begin + first_offset,
                   range.begin + part_text.find_last_not_of(whitespace) + 1};
}

std::vector<ByteRange> split_evenly(std::string_view text, std::size_t part_count) {
  std::vector<ByteRange> parts;
  const std::size_t max_distance = text.size() / part_count / 5;
  for (std::size_t part_number = 1, begin = 0; part_number <= part_count; ++part_number) {
    const std::size_t end =
        part_number == part_count
            ? text.size()
            : std::max(begin, find_split_offset(text, text.size() * part_number / part_count,
                                                max_distance));
    if (const auto range = trim_range(text, {begin, end})) parts.push_back(*range);
    begin = end;
  }
  return parts;
}

std::vector<Passage> split_passages(std::string_view text, const Tokenizer& tokenizer,
                                    int passage_tokens) {
  const std::size_t max_tokens = passage_tokens;
  // No token is shorter than a byte.
  const std::size_t token_count = text.size() <= max_tokens ? 0 : tokenizer.encode(text).size();
  std::vector<Passage> passages;
  for (const ByteRange range :
       split_evenly(text, std::max(1UZ, (token_count + max_tokens - 1) / max_tokens))) {
    passages.push_back({range});
  }
  return passages;
}

}  // namespace forevec::search
