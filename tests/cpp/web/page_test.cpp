#include "web/page.h"

#include <gmock/gmock.h>

#include "base/json.h"
#include "web/files.h"

namespace forevec {
namespace {

TEST(StandalonePage, DataCannotCloseScriptElement) {
  const std::string page = make_standalone_page("report", R"(["</script><!--<script>\\<b>"])", {});
  const std::string start_tag = R"(<script id="data" type="application/json">)";
  const std::size_t start = page.find(start_tag) + start_tag.size();
  const std::string data = page.substr(start, page.find('<', start) - start);
  EXPECT_EQ(Json::parse(data, "data").item(0).as<std::string>(), R"(</script><!--<script>\<b>)");
}

TEST(StandalonePage, LibraryCannotCloseScriptElement) {
  const std::string_view library = get_web_file("echarts/dist/echarts.min.js");
  EXPECT_GT(library.size(), 500'000);
  EXPECT_EQ(library.find("</script"), std::string_view::npos);
  EXPECT_EQ(library.find("<!--"), std::string_view::npos);
}

}  // namespace
}  // namespace forevec
