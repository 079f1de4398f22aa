#include "ffi/words.h"

#include <forevec-bridge/src/words.rs.h>

#include "ffi/call.h"

namespace forevec {

std::vector<std::string> split_lowercase_words(std::string_view text) {
  const auto words = call_rust("cannot split a text into words", [&] {
    return ffi::split_lowercase_words(rust::Str(text.data(), text.size()));
  });
  return {words.begin(), words.end()};
}

std::string fold_letter_forms(std::string_view text) {
  return std::string(call_rust("cannot fold a text's letter forms", [&] {
    return ffi::fold_letter_forms(rust::Str(text.data(), text.size()));
  }));
}

}  // namespace forevec
