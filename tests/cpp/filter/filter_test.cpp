#include "filter/filter.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <chrono>
#include <cmath>
#include <random>

#include "ffi/dates.h"
#include "forevec/error.h"

namespace forevec {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsNan;
using Strings = std::vector<std::string>;

constexpr double march_4 = 1'772'582'400;  // date -u -d 2026-03-04 +%s
constexpr double day = 86'400;

auto throws_with(const std::string& message) {
  return testing::ThrowsMessage<InputError>(HasSubstr(message));
}

// The `values` that satisfy `expressions`, which are all on one column.
Strings select_values(const Strings& expressions, const Strings& values,
                      DateOrder order = DateOrder::inferred) {
  std::vector<Condition> conditions;
  for (const std::string& expression : expressions) {
    conditions.push_back(parse_condition(expression));
  }
  std::vector<Strings> rows;
  for (const std::string& value : values) rows.push_back({value});
  const std::vector<bool> matches =
      match_rows(combine_conditions(conditions, order).at(0), rows, order);
  Strings selected;
  for (std::size_t index = 0; index < values.size(); ++index) {
    if (matches[index]) selected.push_back(values[index]);
  }
  return selected;
}

TEST(ParseCondition, SplitsAtEachOperator) {
  using enum ComparisonOperator;
  EXPECT_THAT(parse_condition("a=b"), FieldsAre("a", equal, "b"));
  EXPECT_THAT(parse_condition(" due date != b c "), FieldsAre("due date", not_equal, "b c"));
  EXPECT_THAT(parse_condition("a<>b"), FieldsAre("a", not_equal, "b"));
  EXPECT_THAT(parse_condition("a<1"), FieldsAre("a", less, "1"));
  EXPECT_THAT(parse_condition("a<=1"), FieldsAre("a", less_equal, "1"));
  EXPECT_THAT(parse_condition("a>1"), FieldsAre("a", greater, "1"));
  EXPECT_THAT(parse_condition("a>=1"), FieldsAre("a", greater_equal, "1"));
  EXPECT_THAT([] { parse_condition("created"); }, throws_with("COLUMN=VALUE"));
}

TEST(ParseCondition, KeepsOperatorsInsideNamesAndValuesOfAnEquality) {
  EXPECT_THAT(parse_condition("url=a?b>=c"), FieldsAre("url", ComparisonOperator::equal, "a?b>=c"));
  EXPECT_THAT(parse_condition("age>30=yes"), FieldsAre("age>30", ComparisonOperator::equal, "yes"));
  EXPECT_THAT(parse_condition("note="), FieldsAre("note", ComparisonOperator::equal, ""));
}

TEST(ParseDate, AcceptsCommonFormats) {
  for (const char* text :
       {"2026-03-04", "2026/3/4", "2026.03.04", "20260304", "4 March 2026", "4th of March, 2026",
        "Mar 4, 2026", "Wednesday, March 4, 2026", "04-MAR-26", "2026年3月4日", "1772582400",
        "1772582400000", " 2026-03-04 00:00:00.000 ", "2026-03-04T05:30:00+05:30",
        "2026-03-03 16:00:00 -0800", "2026-03-04 02:00:00+02", "2026-03-04T00:00Z",
        "04/Mar/26 12:00 AM", "Wed, 04 Mar 2026 00:00:00 GMT"}) {
    EXPECT_EQ(parse_date(text).day_first, march_4) << text;
    EXPECT_EQ(parse_date(text).month_first, march_4) << text;
  }
  EXPECT_EQ(parse_date("3/4/26 1:02:03 PM").month_first, march_4 + 13 * 3600 + 123);
  EXPECT_EQ(parse_date("1 Sept 2026").day_first, parse_date("2026-09-01").day_first);
}

TEST(ParseDate, RejectsInvalidAndIncompleteDates) {
  for (const char* text :
       {"", "2026", "2026-02-30", "2026-13-01", "4 Market 2026", "26-03-04", "46085", "March 4",
        "10:30", "2026-03-04 25:00", "about 2026-03-04", "2026-03-04 10:00 PST", "\xff:"}) {
    EXPECT_THAT(parse_date(text), FieldsAre(IsNan(), IsNan(), testing::_)) << text;
  }
}

TEST(ParseColumn, InfersEitherDateOrderOfRandomDates) {
  std::mt19937 random(0);
  Strings day_first, month_first;
  std::vector<double> expected;
  for (int index = 0; index < 300; ++index) {
    const std::chrono::sys_days days{std::chrono::days(random() % 30'000)};
    const std::chrono::year_month_day date(days);
    const auto [d, m, y] =
        std::tuple(unsigned{date.day()}, unsigned{date.month()}, int{date.year()});
    day_first.push_back(fmt::format("{:02}.{:02}.{}", d, m, y));
    month_first.push_back(fmt::format("{}/{}/{:02}", m, d, y % 100));
    expected.push_back(days.time_since_epoch().count() * day);
  }
  EXPECT_EQ(parse_column("created", day_first, ValueType::date), expected);
  EXPECT_EQ(parse_column("created", month_first, ValueType::date), expected);
}

TEST(ParseColumn, RequiresADateOrderOnlyIfAmbiguous) {
  const auto parse = [](const Strings& values, DateOrder order = DateOrder::inferred) {
    return parse_column("created", values, ValueType::date, order);
  };
  EXPECT_THAT([&] { parse({"03/03/2026", "03/04/2026"}); },
              testing::AllOf(throws_with("\"03/04/2026\""), throws_with("--date-order dmy")));
  EXPECT_THAT(parse({"03/03/2026", "n/a"}), ElementsAre(march_4 - day, IsNan()));
  EXPECT_THAT(parse({"03/04/2026"}, DateOrder::month_first), ElementsAre(march_4));
  EXPECT_THAT(parse({"04/03/2026"}, DateOrder::day_first), ElementsAre(march_4));
  EXPECT_THAT([&] { parse({"13/04/2026", "04/13/2026"}); }, throws_with("mixes date orders"));
  EXPECT_THAT([&] { parse({"13/04/2026"}, DateOrder::month_first); }, throws_with("order mdy"));
}

TEST(ParseColumn, InfersTheDecimalSeparator) {
  const auto parse = [](const Strings& values) {
    return parse_column("price", values, ValueType::number);
  };
  EXPECT_THAT(parse({"1.234", "-2e3", "+5", "$7", "8 %", "−9", "", "NaN"}),
              ElementsAre(1.234, -2000, 5, 7, 8, -9, IsNan(), IsNan()));
  EXPECT_THAT(parse({"1,234", "1,234.5"}), ElementsAre(1234, 1234.5));
  EXPECT_THAT(parse({"1.234", "2,5 €", "1 000"}), ElementsAre(1234, 2.5, 1000));
  EXPECT_THAT(parse({"0,125"}), ElementsAre(0.125));
  EXPECT_THAT([&] { parse({"1,234", "7"}); }, throws_with("decimals or thousands"));
  EXPECT_THAT([&] { parse({"1.5", "about 3"}); }, throws_with("price!=about 3"));
  EXPECT_THAT([&] { parse({"", "open"}); }, throws_with("has no numbers"));
}

TEST(MatchRows, ComparesEqualityAsTrimmedText) {
  const Strings values{" open ", "Open", "closed", "", "7", "7.0"};
  EXPECT_THAT(select_values({"a=open", "a=7"}, values), ElementsAre(" open ", "7"));
  EXPECT_THAT(select_values({"a!=open", "a!=closed"}, values), ElementsAre("Open", "", "7", "7.0"));
}

TEST(MatchRows, ComparesRangesAsNumbersAndSkipsMissingValues) {
  const Strings values{"2", "9", "10", "", "n/a"};
  EXPECT_THAT(select_values({"a>2"}, values), ElementsAre("9", "10"));
  EXPECT_THAT(select_values({"a>=2", "a<10"}, values), ElementsAre("2", "9"));
  EXPECT_THAT(select_values({"a<=9", "a!=about 3"}, {"about 3", "9"}), ElementsAre("9"));
}

TEST(MatchRows, ExpandsDateBoundToDayOrMonth) {
  const Strings values{"2026-02-28 23:59:59", "2026-03-01", "2026-03-01 23:59", "2026-03-31 10:00"};
  EXPECT_THAT(select_values({"a>2026-03-01"}, values), ElementsAre(values[3]));
  EXPECT_THAT(select_values({"a<1 March 2026"}, values), ElementsAre(values[0]));
  EXPECT_THAT(select_values({"a>=2026-03-01", "a<=2026-03-01"}, values),
              ElementsAre(values[1], values[2]));
  EXPECT_THAT(select_values({"a<=2026-03"}, values), values);
  EXPECT_THAT(select_values({"a<01/03/2026"}, values, DateOrder::day_first),
              ElementsAre(values[0]));
}

TEST(MatchRows, RejectsInvalidBounds) {
  const Strings values{"2026-03-01"};
  EXPECT_THAT([&] { select_values({"a>2026-13-01"}, values); }, throws_with("needs a number"));
  EXPECT_THAT([&] { select_values({"a>01/03/2026"}, values); }, throws_with("day or the month"));
  EXPECT_THAT([&] { select_values({"a>2026"}, values); }, throws_with("has dates"));
  EXPECT_THAT([&] { select_values({"a>1", "a<2026-03"}, values); }, throws_with("both a number"));
}

TEST(MatchRows, ConsidersEveryValueOfARepeatedColumn) {
  const std::vector<Strings> rows{{"1", "5"}, {}, {"2"}};
  EXPECT_THAT(match_rows({.included_values = {"5"}}, rows), ElementsAre(true, false, false));
  EXPECT_THAT(match_rows({.excluded_values = {"5"}}, rows), ElementsAre(false, true, true));
  EXPECT_THAT(match_rows({.range = ValueRange{.minimum = 3}}, rows),
              ElementsAre(true, false, false));
}

}  // namespace
}  // namespace forevec
