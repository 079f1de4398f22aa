#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/matrix.h"
#include "base/verified_file.h"
#include "model/typed_matrix.h"

namespace forevec {

using Shape = std::vector<std::int64_t>;
using Metadata = std::map<std::string, std::string>;

// The location of a tensor in its file. Reads are thread-safe.
struct Tensor {
  std::string name;
  std::string dtype;
  Shape shape;
  std::shared_ptr<const VerifiedFile> file;
  std::uint64_t offset = 0;
  std::uint64_t element_count = 0;

  // Reads values starting at `first_element` and converts them to f32. The tensor must come from
  // `Safetensors::get`.
  void read(std::uint64_t first_element, std::span<float> values) const;
  [[nodiscard]] std::vector<float> read() const;

  // For 2-D tensors. `read_columns` returns the transpose.
  [[nodiscard]] Matrix read_matrix() const;
  [[nodiscard]] Matrix read_rows(int first_row, int row_count) const;
  [[nodiscard]] Matrix read_columns(int first_column, int column_count) const;
  // Like `read_rows`, without conversion.
  [[nodiscard]] TypedMatrix read_typed_rows(int first_row, int row_count) const;
};

// The tensors of a checkpoint. The constructor validates the headers; values are read on demand.
class Safetensors {
 public:
  // `path` is a .safetensors file, or the .index.json of a sharded checkpoint.
  explicit Safetensors(const std::filesystem::path& path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const std::map<std::string, Tensor, std::less<>>& tensors() const {
    return tensors_;
  }
  [[nodiscard]] bool contains(std::string_view name) const { return tensors_.contains(name); }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }

  // Throws unless the tensor exists and has `shape` and dtype F32, F16 or BF16.
  [[nodiscard]] const Tensor& get(std::string_view name, const Shape& shape) const;

  // Returns a digest of the content of all files.
  [[nodiscard]] std::string compute_digest() const;

 private:
  void add_file(const std::filesystem::path& path);

  std::filesystem::path path_;
  std::map<std::filesystem::path, std::shared_ptr<const VerifiedFile>> files_;
  std::map<std::string, Tensor, std::less<>> tensors_;
  Metadata metadata_;
};

}  // namespace forevec
