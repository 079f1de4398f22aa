#include "tokenizer/chat_template.h"

#include <fmt/format.h>
#include <forevec-bridge/src/chat_template.rs.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/digest.h"
#include "base/file.h"
#include "ffi/call.h"
#include "tokenizer/tokenizer_config.h"

namespace forevec {
namespace {

// Contains quotes and mixed case, so that a template that escapes the message or changes its case
// is detected.
constexpr std::string_view message_placeholder = "\uE000A \"message\"\uE000";
constexpr std::string_view whitespace_padding = "\u2003";

// The characters that Python's str.strip removes.
constexpr auto whitespace_characters = std::to_array<std::string_view>(
    {" ",      "\t",     "\n",     "\v",     "\f",     "\r",     "\x1c",   "\x1d",
     "\x1e",   "\x1f",   "\u0085", "\u00a0", "\u1680", "\u2000", "\u2001", "\u2002",
     "\u2003", "\u2004", "\u2005", "\u2006", "\u2007", "\u2008", "\u2009", "\u200a",
     "\u2028", "\u2029", "\u202f", "\u205f", "\u3000"});

// Returns the byte size of the first whitespace character that satisfies `predicate`, or 0.
template <class Predicate>
std::size_t match_whitespace_size(const Predicate& predicate) {
  const auto* space = std::ranges::find_if(whitespace_characters, predicate);
  return space == whitespace_characters.end() ? 0 : space->size();
}

std::string format_chat_error_context(const std::filesystem::path& directory) {
  return "cannot use the chat template in " + directory.string();
}

std::string read_chat_template_source(const std::filesystem::path& directory, const Json& config) {
  const auto path = directory / "chat_template.jinja";
  if (std::filesystem::exists(path)) return read_file(path, Json::max_size);
  if (const auto source = config.find("chat_template")) {
    if (!source->is_list()) return source->as<std::string>();
    for (const Json& named_template : source->items()) {
      if (named_template.get<std::string>("name") == "default")
        return named_template.get<std::string>("template");
    }
  }
  fail("the model in {} has no chat template. Choose another template", directory.string());
}

}  // namespace

std::string render_chat(const std::filesystem::path& directory,
                        std::span<const ChatMessage> messages, bool add_generation_prompt) {
  const Json config = read_tokenizer_config(directory);
  const std::string source = read_chat_template_source(directory, config);
  std::vector<ffi::ChatVariable> variables;
  for (const char* role : {"bos_token", "eos_token", "unk_token", "pad_token", "sep_token",
                           "cls_token", "mask_token"}) {
    if (const auto token = find_special_token(config, role)) variables.push_back({role, *token});
  }

  std::vector<ffi::ChatVariable> contents_by_role;
  for (const auto& [role, content] : messages) {
    contents_by_role.push_back({std::string(role), std::string(content)});
  }
  return std::string(call_rust(format_chat_error_context(directory), [&] {
    return ffi::render_chat(to_rust_bytes(source), {variables.data(), variables.size()},
                            {contents_by_role.data(), contents_by_role.size()},
                            add_generation_prompt);
  }));
}

ChatTemplate::ChatTemplate(const std::filesystem::path& directory) {
  const std::string content = fmt::format("{0}{1}{0}", whitespace_padding, message_placeholder);
  const std::string rendered =
      render_chat(directory, std::array{ChatMessage{"user", content}}, true);
  const std::size_t offset = rendered.find(message_placeholder);
  if (offset == std::string::npos || offset != rendered.rfind(message_placeholder)) {
    fail("{}: it drops, repeats or rewrites the message. Choose another template",
         format_chat_error_context(directory));
  }

  prefix_ = rendered.substr(0, offset);
  suffix_ = rendered.substr(offset + message_placeholder.size());
  trims_start_ = !prefix_.ends_with(whitespace_padding);
  trims_end_ = !suffix_.starts_with(whitespace_padding);
  if (!trims_start_) prefix_.resize(prefix_.size() - whitespace_padding.size());
  if (!trims_end_) suffix_.erase(0, whitespace_padding.size());
}

std::string_view ChatTemplate::trim(std::string_view message) const {
  const auto matches_start = [&](std::string_view space) {
    return trims_start_ && message.starts_with(space);
  };
  const auto matches_end = [&](std::string_view space) {
    return trims_end_ && message.ends_with(space);
  };
  while (const std::size_t size = match_whitespace_size(matches_start)) message.remove_prefix(size);
  while (const std::size_t size = match_whitespace_size(matches_end)) message.remove_suffix(size);
  return message;
}

std::string ChatTemplate::compute_digest() const {
  return forevec::compute_digest(
      fmt::format("{} {} {} {}{}", trims_start_, trims_end_, prefix_.size(), prefix_, suffix_));
}

}  // namespace forevec
