#include "classify/examples_file.h"

#include <algorithm>

#include "base/fail.h"
#include "ffi/unicode.h"
#include "io/sources.h"

namespace forevec {
namespace {

TextInput make_examples_input(const ExamplesFile& file, const TextInput& input,
                              std::span<const std::string> outputs) {
  // Throws for an output that would overwrite the examples.
  for (const std::string& output : outputs) find_sources({file.path}, {}, output);
  TextInput examples{.sources = find_sources({file.path}, {}, "/dev/stdout"),
                     .table = {.encoding = input.table.encoding, .sheet = file.sheet},
                     .id_column = file.label_column,  // So that the reader requires the column.
                     .read_all_columns = true};
  Source& source = examples.sources.front();
  if (source.is_format_assumed) source.format = Format::csv;  // Lines have no labels.
  if (!input.columns.empty() && can_read_twice(source)) {
    const Table table(source, examples.table, input.columns.front());
    const auto is_present = [&](const std::string& name) { return has_column(table, name); };
    if (std::ranges::all_of(input.columns, is_present)) examples.columns = input.columns;
  }
  if (examples.columns.empty()) examples.columns = {"text"};
  return examples;
}

}  // namespace

std::vector<LabeledText> read_examples_file(const ExamplesFile& file, const TextInput& input,
                                            std::span<const std::string> outputs) try {
  const TextInput examples_input = make_examples_input(file, input, outputs);
  std::vector<LabeledText> examples;
  TextReader reader(examples_input);
  while (const std::optional<Text> row = reader.next()) {
    const std::string location = row->source_location.describe();
    const Cell cell =
        get_single_cell(ColumnSelector(reader.table(), file.label_column).select_cells(row->cells),
                        location, file.label_column);
    const std::string label(get_cell_text(cell, location, file.label_column, ""));
    if (!normalize_label(label).empty()) examples.push_back({row->text, label});
  }
  if (examples.empty()) fail("{} has no row with a value in \"{}\"", file.path, file.label_column);
  return examples;
} catch (const InputError& error) {
  const std::string_view message = error.what();
  fail("--examples: {}{}", message,
       message.contains("--sheet") ? " (for this file, --examples-sheet)" : "");
}

}  // namespace forevec
