#include "base/json.h"

#include <gmock/gmock.h>

#include <string>

#include "support/input_error.h"

namespace forevec::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string get_parse_error(const std::string& text) {
  return get_input_error([&] { return Json::parse(text, "a.json"); });
}

TEST(Json, ReadsTypedValuesWithDefaultsForMissingAndNull) {
  const Json json = Json::parse(R"({"a": 3, "b": [1.5, 2], "c": null, "d": 4.0})", "a.json");
  EXPECT_EQ(json.get<int>("a"), 3);
  EXPECT_EQ(json.get<int>("d"), 4);
  EXPECT_THAT(json.at("b").as_list<float>(), ElementsAre(1.5F, 2.0F));
  EXPECT_EQ(json.get("c", 7), 7);
  EXPECT_EQ(json.get("e", 7), 7);
  EXPECT_TRUE(json.contains("c"));
  EXPECT_FALSE(json.contains("e"));
}

TEST(Json, ErrorsIncludeDocumentAndKey) {
  const Json json = Json::parse(R"({"a": {"b": [1, "x"]}})", "a.json");
  EXPECT_EQ(get_input_error([&] { return json.at("a").at("b").as_list<int>(); }),
            R"(a.json: "a.b[1]" is "x", but must be an integer)");
  EXPECT_EQ(get_input_error([&] { return json.at("a").at("c"); }), R"(a.json: "a" lacks "c")");
  EXPECT_EQ(get_input_error([&] { json.require_known_keys({"b", "c"}); }),
            R"(a.json: "a" is an unknown key; the valid keys are b, c)");
}

TEST(Json, RejectsOutOfRangeNumbers) {
  for (const char* number : {"1.5", "2147483648", "18446744073709551615", "-1e30"}) {
    EXPECT_THAT(get_input_error([&] { return Json::parse(number, "").as<int>(); }),
                HasSubstr("must"));
  }
  EXPECT_THAT(get_input_error([] { return Json::parse("1e39", "").as<float>(); }),
              HasSubstr("must"));
  EXPECT_THAT(get_parse_error("1e999"), HasSubstr("a.json is not valid JSON"));
}

TEST(Json, LimitsSizeAndDepth) {
  const auto make_nested_list = [](int depth) {
    return std::string(depth, '[') + std::string(depth, ']');
  };
  EXPECT_EQ(get_parse_error(make_nested_list(Json::max_depth)), "no error");
  EXPECT_THAT(get_parse_error(make_nested_list(Json::max_depth + 1)),
              HasSubstr("nested more than 64"));
  EXPECT_EQ(get_parse_error(R"("\")" + make_nested_list(100) + "\""), "no error");
  EXPECT_THAT(get_parse_error(std::string(Json::max_size + 1, ' ')), HasSubstr("the limit is"));
}

TEST(Json, ErrorsOmitRawBytesAndLongValues) {
  EXPECT_THAT(get_parse_error("\"\xff\""),
              testing::AllOf(HasSubstr("line 1"), Not(HasSubstr("\xff"))));
  EXPECT_LT(Json::parse('"' + std::string(5000, 'x') + '"', "").format_excerpt().size(), 300U);
}

}  // namespace
}  // namespace forevec::test
