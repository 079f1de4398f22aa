#pragma once

#include <rust/cxx.h>

#include <cstdint>
#include <string_view>

#include "base/fail.h"

namespace forevec {

// Calls into Rust, and rethrows an error as "<context>: <Rust's message>".
template <class Exception = InputError, class Function>
auto call_rust(std::string_view context, const Function& function) {
  try {
    return function();
  } catch (const rust::Error& error) {
    fail<Exception>("{}: {}", context, error.what());
  }
}

inline rust::Slice<const std::uint8_t> to_rust_bytes(std::string_view text) {
  return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

}  // namespace forevec
