#pragma once

#include <array>
#include <utility>

#include "forevec/index.h"

namespace forevec {

// See recipe/enum_names.h.
constexpr auto get_enum_entries(SearchMode) {
  using enum SearchMode;
  return std::array{std::pair(hybrid, "hybrid"), std::pair(dense, "dense"),
                    std::pair(keyword, "keyword")};
}
constexpr auto get_enum_entries(DocumentFormat) {
  using enum DocumentFormat;
  return std::array{std::pair(text, "text"), std::pair(markdown, "markdown"),
                    std::pair(html, "html")};
}

}  // namespace forevec
