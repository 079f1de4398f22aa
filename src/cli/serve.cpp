#include <atomic>
#include <csignal>

#include "base/fail.h"
#include "base/system.h"
#include "cli/commands.h"
#include "frontend/console.h"
#include "serve/server.h"

namespace forevec::cli {
namespace {

std::atomic<bool> stop_requested = false;

// The first signal drains the active requests; a second terminates the process.
void request_stop(int /*signal*/) {
  stop_requested = true;
  std::signal(SIGINT, SIG_DFL);
  std::signal(SIGTERM, SIG_DFL);
}

serve::Alias parse_alias(const std::string& text) {
  const std::size_t separator_offset = text.find('=');
  if (separator_offset == std::string::npos || separator_offset + 1 == text.size()) {
    fail("--alias {:?} needs a name and an instruction, as in service=\"How was the service?\"",
         text);
  }
  return {text.substr(0, separator_offset), text.substr(separator_offset + 1)};
}

serve::Settings read_settings(CommandLine& parser) {
  serve::Settings settings;
  std::vector<std::string> aliases;
  parser.add_options(
      "Options",
      {{"--host", "ADDRESS", "Default: 127.0.0.1. Any other needs a key or --no-auth",
        &settings.host},
       {"--port", "N", "Default: 8080. 0 is any free port", &settings.port, make_range(0)},
       {"--api-key", "KEY",
        "Clients must send it. Prefer FOREVEC_API_KEY, which other users cannot see",
        &settings.api_key},
       {"--no-auth", "", "Accept requests without an API key", &settings.no_auth},
       {"--allow-origin", "ORIGIN",
        "Let pages of this origin call the server, as in app://obsidian.md",
        &settings.allow_lists.origins},
       {"--allow-host", "NAME", "Accept this Host header on loopback, as in host.docker.internal",
        &settings.allow_lists.hosts},
       {"-i,--instruction", "INSTRUCTION", "Default for requests without an instruction",
        &settings.instruction},
       {"--alias", "NAME=INSTRUCTION", "Serve the first model under an instruction as NAME",
        &aliases},
       {"--served-name", "NAME", "Another name for the first model", &settings.served_names},
       {"--max-queue-tokens", "N", "Reject requests above this queue size. Default: 1000000",
        &settings.max_queue_tokens},
       {"--db", "FILE", "Serve this index at /search, and its embedding model under the name index",
        &settings.index_path, non_empty}});
  add_model_option(
      parser, &settings.models,
      "A Hugging Face id, a model directory or a saved embedder. Repeat it to serve several");
  parser.add_options(
      "Model", {{"--reranker", "MODEL",
                 "Serve this model at /rerank. The first also reranks /search. May be repeated",
                 &settings.rerankers, non_empty}});
  add_embedder_options(parser, settings.options);
  parser.parse(
      "Examples:\n"
      "  forevec serve\n"
      "  forevec serve -m my-embedder --alias service=\"How was the service?\"\n"
      "  forevec serve --db docs.db --reranker cross-encoder/ms-marco-MiniLM-L6-v2\n"
      "  FOREVEC_API_KEY=secret forevec serve --host 0.0.0.0");

  if (settings.port > 65535) fail("--port {} is over 65535", settings.port);
  if (!settings.api_key) settings.api_key = get_environment_variable("FOREVEC_API_KEY");
  for (const std::string& alias : aliases) settings.aliases.push_back(parse_alias(alias));
  settings.options.progress = make_progress_bar();
  return settings;
}

}  // namespace

void run_serve_command(CommandLine& parser) {
  serve::Server server(read_settings(parser));
  std::signal(SIGINT, request_stop);
  std::signal(SIGTERM, request_stop);
  log_message("Serving " + server.registry().format_names() + " at " + server.url());
  server.run(stop_requested, log_message);
}

}  // namespace forevec::cli
