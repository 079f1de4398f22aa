#include "model/batch_layout.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>

namespace forevec {
namespace {

Matrix compute_rope_table(const Rope& rope, const BatchLayout& layout, std::size_t position_count) {
  const std::size_t frequency_count = rope.frequencies.size();
  Matrix table =
      Matrix::zeros(static_cast<int>(layout.rows.size()), static_cast<int>(2 * frequency_count));
  // Reuse the first row computed for each position: positions repeat, and sin and cos are slow
  // relative to a GPU forward pass.
  std::vector<int> first_rows(2 * position_count, -1);
  for (const int row : layout.rows) {
    // LongRoPE disables prefix sharing, so a row's segment is its entire sequence.
    const bool is_long = !rope.long_frequencies.empty() &&
                         std::cmp_greater(layout.key_rows[layout.segment_indices[row]].size(),
                                          rope.long_context_threshold);
    int& first_row = first_rows[(2 * layout.positions[row]) + (is_long ? 1 : 0)];
    if (first_row >= 0) {
      std::ranges::copy(table.row(first_row), table.row(row).begin());
      continue;
    }
    first_row = row;
    const std::vector<float>& frequencies = is_long ? rope.long_frequencies : rope.frequencies;
    for (std::size_t i = 0; i < frequency_count; ++i) {
      // Computed in f32 on purpose: models were trained with the angle rounded to f32.
      const float angle = static_cast<float>(layout.positions[row]) * frequencies[i];
      table.row(row)[i] = rope.scale * std::cos(angle);
      table.row(row)[frequency_count + i] = rope.scale * std::sin(angle);
    }
  }
  return table;
}

}  // namespace

BatchLayout::BatchLayout(const ModelConfig& config, const Batch& batch, int cached_token_count)
    : key_count(batch.row_count()) {
  for (const Segment& segment : batch.segments) {
    std::vector<int> sequence_rows =
        segment.parent ? key_rows[*segment.parent] : std::vector<int>();
    for (int row = segment.first_row - cached_token_count;
         row < segment.first_row + segment.row_count - cached_token_count; ++row) {
      if (row < 0) {
        sequence_rows.push_back(batch.row_count() + row);
        continue;
      }
      rows.push_back(row);
      segment_indices.push_back(static_cast<int>(key_rows.size()));
      positions.push_back(static_cast<int>(sequence_rows.size()));
      sequence_rows.push_back(row);
    }
    key_rows.push_back(std::move(sequence_rows));
  }
  for (const Rope& rope : config.ropes)
    rope_tables.push_back(compute_rope_table(rope, *this, batch.row_count()));
}

int BatchLayout::get_max_sequence_length() const {
  std::size_t length = 0;
  for (const std::vector<int>& sequence : key_rows) length = std::max(length, sequence.size());
  return static_cast<int>(length);
}

}  // namespace forevec
