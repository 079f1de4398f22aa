#include "search/words.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "ffi/words.h"

namespace forevec::search {
namespace {

enum class CharacterClass : std::uint8_t { spaced, unspaced, ideograph };

struct CodePointRange {
  char32_t first;
  char32_t last;
  CharacterClass character_class;
};

constexpr auto ranges = std::to_array<CodePointRange>({
    {0x0E01, 0x0EFF, CharacterClass::unspaced},     // Thai and Lao
    {0x1000, 0x109F, CharacterClass::unspaced},     // Myanmar
    {0x1780, 0x17D3, CharacterClass::unspaced},     // Khmer
    {0x3005, 0x3007, CharacterClass::ideograph},    // The repetition mark and zero
    {0x3041, 0x30FA, CharacterClass::unspaced},     // Kana
    {0x30FC, 0x30FF, CharacterClass::unspaced},     // Kana marks
    {0x3400, 0x9FFF, CharacterClass::ideograph},    // Han
    {0xAC00, 0xD7A3, CharacterClass::unspaced},     // Hangul, where particles join their words
    {0xF900, 0xFAFF, CharacterClass::ideograph},    // CJK compatibility ideographs
    {0x20000, 0x3FFFF, CharacterClass::ideograph},  // Rare Han
});

struct Character {
  std::string_view bytes;
  char32_t code_point;
};

Character decode_first_character(std::string_view text) {
  const auto lead_byte = static_cast<unsigned char>(text[0]);
  const int leading_one_count = std::countl_one(lead_byte);
  Character character{text.substr(0, std::max(1, leading_one_count)),
                      lead_byte & (0x7FU >> leading_one_count)};
  for (const char byte : character.bytes.substr(1)) {
    character.code_point = character.code_point << 6 | (byte & 0x3F);
  }
  return character;
}

CharacterClass classify_code_point(char32_t code_point) {
  const auto* range = std::ranges::lower_bound(ranges, code_point, {}, &CodePointRange::last);
  return range != ranges.end() && range->first <= code_point ? range->character_class
                                                             : CharacterClass::spaced;
}

bool is_ascii_letter(char byte) { return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z'; }

// Replaces "++" and "#" after a word of one letter by private-use characters, which the tokenizer
// counts as letters. After longer words they are operators and URL fragments.
std::string protect_language_names(std::string_view text) {
  std::string output;
  for (std::size_t offset = 0; offset < text.size(); ++offset) {
    output += text[offset];
    const std::string_view rest = text.substr(offset + 1);
    const std::size_t suffix_size = rest.starts_with("++") ? 2 : rest.starts_with('#') ? 1 : 0;
    if (suffix_size == 0 || !is_ascii_letter(text[offset])) continue;
    const char previous_character = offset > 0 ? text[offset - 1] : ' ';
    if (is_ascii_letter(previous_character) ||
        (previous_character >= '0' && previous_character <= '9'))
      continue;
    if (rest.size() > suffix_size && is_ascii_letter(rest[suffix_size])) continue;
    output += suffix_size == 2 ? "\uE000 " : "\uE001 ";
    offset += suffix_size;
  }
  return output;
}

std::string pair_unspaced_characters(std::string_view text) {
  std::string words;
  std::string_view previous_character;  // Set only for a script without spaces.
  bool is_previous_emitted = true;
  const auto emit_token = [&](std::string_view first, std::string_view second = "") {
    words.append(" ").append(first).append(second).append(" ");
  };
  while (!text.empty()) {
    const auto [bytes, code_point] = decode_first_character(text);
    text.remove_prefix(bytes.size());
    const CharacterClass character_class = classify_code_point(code_point);
    if (character_class == CharacterClass::unspaced ||
        character_class == CharacterClass::ideograph) {
      if (!previous_character.empty()) emit_token(previous_character, bytes);
      if (character_class == CharacterClass::ideograph) emit_token(bytes);
      is_previous_emitted =
          !previous_character.empty() || character_class == CharacterClass::ideograph;
      previous_character = bytes;
    } else {
      if (!is_previous_emitted) emit_token(previous_character);
      previous_character = {};
      is_previous_emitted = true;
      words += bytes;
    }
  }
  if (!is_previous_emitted) emit_token(previous_character);
  return words;
}

}  // namespace

std::string segment_words(std::string_view text) {
  const bool is_ascii = std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; });
  return is_ascii ? protect_language_names(text)
                  : pair_unspaced_characters(protect_language_names(fold_letter_forms(text)));
}

}  // namespace forevec::search
