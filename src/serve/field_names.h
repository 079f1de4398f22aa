#pragma once

#include <initializer_list>
#include <string_view>

#include "base/json.h"

namespace forevec::serve {

// Unknown fields, such as `user`, are ignored. This throws only for a probable misspelling of a
// common field or of one of `route_fields`, and for a recipe option that is available only on the
// command line.
void check_field_names(const Json& object, std::initializer_list<std::string_view> route_fields);

}  // namespace forevec::serve
