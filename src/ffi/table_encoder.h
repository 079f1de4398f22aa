#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ffi/table.h"

namespace forevec {

// Encodes a table as Format::xlsx or Format::parquet, and passes the file's bytes to `write_bytes`.
// A cell is written as text unless it has `is_unquoted` or another `type`.
void encode_table(Format format, const std::vector<std::string>& columns, std::size_t row_count,
                  const std::function<std::vector<Cell>(std::size_t row_index)>& get_cells,
                  const std::function<void(std::string_view bytes)>& write_bytes);

}  // namespace forevec
