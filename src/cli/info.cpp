#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "embed/describe.h"
#include "frontend/console.h"

namespace forevec::cli {
namespace {

using nlohmann::ordered_json;

// Nested strings stay JSON-quoted, which shows a template's spaces and line breaks.
std::string format_outline(const ordered_json& object, int indent) {
  std::string text;
  for (const auto& [key, value] : object.items()) {
    if (value.is_null()) continue;
    text += std::string(indent, ' ');
    if (value.is_object()) {
      text += key + "\n" + format_outline(value, indent + 2);
    } else {
      const bool is_unquoted = value.is_string() && indent == 0;
      text += fmt::format("{:{}} {}\n", key, std::max(1, 15 - indent),
                          is_unquoted ? value.get<std::string>() : value.dump());
    }
  }
  return text;
}

}  // namespace

void run_info_command(CommandLine& parser) {
  Options options{.progress = make_progress_bar()};
  bool output_json = false;
  add_json_option(parser, &output_json);
  add_model_option(parser, &options.model);
  add_embedder_options(parser, options);
  parser.parse("Example:\n  forevec info -m HuggingFaceTB/SmolLM2-135M-Instruct --method va");

  const Embedder embedder(options);
  print(output_json ? embedder.describe() + "\n"
                    : format_outline(describe_pipeline(embedder.pipeline()), 0));
}

}  // namespace forevec::cli
