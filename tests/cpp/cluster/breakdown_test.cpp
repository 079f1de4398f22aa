#include "forevec/breakdown.h"

#include <gmock/gmock.h>

#include "forevec/error.h"

namespace forevec {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using Strings = std::vector<std::string>;

TEST(CategorizeDates, ChoosesTheShortestPeriodThatGivesAtMost26) {
  const auto get_period = [](const char* last_date) {
    return categorize_dates("created", Strings{"2026-01-01", last_date}).period;
  };
  EXPECT_EQ(get_period("2026-01-26"), Period::day);
  EXPECT_EQ(get_period("2026-01-27"), Period::week);
  EXPECT_EQ(get_period("2026-12-31"), Period::month);
  EXPECT_EQ(get_period("2029-01-01"), Period::quarter);
  EXPECT_EQ(get_period("2100-01-01"), Period::year);
}

TEST(CategorizeDates, RejectsTooManyPeriods) {
  EXPECT_THAT([] { categorize_dates("a", Strings{"1900-01-01", "2026-03-01"}, Period::day); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("1900-01-01 to 2026-03-01")));
}

TEST(ComputeBreakdown, CountsARowOnceUnderEachOfItsValues) {
  const std::vector<Strings> rows{
      {"web", " urgent", "urgent"}, {}, {"urgent", ""}, {"web"}, {"urgent"}};
  const CategoricalColumn column = categorize_values("labels", rows);
  EXPECT_THAT(column.values, ElementsAre("urgent", "web", ""));
  const Grouping grouping{.groups = {{}, {}}, .clusters = {0, 1, 1, 0, Grouping::none}};
  EXPECT_THAT(compute_breakdown(grouping, column),
              ElementsAre(FieldsAre(0, 0, 1, 0.5), FieldsAre(0, 1, 1, 0.5), FieldsAre(1, 0, 2, 1.0),
                          FieldsAre(2, 1, 1, 1.0)));
}

}  // namespace
}  // namespace forevec
