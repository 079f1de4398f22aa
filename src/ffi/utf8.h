#pragma once

#include <string_view>

namespace forevec {

// Throws "<description> is not valid UTF-8", with the position of the first invalid byte.
void require_utf8(std::string_view text, std::string_view description);

}  // namespace forevec
