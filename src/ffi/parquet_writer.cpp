#include "ffi/parquet_writer.h"

#include <forevec-bridge/src/parquet_writer.rs.h>

#include <utility>

#include "ffi/call.h"

namespace forevec {
namespace {

constexpr std::string_view parquet_error_context = "cannot encode Parquet";

rust::Vec<rust::String> to_rust_strings(const std::vector<std::string>& texts) {
  rust::Vec<rust::String> rust_strings;
  for (const std::string& text : texts) rust_strings.push_back(rust::String::lossy(text));
  return rust_strings;
}

}  // namespace

struct ParquetWriter::Encoder {
  rust::Box<ffi::ParquetWriter> writer;
};

ParquetWriter::ParquetWriter(Dtype dtype, std::size_t element_count, const std::string& fingerprint,
                             Sink sink, const ParquetNames& names)
    : sink_(std::move(sink)) {
  const auto element = static_cast<ffi::Element>(dtype);  // The enumerators have the same order.
  const rust::Vec<rust::String> text_names = to_rust_strings(names.texts);
  encoder_ = std::make_unique<Encoder>(Encoder{call_rust<Error>(parquet_error_context, [&] {
    return ffi::new_parquet_writer(element, element_count, fingerprint, names.number,
                                   {text_names.data(), text_names.size()});
  })});
}

ParquetWriter::~ParquetWriter() = default;

void ParquetWriter::add_row(std::string_view id, std::string_view instruction, int number,
                            std::string_view vector, const std::vector<std::string>& texts) {
  const rust::Vec<rust::String> cells = to_rust_strings(texts);
  call_rust<Error>(parquet_error_context, [&] {
    encoder_->writer->add_row(to_rust_bytes(id), to_rust_bytes(instruction), number,
                              to_rust_bytes(vector), {cells.data(), cells.size()});
  });
  flush_to_sink();
}

void ParquetWriter::finish() {
  call_rust<Error>(parquet_error_context, [&] { encoder_->writer->finish(); });
  flush_to_sink();
}

void ParquetWriter::flush_to_sink() {
  const rust::Vec<std::uint8_t> bytes = encoder_->writer->take_bytes();
  sink_({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace forevec
