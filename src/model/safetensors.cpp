#include "model/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/digest.h"
#include "base/fail.h"
#include "base/json.h"

namespace forevec {
namespace fs = std::filesystem;
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors are little-endian");

// Checkpoints also contain masks and counters, so the size of every dtype is needed.
std::uint64_t get_element_size(const Json& type) {
  static const std::map<std::string, int> sizes{
      {"F64", 8},     {"F32", 4}, {"F16", 2}, {"BF16", 2}, {"F8_E4M3", 1},
      {"F8_E5M2", 1}, {"I64", 8}, {"I32", 4}, {"I16", 2},  {"I8", 1},
      {"U64", 8},     {"U32", 4}, {"U16", 2}, {"U8", 1},   {"BOOL", 1}};
  const auto size = sizes.find(type.as<std::string>());
  if (size == sizes.end())
    type.reject(fmt::format("is the unknown type {}", type.format_excerpt()));
  return size->second;
}

float from_bf16(std::uint16_t half) { return std::bit_cast<float>(std::uint32_t{half} << 16); }

// Avoids branches and subnormal arithmetic, so that it vectorizes on any instruction set.
float from_f16(std::uint16_t half) {
  const std::uint32_t magnitude = half & 0x7FFFU;
  const std::uint32_t special_mask = -static_cast<std::uint32_t>(magnitude >= 0x7C00);
  const std::uint32_t subnormal_mask = -static_cast<std::uint32_t>(magnitude < 0x0400);
  const std::uint32_t normal = ((magnitude << 13) + (112U << 23)) | (special_mask & 0x7F800000U);
  const auto subnormal =
      std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
  return std::bit_cast<float>(((half & 0x8000U) << 16) | (subnormal & subnormal_mask) |
                              (normal & ~subnormal_mask));
}

template <float (*Convert)(std::uint16_t)>
void read_16_bit_floats(const VerifiedFile& file, std::uint64_t offset, std::span<float> values) {
  constexpr std::size_t chunk_size = 1 << 15;  // Fits in the CPU cache.
  std::array<std::uint16_t, chunk_size> buffer;
  for (std::size_t start = 0; start < values.size(); start += chunk_size) {
    const auto chunk = values.subspan(start, std::min(chunk_size, values.size() - start));
    file.read(offset + (2 * start), std::as_writable_bytes(std::span(buffer).first(chunk.size())));
    for (std::size_t index = 0; index < chunk.size(); ++index)
      chunk[index] = Convert(buffer[index]);
  }
}

std::string read_header(const VerifiedFile& file) {
  const std::string path = file.path().string();
  std::array<char, 8> size_bytes{};
  file.read(0, std::as_writable_bytes(std::span(size_bytes)));
  if (std::string_view(size_bytes.data(), size_bytes.size()) == "version ") {
    fail("{} is a Git LFS pointer, not the weights; run `git lfs pull` in its directory", path);
  }
  const auto size = std::bit_cast<std::uint64_t>(size_bytes);
  if (size > Json::max_size) {
    fail("{} is not a safetensors file: its header would have {} bytes, and the limit is {}", path,
         size, Json::max_size);
  }
  if (size > file.size() - size_bytes.size()) {
    fail("{} is truncated inside its header; download or copy it again", path);
  }
  std::string header(size, '\0');
  file.read(size_bytes.size(), std::as_writable_bytes(std::span(header)));
  return header;
}

std::uint64_t count_values(const Json& shape) {
  constexpr std::int64_t max_count = std::int64_t{1} << 48;
  std::int64_t count = 1;
  for (const std::int64_t size : shape.as_list<std::int64_t>()) {
    if (size < 0 || size > max_count / std::max<std::int64_t>(count, 1)) {
      shape.reject(fmt::format("is {}, which is not a valid tensor shape", shape.format_excerpt()));
    }
    count *= size;
  }
  return count;
}

std::string read_shard_name(const Json& shard) {
  auto name = shard.as<std::string>();
  if (!name.ends_with(".safetensors") || name.contains('/') || name.contains('\0')) {
    shard.reject(fmt::format("is {}, but must be a .safetensors file in the index's directory",
                             shard.format_excerpt()));
  }
  return name;
}

Metadata read_string_members(const Json& object) {
  Metadata strings;
  if (!object.is_object()) return strings;
  for (const auto& [key, value] : object.members()) {
    if (value.is_string()) strings[key] = value.as<std::string>();
  }
  return strings;
}

void check_element_range(const Tensor& tensor, std::uint64_t first_element, std::uint64_t count) {
  if (first_element > tensor.element_count || count > tensor.element_count - first_element) {
    fail<Error>("{}: a read goes past the end of {}", tensor.file->path().string(), tensor.name);
  }
}

}  // namespace

void Tensor::read(std::uint64_t first_element, std::span<float> values) const {
  check_element_range(*this, first_element, values.size());
  if (dtype == "BF16") {
    read_16_bit_floats<from_bf16>(*file, offset + (2 * first_element), values);
  } else if (dtype == "F16") {
    read_16_bit_floats<from_f16>(*file, offset + (2 * first_element), values);
  } else {
    file->read(offset + (4 * first_element), std::as_writable_bytes(values));
  }
}

