#include "ffi/table_encoder.h"

#include <forevec-bridge/src/table.rs.h>

#include <utility>

#include "ffi/call.h"

namespace forevec {

void encode_table(Format format, const std::vector<std::string>& columns, std::size_t row_count,
                  const std::function<std::vector<Cell>(std::size_t row_index)>& get_cells,
                  const std::function<void(std::string_view bytes)>& write_bytes) {
  const rust::Vec<std::uint8_t> bytes = call_rust<Error>("cannot encode the table", [&] {
    rust::Vec<rust::String> names;
    for (const std::string& name : columns) names.push_back(rust::String::lossy(name));
    auto encoder = ffi::new_table_encoder(static_cast<ffi::Format>(format), std::move(names));
    for (std::size_t row_index = 0; row_index < row_count; ++row_index) {
      rust::Vec<ffi::Cell> cells;
      for (const Cell& cell : get_cells(row_index)) {
        cells.push_back({rust::String::lossy(cell.text), static_cast<ffi::CellKind>(cell.kind),
                         cell.is_unquoted, cell.column, static_cast<ffi::CellType>(cell.type)});
      }
      encoder->add_row(std::move(cells));
    }
    return encoder->finish();
  });
  write_bytes({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace forevec
