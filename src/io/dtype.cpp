#include "io/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <limits>

namespace forevec {
namespace {

static_assert(std::endian::native == std::endian::little);

// Calls `callback` with each element, converted to the C++ type of `dtype`.
template <class Callback>
void for_each_element(std::span<const float> vector, Dtype dtype, const Callback& callback) {
  switch (dtype) {
    case Dtype::float32:
      for (const float value : vector) callback(value);
      break;
    case Dtype::float16:
      for (const float value : vector) callback(static_cast<_Float16>(value));
      break;
    case Dtype::int8: {
      float max_abs = std::numeric_limits<float>::min();
      for (const float value : vector) max_abs = std::max(max_abs, std::abs(value));
      for (const float value : vector) {
        callback(static_cast<std::int8_t>(std::lrint(value / max_abs * 127)));
      }
      break;
    }
    case Dtype::binary:
      for (std::size_t first_dimension = 0; first_dimension < vector.size(); first_dimension += 8) {
        std::uint8_t byte = 0;
        for (std::size_t bit = 0; bit < 8 && first_dimension + bit < vector.size(); ++bit) {
          if (vector[first_dimension + bit] > 0) byte |= 0x80U >> bit;
        }
        callback(byte);
      }
      break;
  }
}

}  // namespace

DtypeInfo get_dtype_info(Dtype dtype, std::size_t dimensions) {
  if (dtype == Dtype::float32) return {"<f4", 4, dimensions};
  if (dtype == Dtype::float16) return {"<f2", 2, dimensions};
  if (dtype == Dtype::int8) return {"|i1", 1, dimensions};
  return {"|u1", 1, (dimensions + 7) / 8};
}

void append_encoded_vector(std::string& bytes, std::span<const float> vector, Dtype dtype) {
  if (dtype == Dtype::float32) {
    bytes.append(reinterpret_cast<const char*>(vector.data()), vector.size_bytes());
    return;
  }
  for_each_element(vector, dtype, [&](auto element) {
    bytes.append(reinterpret_cast<const char*>(&element), sizeof element);
  });
}

void append_formatted_vector(std::string& text, std::span<const float> vector, Dtype dtype) {
  std::array<char, 32> digits{};
  std::string_view separator;
  for_each_element(vector, dtype, [&](auto element) {
    const auto value = static_cast<float>(element);
    text += separator;
    text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
    separator = ",";
  });
}

}  // namespace forevec
