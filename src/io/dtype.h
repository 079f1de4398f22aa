#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "ffi/parquet_writer.h"

namespace forevec {

struct DtypeInfo {
  std::string_view numpy_descriptor;  // E.g. "<f4".
  std::size_t element_size;
  std::size_t element_count;  // Per vector.
};

DtypeInfo get_dtype_info(Dtype dtype, std::size_t dimensions);

// Appends the elements of `vector` to `bytes`, little-endian:
// int8    scaled per vector so that the largest magnitude is 127
// binary  one bit per dimension, set if positive, in numpy.packbits order
void append_encoded_vector(std::string& bytes, std::span<const float> vector, Dtype dtype);

// Appends the same elements to `text` as comma-separated decimals. Floats round-trip exactly.
void append_formatted_vector(std::string& text, std::span<const float> vector, Dtype dtype);

}  // namespace forevec
