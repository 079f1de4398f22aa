#pragma once

#include <Eigen/Core>

#include "base/matrix.h"

// Include only from .cpp files: Eigen is slow to compile.
namespace forevec {

// Eigen is column-major, so here each vector is a column.
using Columns = Eigen::MatrixXf;

inline Eigen::Map<const Columns> view_as_columns(const Matrix& matrix) {
  return {matrix.values.data(), matrix.column_count, matrix.row_count};
}

inline Matrix to_matrix(const Columns& columns) {
  return {static_cast<int>(columns.cols()),
          static_cast<int>(columns.rows()),
          {columns.data(), columns.data() + columns.size()}};
}

// Returns transpose(`left`) * `right`: the inner products of all column pairs.
Columns compute_inner_products(const Columns& left, const Columns& right);

}  // namespace forevec
