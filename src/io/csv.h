#pragma once

#include <string>
#include <string_view>

namespace forevec {

// Excel reads a CSV file as UTF-8 only if it starts with this byte order mark.
constexpr std::string_view csv_bom = "\xEF\xBB\xBF";

// Quotes `text` as a CSV field. Prefixes an apostrophe if a spreadsheet would evaluate it as a
// formula.
std::string quote_csv_field(std::string_view text);

// Removes the apostrophe that `quote_csv_field` puts before a formula.
std::string unescape_formula(std::string text);

}  // namespace forevec
