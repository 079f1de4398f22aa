#include "ffi/dates.h"

#include <forevec-bridge/src/dates.rs.h>

#include "ffi/call.h"

namespace forevec {

ParsedDate parse_date(std::string_view text) {
  const auto [day_first, month_first, duration] =
      call_rust<Error>("cannot parse a date", [&] { return ffi::parse_date(to_rust_bytes(text)); });
  return {day_first, month_first, duration};
}

}  // namespace forevec
