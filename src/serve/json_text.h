#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/json.h"

// Responses are formatted directly as text. A JSON tree would store floats as doubles and print
// twice as many digits.
namespace forevec::serve {

// Replaces each escape of an unpaired UTF-16 surrogate in `json` with that of U+FFFD. JavaScript
// writes one when it slices a string inside an emoji.
void replace_lone_surrogates(std::string& json);

// Uses the shortest representation that round-trips each float.
std::string format_json_floats(std::span<const float> numbers);

// `format_item` returns the JSON of one item.
template <class Items, class Formatter>
std::string format_json_list(const Items& items, const Formatter& format_item) {
  std::string json = "[";
  for (const auto& item : items) {
    if (json.size() > 1) json += ',';
    json += format_item(item);
  }
  return std::move(json) + ']';
}

}  // namespace forevec::serve
