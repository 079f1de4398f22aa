#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/command_line.h"
#include "io/sources.h"
#include "io/texts.h"

namespace forevec::cli {

// Throws if there are both `paths` and `inline_texts`.
void check_single_input_kind(const std::vector<std::string>& paths,
                             const std::vector<std::string>& inline_texts);

// Parses the values of --aspect.
std::vector<Aspect> parse_aspects(const std::vector<std::string>& arguments);

// The options that select the input texts.
class InputOptions {
 public:
  explicit InputOptions(CommandLine& parser);
  InputOptions(const InputOptions&) = delete;
  InputOptions& operator=(const InputOptions&) = delete;

  // Call after parsing. Throws if `output` is also an input, unless it is a previous output of
  // `kind` in an input directory.
  [[nodiscard]] TextInput resolve(const std::filesystem::path& output,
                                  OutputKind kind = OutputKind::clusters) const;

  // The same for any number of outputs.
  [[nodiscard]] TextInput resolve_for_outputs(const std::vector<std::string>& outputs,
                                              OutputKind kind) const;

 private:
  TextInput input_;
  std::vector<std::string> paths_;
  std::optional<Format> format_;
  Globs globs_;
};

}  // namespace forevec::cli
