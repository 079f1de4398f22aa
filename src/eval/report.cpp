#include "eval/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/json.h"
#include "ffi/unicode.h"

namespace forevec {
namespace {

using TableRow = std::vector<std::string>;

TableRow format_cells(const Result& result) {
  const auto& [metric, primary, secondary] = result.scores;
  const auto interval = primary.get_confidence_interval();
  std::string secondary_text;
  for (const auto& [name, value] : secondary)
    secondary_text += fmt::format("{} {:.1f}  ", name, 100 * value);
  return {escape_controls(result.task),
          result.method,
          result.instruction.empty() ? "" : fmt::format("{:?}", result.instruction),
          metric,
          fmt::format("{:5.1f}", 100 * primary.value),
          interval ? fmt::format("{:.1f} to {:.1f}", 100 * interval->first, 100 * interval->second)
                   : "",
          std::to_string(primary.sample_count),
          escape_controls(secondary_text)};
}

}  // namespace

std::string format_results_table(std::span<const Result> results) {
  const TableRow header{"task",  "method",       "instruction", "metric",
                        "score", "95% interval", "count",       "others"};
  std::vector<TableRow> lines{header};
  for (const Result& result : results) lines.push_back(format_cells(result));

  std::vector<std::string> texts(lines.size());
  for (std::size_t column = 0; column < header.size(); ++column) {
    std::size_t width = 0;
    for (const TableRow& line : std::span(lines).subspan(1)) {
      width = std::max(width, line[column].size());
    }
    if (width == 0) continue;
    width = std::max(width, header[column].size());
    for (std::size_t index = 0; index < lines.size(); ++index) {
      texts[index] += fmt::format("{:{}}  ", lines[index][column], width);
    }
  }
  std::string table;
  for (const std::string& text : texts) {
    table += text.substr(0, text.find_last_not_of(' ') + 1) + '\n';
  }
  return table;
}

std::string format_results_json(std::span<const Result> results) {
  using nlohmann::ordered_json;
  ordered_json result_list = ordered_json::array();
  for (const Result& result : results) {
    const auto& [metric, primary, secondary] = result.scores;
    ordered_json object{{"task", result.task},
                        {"kind", result.kind},
                        {"method", result.method},
                        {"instruction", nullptr},
                        {"metric", metric},
                        {"score", 100 * primary.value},
                        {"interval", nullptr},
                        {"count", primary.sample_count},
                        {"scores", ordered_json::object()}};
    if (!result.instruction.empty()) object["instruction"] = result.instruction;
    if (const auto interval = primary.get_confidence_interval()) {
      object["interval"] = {100 * interval->first, 100 * interval->second};
    }
    for (const auto& [name, value] : secondary) object["scores"][name] = 100 * value;
    result_list.push_back(object);
  }
  return serialize_json(result_list, 2) + "\n";
}

}  // namespace forevec
