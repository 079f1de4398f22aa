#pragma once

#include <string>
#include <vector>

#include "io/input_table.h"

// Table input and output for `classify`, `cluster` and `dedupe`.
namespace forevec::cli {

// Reads the rows of `input` into a table, and checks that it can be written to each of `outputs`.
// The table refers to `input`.
InputTable read_rows_for_outputs(TextInput& input, const std::vector<std::string>& outputs);

// Returns ", into a.csv, b.xlsx" for the summary, or an empty string without `outputs`.
std::string describe_outputs(const std::vector<std::string>& outputs);

// Aligns the columns of `rows` for a terminal, and truncates long cells.
std::string format_columns(std::vector<std::vector<std::string>> rows);

}  // namespace forevec::cli
