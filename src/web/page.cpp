#include "web/page.h"

#include <fmt/format.h>

#include "base/digest.h"
#include "web/files.h"

namespace forevec {
namespace {

// In JSON, "<" occurs only inside strings, so escaping it prevents closing the script element or
// opening a comment.
std::string escape_json_for_html(std::string_view json) {
  std::string escaped_json;
  escaped_json.reserve(json.size());
  for (const char character : json) {
    if (character == '<') {
      escaped_json += "\\u003c";
    } else {
      escaped_json += character;
    }
  }
  return escaped_json;
}

}  // namespace

std::string make_standalone_page(std::string_view name, std::string_view data,
                                 const std::vector<std::string_view>& scripts) {
  // Only scripts with this nonce run. `data` cannot contain its own digest.
  const std::string nonce = compute_digest(data);
  const auto make_script_element = [&](std::string_view file) {
    const std::string attribute =
        file.ends_with(".js") ? fmt::format("nonce=\"{}\"", nonce) : "type=\"text/plain\"";
    return fmt::format("<script {} data-file=\"{}\">\n{}\n</script>\n", attribute, file,
                       get_web_file(file));
  };

  std::string page = fmt::format(
      R"(<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8" />
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'nonce-{}'; style-src 'unsafe-inline'; img-src data:" />
<meta name="viewport" content="width=device-width, initial-scale=1" />
<title>forevec</title>
<link rel="icon" href="data:," />
<style>
{}
{}</style>
</head>
<body>
{}<script id="data" type="application/json">{}</script>
)",
      nonce, get_web_file("base.css"), get_web_file(fmt::format("{}.css", name)),
      get_web_file(fmt::format("{}.html", name)), escape_json_for_html(data));
  page += make_script_element("base.js");
  for (const std::string_view file : scripts) page += make_script_element(file);
  page += "</body>\n</html>\n";
  return page;
}

std::string make_report_page(std::string_view data) {
  return make_standalone_page(
      "report", data,
      {"echarts/NOTICE", "echarts/LICENSE", "echarts/licenses/LICENSE-d3", "zrender/LICENSE",
       "echarts/dist/echarts.min.js", "report-data.js", "report-map.js", "report-keyboard.js",
       "report-search.js", "report-state.js", "report-widgets.js", "report-clusters.js",
       "report-tables.js", "report-texts.js", "report.js"});
}

}  // namespace forevec
