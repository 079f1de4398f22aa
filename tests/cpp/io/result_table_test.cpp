#include "io/result_table.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <string>
#include <vector>

#include "base/file.h"
#include "io/sources.h"
#include "support/input_error.h"
#include "support/temporary_directory.h"

namespace forevec {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TextInput make_input(const std::filesystem::path& path) {
  return {.sources = find_sources({path}, {}, "/dev/stdout"), .read_all_columns = true};
}

std::vector<std::string> get_texts(const std::vector<Cell>& cells) {
  std::vector<std::string> texts;
  for (const Cell& cell : cells) texts.push_back(cell.text);
  return texts;
}

TEST(ResultTable, JsonLinesKeepInputTypesAndRenameCollidingGroup) {
  const test::TemporaryDirectory directory;
  const TextInput input =
      make_input(directory.write("in.jsonl", R"({"text":"a","Label":1.50,"tags":[1,"b"]})"));
  const std::vector<ResultColumnGroup> results{
      {{{"label", {make_text_cell("x")}}, {"score", {make_number_cell(0.5)}}}},
      {{{"is_new", {make_boolean_cell(true)}}, {"parent", {make_null_cell()}}}, ": q"}};
  write_result_table(directory / "out.jsonl", read_input_table(input), results);
  EXPECT_EQ(read_file(directory / "out.jsonl", 1000),
            R"({"id":"1","text":"a","Label":1.50,"tags":[1,"b"],"label_2":"x","score_2":0.5000,)"
            R"("is_new: q":true,"parent: q":null})"
            "\n");
}

TEST(ResultTable, EveryFormatRoundTripsThroughReader) {
  const test::TemporaryDirectory directory;
  const std::string text = "a\t\"b\",\n é <&> _x000D_ ";
  const InputTable table{.ids = {"007"}, .texts = {text}};
  const std::vector<ResultColumnGroup> results{{{{"count", {make_integer_cell(-3)}}}}};
  for (const char* name : {"out.csv", "out.tsv", "out.jsonl", "out.xlsx", "out.parquet"}) {
    write_result_table(directory / name, table, results);
    const TextInput input = make_input(directory / name);
    const InputTable actual = read_input_table(input);
    EXPECT_THAT(actual.columns, ElementsAre("id", "text", "count")) << name;
    EXPECT_THAT(get_texts(actual.cells.at(0)), ElementsAre("007", text, "-3")) << name;
  }
}

TEST(TableWriter, ExcelLimitsAreRejectedWithoutOutput) {
  const test::TemporaryDirectory directory;
  const auto get_error = [&](std::size_t row_count, std::size_t column_count, std::string text) {
    const OutputTable table{std::vector<std::string>(column_count, "note"), row_count,
                            [&](std::size_t) { return std::vector{Cell{text}}; }};
    return test::get_input_error([&] { write_table(directory / "out.xlsx", table); });
  };
  EXPECT_THAT(get_error(1'048'576, 1, ""), HasSubstr("1048577 rows with its header"));
  EXPECT_THAT(get_error(1, 16'385, ""), HasSubstr("16385 columns"));
  EXPECT_THAT(get_error(1, 1, std::string(32'766, 'a') + "😀"),
              HasSubstr("row 1, column \"note\", has 32768 characters"));
  EXPECT_TRUE(std::filesystem::is_empty(directory.path()));
  EXPECT_EQ(get_error(1, 16'384, std::string(32'765, 'a') + "😀"), "no error");
}

}  // namespace
}  // namespace forevec
