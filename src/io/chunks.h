#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "io/texts.h"

namespace forevec {

// The number of input rows read, and a running digest of their ids and texts.
struct InputCursor {
  std::uint64_t row_count = 0;
  std::string digest;

  bool operator==(const InputCursor&) const = default;
};

// The rows embedded in one call.
struct Chunk {
  std::vector<std::string> ids;
  std::vector<std::string> texts;
  std::vector<SourceLocation> source_locations;
  InputCursor end_cursor;
};

// Splits the input into chunks whose boundaries depend only on the rows. A float vector's low bits
// can depend on its batch, so this makes resumed jobs byte-identical.
class ChunkReader {
 public:
  ChunkReader(const TextInput& input, std::size_t vectors_per_text);

  std::optional<Chunk> next();

 private:
  TextReader reader_;
  std::size_t max_row_count_;
  InputCursor cursor_;
};

}  // namespace forevec
