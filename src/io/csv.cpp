#include "io/csv.h"

namespace forevec {
namespace {

bool is_formula(std::string_view text) {
  constexpr auto npos = std::string_view::npos;
  const std::size_t start = text.find_first_not_of(" \t\r\n");
  if (start == npos || text.find_first_of("=+-@", start) != start) return false;
  const bool is_signed_number = (text[0] == '-' || text[0] == '+') && text.size() > 1 &&
                                text.find_first_not_of("0123456789.", 1) == npos;
  return !is_signed_number;
}

}  // namespace

std::string quote_csv_field(std::string_view text) {
  std::string field = is_formula(text) ? "\"'" : "\"";
  for (const char character : text) field.append(character == '"' ? 2 : 1, character);
  return field + '"';
}

std::string unescape_formula(std::string text) {
  if (text.starts_with('\'') && is_formula(std::string_view(text).substr(1))) text.erase(0, 1);
  return text;
}

}  // namespace forevec
