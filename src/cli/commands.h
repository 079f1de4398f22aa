#pragma once

#include "cli/command_line.h"

// The subcommands listed in program.cpp, one per source file. Each declares and parses its options,
// runs, and throws on failure.
namespace forevec::cli {

void run_classify_command(CommandLine& parser);
void run_cluster_command(CommandLine& parser);
void run_dedupe_command(CommandLine& parser);
void run_embed_command(CommandLine& parser);
void run_eval_command(CommandLine& parser);
void run_index_command(CommandLine& parser);
void run_info_command(CommandLine& parser);
void run_inspect_command(CommandLine& parser);
void run_rerank_command(CommandLine& parser);
void run_search_command(CommandLine& parser);
void run_serve_command(CommandLine& parser);
void run_train_command(CommandLine& parser);
void run_tune_command(CommandLine& parser);

}  // namespace forevec::cli
