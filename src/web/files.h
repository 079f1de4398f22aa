#pragma once

#include <string_view>

namespace forevec {

// Returns a file embedded in the binary, from web/ (e.g. "base.css") or from an npm package listed
// in CMakeLists.txt (e.g. "echarts/LICENSE").
std::string_view get_web_file(std::string_view name);

}  // namespace forevec
