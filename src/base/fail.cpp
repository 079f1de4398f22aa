#include "base/fail.h"

#include <fmt/format.h>

#include <cerrno>
#include <system_error>

namespace forevec {

std::string format_message(fmt::string_view message, fmt::format_args arguments) {
  return fmt::vformat(message, arguments);
}

void fail_with_errno(const std::string& action) {
  const int code = errno;
  const std::string message = action + ": " + std::generic_category().message(code);
  switch (code) {
    case EACCES:
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case ENOENT:
    case ENOTDIR:
    case EPERM:
    case EROFS:
      throw InputError(message);
    default:
      throw Error(message);
  }
}

}  // namespace forevec
