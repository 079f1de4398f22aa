#include "dedupe/output.h"

namespace forevec {

std::vector<ResultColumn> make_duplicate_columns(std::span<const std::string> ids,
                                                 const DedupeResult& result) {
  std::vector<Cell> originals(ids.size(), make_null_cell());
  std::vector<Cell> similarities = originals;
  for (std::size_t row = 0; row < ids.size(); ++row) {
    if (const std::optional<Duplicate>& duplicate = result.duplicates[row]) {
      originals[row] = make_text_cell(ids[duplicate->original_index]);
      similarities[row] = make_number_cell(duplicate->similarity);
    }
  }
  return {{"duplicate_of", originals}, {"similarity", similarities}};
}

void write_deduplicated_table(const std::filesystem::path& path, const InputTable& input,
                              const DedupeResult& result, bool includes_duplicates) {
  if (includes_duplicates) {
    const ResultColumnGroup group{make_duplicate_columns(input.ids, result)};
    return write_result_table(path, input, {&group, 1});
  }
  std::vector<int> duplicate_counts(input.ids.size());
  for (const std::optional<Duplicate>& duplicate : result.duplicates) {
    if (duplicate) ++duplicate_counts[duplicate->original_index];
  }
  std::vector<std::size_t> representative_rows;
  ResultColumnGroup group{.columns = {{.name = "duplicate_count"}}};
  for (std::size_t row = 0; row < input.ids.size(); ++row) {
    if (result.duplicates[row]) continue;
    representative_rows.push_back(row);
    group.columns[0].cells.push_back(make_integer_cell(duplicate_counts[row]));
  }
  write_result_table(path, select_rows(input, representative_rows), {&group, 1});
}

}  // namespace forevec
