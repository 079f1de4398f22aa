#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace forevec {

// A row-major float matrix.
struct Matrix {
  int row_count = 0;
  int column_count = 0;
  std::vector<float> values;

  static Matrix zeros(int row_count, int column_count) {
    return {row_count, column_count,
            std::vector<float>(static_cast<std::size_t>(row_count) * column_count)};
  }
  [[nodiscard]] std::span<float> row(std::size_t index) {
    return std::span(values).subspan(index * column_count, column_count);
  }
  [[nodiscard]] std::span<const float> row(std::size_t index) const {
    return std::span(values).subspan(index * column_count, column_count);
  }
};

// A non-owning view of a dense float matrix, used as a GEMM operand.
struct MatrixView {
  const float* values = nullptr;
  int row_count = 0;
  int column_count = 0;
  bool is_column_major = false;

  [[nodiscard]] MatrixView transposed() const {
    return {values, column_count, row_count, !is_column_major};
  }
};

// Dot product. The result does not depend on memory alignment, so duplicate vectors get equal
// scores.
float dot(std::span<const float> a, std::span<const float> b);

}  // namespace forevec
