#include "io/vector_encoder.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fstream>
#include <ranges>
#include <utility>

#include "base/fail.h"
#include "base/json.h"
#include "io/csv.h"
#include "io/dtype.h"
#include "io/sources.h"

namespace forevec {
namespace {

// The output for one text and instruction. It has no vector if `token_count` is 0.
struct VectorRecord {
  std::string_view id;
  std::string_view instruction;
  int token_count;
  std::span<const float> vector;
  std::string answers;  // A JSON list. Empty unless `has_answers` is set.
};

std::string format_answers(const std::vector<AnswerWord>& words) {
  const auto format_word = [](const AnswerWord& answer) {
    return fmt::format(R"({{"word":{},"probability":{:.4g}}})", format_json_string(answer.word),
                       answer.probability);
  };
  return fmt::format("[{}]", fmt::join(std::views::transform(words, format_word), ","));
}

// Precedes the id, instruction and vector in each intermediate Parquet record.
struct RecordHeader {
  std::uint32_t id_size;
  std::uint32_t instruction_size;
  std::int32_t token_count;
};

std::string make_npy_header(std::uint64_t row_count, std::size_t instruction_count,
                            const DtypeInfo& dtype_info) {
  const std::string instruction_dimension =
      instruction_count > 1 ? fmt::format("{}, ", instruction_count) : "";
  const std::string description = fmt::format(
      "{{'descr': '{}', 'fortran_order': False, 'shape': ({}, {}{}), }}",
      dtype_info.numpy_descriptor, row_count, instruction_dimension, dtype_info.element_count);
  // Version 1.0, then the length of the description, which is padded to a 128-byte header.
  return fmt::format("\x93NUMPY\x01{0}{1}{0}{2:117}\n", '\0', char{118}, description);
}

std::string make_csv_header(std::size_t element_count, bool has_answers) {
  std::string header =
      fmt::format("{}id,instruction,tokens{}", csv_bom, has_answers ? ",answers" : "");
  for (std::size_t index = 0; index < element_count; ++index)
    header += fmt::format(",embedding_{}", index);
  return header + "\r\n";
}

void append_jsonl(std::string& output, const VectorRecord& record, Dtype dtype) {
  output +=
      fmt::format(R"({{"id":{},"instruction":{},"tokens":{},)", format_json_string(record.id),
                  record.instruction.empty() ? "null" : format_json_string(record.instruction),
                  record.token_count);
  if (!record.answers.empty()) output += fmt::format(R"("answers":{},)", record.answers);
  output += R"("embedding":)";
  if (record.token_count == 0) {
    output += "null}\n";
    return;
  }
  output += '[';
  append_formatted_vector(output, record.vector, dtype);
  output += "]}\n";
}

void append_csv(std::string& output, const VectorRecord& record, Dtype dtype) {
  output += fmt::format("{},{},{},", quote_csv_field(record.id),
                        quote_csv_field(record.instruction), record.token_count);
  if (!record.answers.empty()) output += quote_csv_field(record.answers) + ",";
  if (record.token_count > 0) {
    append_formatted_vector(output, record.vector, dtype);
  } else {
    output.append(get_dtype_info(dtype, record.vector.size()).element_count - 1, ',');
  }
  output += "\r\n";
}

void append_binary_record(std::string& output, const VectorRecord& record, Dtype dtype) {
  const RecordHeader header{static_cast<std::uint32_t>(record.id.size()),
                            static_cast<std::uint32_t>(record.instruction.size()),
                            record.token_count};
  output.append(reinterpret_cast<const char*>(&header), sizeof header);
  output.append(record.id).append(record.instruction);
  if (record.token_count > 0) append_encoded_vector(output, record.vector, dtype);
  if (!record.answers.empty()) output += record.answers + "\n";
}

}  // namespace

OutputFormat detect_output_format(const std::filesystem::path& path) {
  const std::string extension = to_lower_case(path.extension().string());
  if (extension == ".npy") return OutputFormat::npy;
  if (extension == ".jsonl") return OutputFormat::jsonl;
  if (extension == ".csv") return OutputFormat::csv;
  if (extension == ".parquet") return OutputFormat::parquet;
  fail("the output \"{}\" must end in .npy, .jsonl, .parquet or .csv", path.string());
}

std::string VectorEncoder::encode_header(std::uint64_t row_count) const {
  const DtypeInfo dtype_info = get_dtype_info(dtype, dimensions);
  if (format == OutputFormat::npy)
    return make_npy_header(row_count, instructions.size(), dtype_info);
  return format == OutputFormat::csv ? make_csv_header(dtype_info.element_count, has_answers) : "";
}

std::string VectorEncoder::encode(std::span<const std::string> ids,
                                  const Embeddings& embeddings) const {
  std::string output;
  for (std::size_t index = 0; index < embeddings.tokens.size(); ++index) {
    const std::size_t text_index = index / embeddings.instructions;
    const std::size_t instruction_index = index % embeddings.instructions;
    const VectorRecord record{
        ids[text_index],
        instructions.empty() ? std::string_view() : instructions[instruction_index],
        embeddings.tokens[index], embeddings.vector(text_index, instruction_index),
        has_answers ? format_answers(embeddings.answers[index]) : ""};
    switch (format) {
      case OutputFormat::npy:
        append_encoded_vector(output, record.vector, dtype);
        break;
      case OutputFormat::jsonl:
        append_jsonl(output, record, dtype);
        break;
      case OutputFormat::csv:
        append_csv(output, record, dtype);
        break;
      case OutputFormat::parquet:
        append_binary_record(output, record, dtype);
        break;
    }
  }
  return output;
}

void VectorEncoder::convert_to_parquet(const std::filesystem::path& records_path,
                                       ParquetWriter::Sink sink) const {
  std::ifstream file(records_path, std::ios::binary);
  const auto read_bytes = [&](std::size_t size) {
    std::string bytes(size, '\0');
    if (!file.read(bytes.data(), static_cast<std::streamsize>(size))) {
      fail<Error>("{} is truncated; delete it and start again", records_path.string());
    }
    return bytes;
  };
  const DtypeInfo dtype_info = get_dtype_info(dtype, dimensions);
  ParquetNames names;
  if (has_answers) names.texts = {"answers"};
  ParquetWriter writer(dtype, dtype_info.element_count, fingerprint, std::move(sink), names);
  for (RecordHeader header{}; file.read(reinterpret_cast<char*>(&header), sizeof header);) {
    const std::string id = read_bytes(header.id_size);
    const std::string instruction = read_bytes(header.instruction_size);
    const std::string vector =
        read_bytes(header.token_count > 0 ? dtype_info.element_count * dtype_info.element_size : 0);
    std::vector<std::string> texts(names.texts.size());
    if (has_answers) std::getline(file, texts.front());
    writer.add_row(id, instruction, header.token_count, vector, texts);
  }
  if (!file.eof()) fail_with_errno("cannot read " + records_path.string());
  writer.finish();
}

}  // namespace forevec
