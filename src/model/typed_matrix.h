#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "base/matrix.h"

namespace forevec {

enum class FloatType : std::uint8_t { f32, f16, bf16 };

// An immutable row-major matrix of any float type. Copies share the values.
struct TypedMatrix {
  FloatType dtype = FloatType::f32;
  int row_count = 0;
  int column_count = 0;
  std::shared_ptr<const void> data;
};

inline TypedMatrix to_typed_matrix(Matrix matrix) {
  const auto owner = std::make_shared<const Matrix>(std::move(matrix));
  return {FloatType::f32, owner->row_count, owner->column_count,
          std::shared_ptr<const void>(owner, owner->values.data())};
}

}  // namespace forevec
