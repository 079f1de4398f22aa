#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace forevec {

struct ChatMessage {
  std::string_view role;
  std::string_view content;
};

// Renders `messages` with the chat template in `directory`. Special tokens in `messages` are not
// escaped, so they must not contain user input.
std::string render_chat(const std::filesystem::path& directory,
                        std::span<const ChatMessage> messages, bool add_generation_prompt);

// The prefix and suffix that a model's chat template adds to one user message, with the generation
// prompt, thinking disabled and a fixed date. The template is rendered once with a placeholder, so
// it never receives user text.
class ChatTemplate {
 public:
  // Reads the template from chat_template.jinja or tokenizer_config.json. Throws InputError if
  // neither has one.
  explicit ChatTemplate(const std::filesystem::path& directory);

  [[nodiscard]] const std::string& prefix() const { return prefix_; }
  [[nodiscard]] const std::string& suffix() const { return suffix_; }

  // Returns `message` without the whitespace that the template trims.
  [[nodiscard]] std::string_view trim(std::string_view message) const;

  [[nodiscard]] std::string compute_digest() const;

 private:
  std::string prefix_;
  std::string suffix_;
  bool trims_start_ = false;
  bool trims_end_ = false;
};

}  // namespace forevec
