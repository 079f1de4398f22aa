#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "ffi/parquet_writer.h"
#include "forevec/embedder.h"

namespace forevec {

enum class OutputFormat : std::uint8_t { npy, jsonl, csv, parquet };

// Throws for an unknown extension.
OutputFormat detect_output_format(const std::filesystem::path& path);

// Encodes vectors as file bytes: a header, then chunks of rows. It is stateless, so a job can
// resume at any chunk.
//
// Parquet does not support appending, so its chunks are binary records for `convert_to_parquet`.
struct VectorEncoder {
  OutputFormat format = OutputFormat::jsonl;
  Dtype dtype = Dtype::float32;
  std::vector<std::string> instructions;  // An empty list equals {""}.
  std::size_t dimensions = 0;
  std::string fingerprint;
  bool has_answers = false;  // Adds the column `answers`, from `Embeddings::answers`. Not for .npy.

  // The size is independent of `row_count`, so the header can be rewritten once that is known.
  [[nodiscard]] std::string encode_header(std::uint64_t row_count) const;

  [[nodiscard]] std::string encode(std::span<const std::string> ids,
                                   const Embeddings& embeddings) const;

  void convert_to_parquet(const std::filesystem::path& records_path,
                          ParquetWriter::Sink sink) const;
};

}  // namespace forevec
