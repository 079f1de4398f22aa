#include "train/teacher_answers.h"

#include <ranges>
#include <string_view>
#include <unordered_map>

#include "base/fail.h"
#include "base/json.h"
#include "datasets/records.h"
#include "io/csv.h"
#include "io/input_table.h"
#include "io/sources.h"

namespace forevec::training {

std::vector<TrainingPair> read_teacher_answers(const TrainOptions& options,
                                               const TeacherAnswerSettings& settings) {
  TextInput input{.sources = find_sources(options.data, options.format, {}),
                  .table = options.table,
                  .id_column = settings.id_column};
  if (settings.text_column) input.columns = {*settings.text_column};
  if (input.sources.size() != 1) {
    fail("--answers needs one file of texts, but the data has {}", input.sources.size());
  }
  const InputTable table = read_input_table(input);
  std::unordered_map<std::string_view, std::size_t> row_indices;
  for (const auto& [row_index, id] : std::views::enumerate(table.ids)) {
    if (!row_indices.emplace(id, row_index).second) {
      fail("{} repeats the id {:?}, so --answers cannot be matched to it",
           table.describe_row(row_index), id);
    }
  }

  std::vector<TrainingPair> pairs;
  const TableFiles files = find_sources({settings.path}, std::nullopt, {});
  const auto get_text = [&](const Record& record, std::string_view column) {
    const std::string text = record.get_text(column);
    return files.front().format == Format::csv ? unescape_formula(text) : text;
  };
  Records records(files, {}, "answers");
  for (const Record& record : records.read({"id", "instruction", "answers"})) {
    const std::string id = get_text(record, "id");
    const auto entry = row_indices.find(id);
    if (entry == row_indices.end()) {
      fail("{} has the id {:?}, which is not in {}: give the file and --id-column that `embed` had",
           record.source_location, id, options.data.front());
    }
    const auto cells = record.cells.find("answers");
    if (cells == record.cells.end() || cells->second.empty() || cells->second[0].text.empty())
      continue;
    const Json answers = Json::parse(cells->second[0].text, record.source_location);
    if (answers.size() == 0) continue;
    pairs.push_back({.input = table.texts[entry->second],
                     .instruction = get_text(record, "instruction"),
                     .output = answers.item(0).get<std::string>("word"),
                     .source_location = record.source_location});
  }
  if (pairs.empty()) fail("{} has no answer", settings.path);
  return pairs;
}

}  // namespace forevec::training
