#include "rerank/decoder_prompt.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <ranges>

#include "base/fail.h"
#include "ffi/utf8.h"
#include "runtime/loaded_model.h"
#include "tokenizer/chat_template.h"
#include "tokenizer/tokenizer_config.h"

namespace forevec {
namespace {

constexpr int default_max_tokens = 8192;

struct TemplateDefinition {
  std::string_view name;
  std::string plain_template;
  std::string instructed_template;
  std::string_view default_instruction;
  std::array<std::string_view, 2> answers = {"yes", "no"};
  int max_tokens = default_max_tokens;
};

std::string make_followir_template(std::string_view query_fields) {
  return "<s> [INST] You are an expert Google searcher, whose job is to determine if the "
         "following "
         "document is relevant to the query (true/false). Answer using only one word, one of those "
         "two choices.\n\nQuery: " +
         std::string(query_fields) +
         "\nDocument: {text}\nRelevant (only output one word, either \"true\" or \"false\"): "
         "[/INST] ";
}

// The prompts with which these models were trained.
const std::array builtin_templates{
    TemplateDefinition{
        .name = "qwen3-reranker",
        .instructed_template =
            "<|im_start|>system\nJudge whether the Document meets the requirements based on the "
            "Query and the Instruct provided. Note that the answer can only be \"yes\" or "
            "\"no\".<|im_end|>\n<|im_start|>user\n<Instruct>: {instruction}\n<Query>: {query}\n"
            "<Document>: {text}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
        .default_instruction =
            "Given a web search query, retrieve relevant passages that answer the query"},
    TemplateDefinition{.name = "followir",
                       .plain_template = make_followir_template("{query}"),
                       .instructed_template = make_followir_template("{query} {instruction}"),
                       .answers = {"true", "false"},
                       .max_tokens = 2048},
};

bool has_pair_fields(std::string_view source) {
  return std::ranges::all_of(
      std::array{query_field, text_placeholder}, [&](std::string_view field) {
        return source.contains(field) && source.find(field) == source.rfind(field);
      });
}

TemplateDefinition parse_template_option(const std::string& option) {
  const auto* builtin = std::ranges::find(builtin_templates, option, &TemplateDefinition::name);
  if (builtin != builtin_templates.end()) return *builtin;
  require_utf8(option, "the template");
  if (!has_pair_fields(option)) {
    fail("the template {:?} must be qwen3-reranker, followir, or a string with one {} and one {}",
         option, query_field, text_placeholder);
  }
  return option.contains(instruction_placeholder)
             ? TemplateDefinition{.instructed_template = option}
             : TemplateDefinition{.plain_template = option};
}

TemplateDefinition find_template_by_model_name(const Pipeline& pipeline) {
  std::string name = std::filesystem::weakly_canonical(pipeline.name()).filename();
  for (char& byte : name) byte = static_cast<char>(std::tolower(static_cast<unsigned char>(byte)));
  for (const TemplateDefinition& definition : builtin_templates) {
    if (name.contains(definition.name)) return definition;
  }
  fail(
      "{} is not a known reranker; use one such as cross-encoder/ms-marco-MiniLM-L6-v2, or pass "
      "the --template that it was trained with: qwen3-reranker, followir, or a string with {} and "
      "{}",
      pipeline.name(), query_field, text_placeholder);
}

// sentence-transformers renders a pair as messages with the roles `query` and `document`.
TemplateDefinition render_chat_templates(const std::filesystem::path& directory,
                                         const RerankerConfig& config) {
  const std::array<ChatMessage, 3> messages{{{"system", instruction_placeholder},
                                             {"query", query_field},
                                             {"document", text_placeholder}}};
  TemplateDefinition definition{
      .plain_template =
          render_chat(directory, std::span(messages).subspan(1), config.add_generation_prompt),
      .instructed_template = render_chat(directory, messages, config.add_generation_prompt)};
  if (!has_pair_fields(definition.plain_template) ||
      !has_pair_fields(definition.instructed_template)) {
    fail(
        "the chat template in {} must render the query and the document once each; pass --template",
        directory.string());
  }
  if (!definition.instructed_template.contains(instruction_placeholder)) {
    definition.instructed_template.clear();
  }
  return definition;
}

Token find_token(const Pipeline& pipeline, std::string_view token_text) {
  const Tokenizer& tokenizer = pipeline.tokenizer();
  for (const Token token : std::views::iota(0, static_cast<Token>(tokenizer.size()))) {
    if (tokenizer.id_to_token(token) == token_text) return token;
  }
  fail("the vocabulary of {} has no token {:?} to score", pipeline.name(), token_text);
}

}  // namespace

DecoderPrompt choose_decoder_prompt(const Pipeline& pipeline, const RerankerConfig& config,
                                    const std::optional<std::string>& template_option) {
  const std::filesystem::path& directory = pipeline.loaded_model().source.tokenizer;
  const bool is_chat = !template_option && config.uses_chat_template;
  const TemplateDefinition definition = template_option ? parse_template_option(*template_option)
                                        : is_chat       ? render_chat_templates(directory, config)
                                                        : find_template_by_model_name(pipeline);
  // Transformers writes 1e30 for a tokenizer without a limit.
  const auto tokenizer_limit =
      read_tokenizer_config(directory).get<double>("model_max_length", default_max_tokens);
  DecoderPrompt prompt{
      .plain_template = definition.plain_template,
      .instructed_template = definition.instructed_template,
      .default_instruction = std::string(definition.default_instruction),
      .answer_tokens = config.answer_tokens,
      .max_tokens = static_cast<int>(std::clamp<double>(
          tokenizer_limit, 1,
          std::min(definition.max_tokens, pipeline.config().max_position_embeddings)))};
  if (!config.default_instruction.empty() && !prompt.instructed_template.empty()) {
    prompt.default_instruction = config.default_instruction;
  }
  // As in Transformers, even if the template contains BOS too: FollowIR's code passes both.
  if (!is_chat) prompt.prefix_tokens.assign_range(pipeline.tokenizer().get_prefix_special_tokens());
  if (prompt.answer_tokens.empty()) {
    for (const std::string_view answer : definition.answers) {
      prompt.answer_tokens.push_back(find_token(pipeline, answer));
    }
  }
  return prompt;
}

}  // namespace forevec
