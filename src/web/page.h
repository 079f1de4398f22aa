#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace forevec {

// Returns a self-contained HTML page whose CSP blocks all requests. The body is web/`name`.html;
// the styles are base.css and `name`.css. `scripts` run in order in one global scope, after base.js
// has parsed the JSON `data` into the constant `data`. Entries not ending in ".js" are licenses,
// embedded as plain text.
std::string make_standalone_page(std::string_view name, std::string_view data,
                                 const std::vector<std::string_view>& scripts);

// The cluster report, with its scripts and their licenses. `data` is JSON.
std::string make_report_page(std::string_view data);

}  // namespace forevec
