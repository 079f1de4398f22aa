#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace forevec {

// The element type of a stored vector. `binary` packs eight dimensions per byte.
enum class Dtype : std::uint8_t { float32, float16, int8, binary };

// The configurable column names.
struct ParquetNames {
  std::string number = "tokens";
  std::vector<std::string> texts;
};

// Encodes the columns id, instruction, `names.number`, embedding and `names.texts`. The embedding
// is a fixed-size list, or a variable-size list if any vector is null or has a different length.
class ParquetWriter {
 public:
  using Sink = std::function<void(std::string_view bytes)>;

  // `element_count` is the expected length of each vector.
  ParquetWriter(Dtype dtype, std::size_t element_count, const std::string& fingerprint, Sink sink,
                const ParquetNames& names = {});
  ParquetWriter(const ParquetWriter&) = delete;
  ParquetWriter& operator=(const ParquetWriter&) = delete;
  ~ParquetWriter();

  // An empty `instruction` or `vector` is written as null.
  void add_row(std::string_view id, std::string_view instruction, int number,
               std::string_view vector, const std::vector<std::string>& texts = {});
  void finish();

 private:
  struct Encoder;

  void flush_to_sink();

  std::unique_ptr<Encoder> encoder_;
  Sink sink_;
};

}  // namespace forevec
