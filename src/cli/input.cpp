#include "cli/input.h"

#include <algorithm>

#include "base/fail.h"
#include "io/sources.h"

namespace forevec::cli {

void check_single_input_kind(const std::vector<std::string>& paths,
                             const std::vector<std::string>& inline_texts) {
  if (paths.empty() || inline_texts.empty()) return;
  fail("there is both --text and the file \"{}\"; give one kind, and quote a text with spaces",
       paths[0]);
}

std::vector<Aspect> parse_aspects(const std::vector<std::string>& arguments) {
  std::vector<Aspect> aspects;
  for (const std::string& argument : arguments) {
    const std::size_t separator_offset = argument.find('=');
    if (separator_offset == 0 || separator_offset == std::string::npos) {
      fail("--aspect is \"{}\", but must be NAME=INSTRUCTION", argument);
    }
    const std::string name = argument.substr(0, separator_offset);
    if (std::ranges::count(aspects, name, &Aspect::name) > 0) {
      fail("--aspect names \"{}\" twice", name);
    }
    aspects.push_back({name, argument.substr(separator_offset + 1)});
  }
  return aspects;
}

InputOptions::InputOptions(CommandLine& parser) {
  add_file_options(parser, paths_, globs_.include, globs_.exclude, &input_.texts);
  add_text_column_options(parser, "Input", input_.columns, input_.id_column);
  add_table_options(parser, "Input", format_, input_.table);
}

TextInput InputOptions::resolve(const std::filesystem::path& output, OutputKind kind) const {
  if (paths_.empty() && input_.texts.empty()) {
    fail("there is no input; name a file, a directory or - for standard input, or pass --text");
  }
  check_single_input_kind(paths_, input_.texts);
  TextInput input = input_;
  input.sources = find_sources(paths_, format_, output,
                               {.reads_markdown = true, .globs = globs_, .output_kind = kind});
  if (!paths_.empty() && input.sources.empty()) {
    fail("--include and --exclude select none of the input files");
  }
  input.prefix_ids_with_source =
      paths_.size() > 1 || (!paths_.empty() && input.sources[0].path != paths_[0]);
  return input;
}

TextInput InputOptions::resolve_for_outputs(const std::vector<std::string>& outputs,
                                            OutputKind kind) const {
  TextInput input = resolve("/dev/stdout", kind);
  for (const std::string& output : outputs) {
    const std::vector<Source> others = resolve(output, kind).sources;
    std::erase_if(input.sources, [&](const Source& source) {
      return !std::ranges::contains(others, source.path, &Source::path);
    });
  }
  return input;
}

}  // namespace forevec::cli
