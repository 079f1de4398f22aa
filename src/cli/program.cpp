#include "cli/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <exception>
#include <new>
#include <string>
#include <string_view>
#include <vector>

#include "base/fail.h"
#include "cli/commands.h"
#include "frontend/console.h"

namespace forevec::cli {
namespace {

struct Command {
  std::string_view name;
  std::string_view description;
  void (*run)(CommandLine&);
};

constexpr std::array commands{
    Command{"embed", "Turn texts into vectors", run_embed_command},
    Command{"cluster", "Cluster texts under an instruction, name the clusters and plot them",
            run_cluster_command},
    Command{"classify", "Label texts from label names, descriptions or examples",
            run_classify_command},
    Command{"dedupe", "Find and remove rows that repeat an earlier one", run_dedupe_command},
    Command{"index", "Store texts and their vectors in one file, to search", run_index_command},
    Command{"search", "Find rows of an index by keyword, by meaning or by aspect",
            run_search_command},
    Command{"rerank", "Order texts by their relevance to a query", run_rerank_command},
    Command{"eval", "Score methods on public tasks or your own labelled texts", run_eval_command},
    Command{"tune", "Fit a recipe to your data, without training the model", run_tune_command},
    Command{"inspect", "Show attention and attributions for one text or a pair",
            run_inspect_command},
    Command{"train", "Train an embedder: instemb, contrastive or answer", run_train_command},
    Command{"serve", "Serve the OpenAI, TEI and Ollama HTTP APIs", run_serve_command},
    Command{"info", "Show the model, recipe, fingerprint and hardware in use", run_info_command},
};

std::string format_help() {
  std::string text =
      "forevec: instruction-following text embeddings from any open LLM\n\n"
      "Usage: forevec COMMAND [OPTIONS]\n\nCommands:\n";
  for (const Command& command : commands) {
    text += fmt::format("  {:10}{}\n", command.name, command.description);
  }
  return text +
         "\n`forevec COMMAND --help` lists a command's options; `forevec --version` gives the "
         "version.\n\nExample:\n  forevec cluster tickets.csv -i \"What went wrong?\" -o "
         "report.html\n";
}

void dispatch_command(const std::vector<std::string>& arguments) {
  if (arguments.empty()) fail("name a command; see `forevec --help`");
  const std::string& name = arguments[0];
  if (name == "--help" || name == "-h" || name == "help") return print(format_help());
  if (name == "--version") return print("forevec " FOREVEC_VERSION "\n");

  const auto* command = std::ranges::find(commands, name, &Command::name);
  if (command == commands.end()) fail("\"{}\" is not a command; see `forevec --help`", name);
  CommandLine parser("forevec " + name, std::string(command->description),
                     {arguments.begin() + 1, arguments.end()});
  command->run(parser);
}

int report_error(std::string_view message, int status) {
  log_message(fmt::format("forevec: {}", message));
  return status;
}

}  // namespace

int run_program(const std::vector<std::string>& arguments) {
  install_signal_handlers();
  try {
    dispatch_command(arguments);
    return 0;
  } catch (const HelpShown&) {
    return 0;
  } catch (const InputError& error) {
    return report_error(error.what(), 2);
  } catch (const std::bad_alloc&) {
    return report_error("out of memory; try a smaller model or a lower --max-tokens", 1);
  } catch (const std::exception& error) {
    return report_error(error.what(), 1);
  }
}

}  // namespace forevec::cli
