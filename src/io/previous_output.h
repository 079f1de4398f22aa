#pragma once

#include <cstdint>
#include <filesystem>

namespace forevec {

// The output type of a job: vectors from `embed`, or the result table of `cluster`, `classify` or
// `dedupe`.
enum class OutputKind : std::uint8_t { other, vectors, clusters, labels, duplicates };

// Whether the file is empty, or has the columns and the serialization of an output of this `kind`.
// Such a file may be replaced even if it is in an input directory.
bool is_previous_output(const std::filesystem::path& path, OutputKind kind);

}  // namespace forevec
