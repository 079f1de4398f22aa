#include "ffi/utf8.h"

#include <forevec-bridge/src/tokenizer.rs.h>

#include <string>

#include "ffi/call.h"

namespace forevec {

void require_utf8(std::string_view text, std::string_view description) {
  call_rust(std::string(description) + " is not valid UTF-8",
            [&] { ffi::check_utf8(to_rust_bytes(text)); });
}

}  // namespace forevec
