#pragma once

#include <fmt/format.h>

#include <string>

#include "forevec/error.h"

namespace forevec {

std::string format_message(fmt::string_view message, fmt::format_args arguments);

// Throws `Exception` with a formatted message, which should state the cause and, if possible, the
// fix.
template <class Exception = InputError, class... Arguments>
[[noreturn]] void fail(fmt::format_string<const Arguments&...> message,
                       const Arguments&... arguments) {
  throw Exception(format_message(message.get(), fmt::make_format_args(arguments...)));
}

// Throws "<action>: <errno description>", as an InputError if errno indicates an invalid path,
// otherwise as an Error.
[[noreturn]] void fail_with_errno(const std::string& action);

}  // namespace forevec