std::vector<float> Tensor::read() const {
  std::vector<float> values(element_count);
  read(0, values);
  return values;
}

Matrix Tensor::read_matrix() const { return read_rows(0, static_cast<int>(shape.at(0))); }

Matrix Tensor::read_rows(int first_row, int row_count) const {
  Matrix matrix = Matrix::zeros(row_count, static_cast<int>(shape.at(1)));
  read(first_row * shape[1], matrix.values);
  return matrix;
}

TypedMatrix Tensor::read_typed_rows(int first_row, int row_count) const {
  if (dtype == "F32") return to_typed_matrix(read_rows(first_row, row_count));
  const std::uint64_t first_element = first_row * shape.at(1);
  const std::uint64_t count = row_count * shape[1];
  check_element_range(*this, first_element, count);
  const auto values = std::make_shared_for_overwrite<std::uint16_t[]>(count);
  file->read(offset + (2 * first_element), std::as_writable_bytes(std::span(values.get(), count)));
  return {dtype == "BF16" ? FloatType::bf16 : FloatType::f16, row_count, static_cast<int>(shape[1]),
          std::shared_ptr<const void>(values, values.get())};
}

Matrix Tensor::read_columns(int first_column, int column_count) const {
  constexpr int block_rows = 16;  // Fills one cache line of the result.
  const auto row_count = static_cast<int>(shape.at(0));
  Matrix matrix = Matrix::zeros(column_count, row_count);
  for (int first_row = 0; first_row < row_count; first_row += block_rows) {
    const Matrix block = read_rows(first_row, std::min(block_rows, row_count - first_row));
    for (int column = 0; column < column_count; ++column) {
      for (int row = 0; row < block.row_count; ++row) {
        matrix.row(column)[first_row + row] = block.row(row)[first_column + column];
      }
    }
  }
  return matrix;
}

Safetensors::Safetensors(const fs::path& path) : path_(path) {
  if (path.extension() != ".json") {
    add_file(path);
    return;
  }
  for (const auto& [name, shard] : Json::read(path).at("weight_map").members()) {
    const fs::path file = path.parent_path() / read_shard_name(shard);
    if (!files_.contains(file)) add_file(file);
    const auto tensor = tensors_.find(name);
    if (tensor == tensors_.end() || tensor->second.file->path() != file) {
      shard.reject(fmt::format("is not in {}; the shards are from different checkpoints",
                               shard.format_excerpt()));
    }
  }
}

void Safetensors::add_file(const fs::path& path) {
  const auto file = std::make_shared<const VerifiedFile>(path);
  const std::string header = read_header(*file);
  const std::uint64_t data_start = sizeof(std::uint64_t) + header.size();

  std::vector<std::pair<std::uint64_t, std::uint64_t>> ranges;
  for (const auto& [name, entry] : Json::parse(header, path.string() + "'s header").members()) {
    if (name == "__metadata__") {
      metadata_.merge(read_string_members(entry));
      continue;
    }
    const std::uint64_t element_count = count_values(entry.at("shape"));
    const std::uint64_t size = element_count * get_element_size(entry.at("dtype"));
    const auto range = entry.at("data_offsets").as_list<std::int64_t>();
    if (range.size() != 2 || range[0] < 0 || range[1] < range[0] ||
        std::cmp_not_equal(range[1] - range[0], size)) {
      entry.reject(fmt::format("has offsets that do not span its {} bytes", size));
    }
    ranges.emplace_back(data_start + range[0], data_start + range[1]);
    const auto [existing, is_inserted] =
        tensors_.try_emplace(name, Tensor{name, entry.get<std::string>("dtype"),
                                          entry.at("shape").as_list<std::int64_t>(), file,
                                          data_start + range[0], element_count});
    if (!is_inserted) entry.reject("is also in " + existing->second.file->path().string());
  }

  std::ranges::sort(ranges);
  std::uint64_t end_offset = data_start;
  for (const auto& [begin, end] : ranges) {
    if (begin != end_offset) {
      fail("{} is corrupt: its tensors overlap or leave a gap at byte {}", path.string(),
           end_offset);
    }
    end_offset = end;
  }
  if (end_offset != file->size()) {
    fail("{} is {}: it has {} bytes, and its header describes {}; download or copy it again",
         path.string(), end_offset > file->size() ? "truncated" : "corrupt", file->size(),
         end_offset);
  }
  files_.emplace(path, file);
}

const Tensor& Safetensors::get(std::string_view name, const Shape& shape) const {
  const auto entry = tensors_.find(name);
  if (entry == tensors_.end()) fail("{} lacks the tensor {}", path_.string(), name);
  const Tensor& tensor = entry->second;
  const std::string file = tensor.file->path().string();
  if (tensor.dtype != "F32" && tensor.dtype != "F16" && tensor.dtype != "BF16") {
    fail("{}: {} is stored as {}; use the unquantised model, in F32, F16 or BF16", file, name,
         tensor.dtype);
  }
  if (tensor.shape != shape) {
    fail("{}: {} has the shape {}, but the configuration gives {}", file, name, tensor.shape,
         shape);
  }
  return tensor;
}

std::string Safetensors::compute_digest() const {
  std::string digests;
  for (const auto& [path, file] : files_) digests += file->get_digest();
  return forevec::compute_digest(digests);
}

}  // namespace forevec
