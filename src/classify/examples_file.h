#pragma once

#include <span>
#include <string>
#include <vector>

#include "forevec/classifier.h"
#include "io/texts.h"

namespace forevec {

struct ExamplesFile {
  std::string path;
  std::string label_column = "label";
  std::string sheet;
};

// Reads the texts from the columns of `input` if the file has them, and else from "text". The
// encoding is that of `input`. Throws if the file is one of `outputs`, or has no labeled text.
std::vector<LabeledText> read_examples_file(const ExamplesFile& file, const TextInput& input,
                                            std::span<const std::string> outputs);

}  // namespace forevec
