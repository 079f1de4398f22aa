#include "classify/output.h"

namespace forevec {

std::vector<ResultColumn> make_label_columns(std::span<const Classification> results) {
  std::vector<ResultColumn> columns{{"label"}, {"confidence"}, {"second_label"}};
  for (const Classification& result : results) {
    columns[0].cells.push_back(make_text_cell(result.label));
    columns[1].cells.push_back(make_number_cell(result.confidence));
    columns[2].cells.push_back(make_text_cell(result.second_label));
  }
  return columns;
}

}  // namespace forevec
