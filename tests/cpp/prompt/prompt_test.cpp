#include "prompt/prompt.h"

#include <gmock/gmock.h>

#include <random>

#include "prompt/spans.h"
#include "support/input_error.h"
#include "support/tiny_tokenizer.h"

namespace forevec::test {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

std::span<const Token> get_text_tokens(const Window& window, std::size_t index = 0) {
  const TokenSpan text_span = window.text_spans.at(index);
  return std::span(window.tokens).subspan(text_span.begin, text_span.end - text_span.begin);
}

// Formats the window's tokens, with brackets around each occurrence of the text.
std::string format_window(const Tokenizer& tokenizer, const Window& window) {
  std::string result;
  for (int token_index = 0; token_index < std::ssize(window.tokens); ++token_index) {
    if (token_index > 0) result += ' ';
    for (const TokenSpan text_span : window.text_spans)
      result += text_span.begin == token_index && text_span.end > token_index ? "[" : "";
    result += tokenizer.id_to_token(window.tokens[token_index]);
    for (const TokenSpan text_span : window.text_spans)
      result += text_span.end == token_index + 1 && text_span.begin <= token_index ? "]" : "";
  }
  return result;
}

std::string format_prompt(const TinyTokenizer& definition, std::string_view template_source,
                          std::string_view text, std::string_view instruction = "",
                          const std::optional<ChatTemplate>& chat = std::nullopt) {
  const Tokenizer tokenizer = definition.load();
  const Prompt prompt(tokenizer, template_source, instruction, 100, chat);
  return format_window(tokenizer, prompt.make_windows(text, Overflow::error).at(0));
}

ChatTemplate make_trimming_chat_template() {
  const TemporaryDirectory directory;
  directory.write("chat_template.jinja", "<s>u:{{ messages[0].content | trim }}<end>b:");
  return ChatTemplate(directory.path());
}

std::string repeat_text(std::string_view text, int repeat_count) {
  std::string result;
  for (int count = 0; count < repeat_count; ++count) result += text;
  return result;
}

TEST(Prompt, LongTemplateMatchesTokenizationOfEntirePrompt) {
  for (const char* scheme : {"first", "always", "never"}) {
    const Tokenizer tokenizer = TinyTokenizer{.prepend_scheme = scheme}.load();
    for (const char* line : {"the cat sat.'\n", "a<end> hat\n\n", "é \n"}) {
      const std::string source = "<s>" + repeat_text(line, 99) + "'{text}' {instruction} {text}";
      const Prompt prompt(tokenizer, source, "at", 2000);
      for (const char* text : {"", "ab.", " the\n<end>"}) {
        const Window expected =
            tokenize(tokenizer, PromptTemplate(source, "at", std::nullopt).render(text));
        const Window window = prompt.make_windows(text, Overflow::error).at(0);
        EXPECT_EQ(window.tokens, expected.tokens);
        EXPECT_EQ(window.text_spans, expected.text_spans);
      }
    }
  }
}

TEST(Prompt, StraddlingTokenBelongsToText) {
  EXPECT_EQ(format_prompt({}, "x'{text}'y", "ab."), "<s> ▁ x ['a b .'] y");
  EXPECT_EQ(format_prompt({}, "x: {text}", "the"), "<s> ▁ x : [▁the]");
  EXPECT_EQ(format_prompt({}, "{text}:{instruction}:{text}.", "the", "x"),
            "<s> [▁the] : x : [t he] .");
}

TEST(Prompt, TextSpansAreCorrectAfterNormalization) {
  const TinyTokenizer nfc_tokenizer{.normalizer = R"({"type": "NFC"})"};
  EXPECT_EQ(format_prompt(nfc_tokenizer, "e\u0301e\u0301:{text}:x", "e\u0301e\u0301"),
            "<s> ▁ é é : [é é] : x");
  EXPECT_EQ(format_prompt(nfc_tokenizer, "xe{text}:", "\u0301b"), "<s> ▁ x [é b] :");
}

TEST(Prompt, OnlyFirstRangeGetsLeadingSpace) {
  EXPECT_EQ(format_prompt({}, "{text}<end>the", "the"), "<s> [▁the] <end> t he");
  EXPECT_EQ(format_prompt({}, "{text}", " the"), "<s> [▁the]");
  EXPECT_EQ(format_prompt({}, "<end>{text}", "the"), "<s> <end> [t he]");
  EXPECT_EQ(format_prompt({.prepend_scheme = "always"}, "{text}<end>the", "the"),
            "<s> [▁the] <end> ▁the");
}

TEST(Prompt, SpecialTokenMayStripTextWhitespace) {
  EXPECT_EQ(format_prompt({.strips_whitespace = true}, "<end>{text}<end>", " b "),
            "<s> <end> [b] <end>");
}

TEST(Prompt, AddsBosAndEosOnce) {
  const TinyTokenizer eos_tokenizer{.prepend_scheme = "never", .adds_eos = true};
  EXPECT_EQ(format_prompt(eos_tokenizer, "{text}", "b"), "<s> [b] </s>");
  EXPECT_EQ(format_prompt(eos_tokenizer, "<s>{text}</s>", "b"), "<s> [b] </s>");
  EXPECT_EQ(format_prompt(eos_tokenizer, "{text}", " b\n", "", make_trimming_chat_template()),
            "<s> u : [b] <end> b :");
}

TEST(Prompt, SpecialTokensInUserInputAreLiteral) {
  const TinyTokenizer no_prepend_tokenizer{.prepend_scheme = "never"};
  EXPECT_EQ(format_prompt(no_prepend_tokenizer, "{text}{instruction}", "</s>", "<s>"),
            "<s> [< / s >] < s >");
  EXPECT_EQ(format_prompt(no_prepend_tokenizer, "<{text}>", "end"), "<s> < [e n d] >");
  EXPECT_EQ(
      format_prompt(no_prepend_tokenizer, "{x}{text}{instruction}", "{instruction}", "{text}"),
      "<s> { x } [{ i n s t r u c t i o n }] { t e x t }");
  EXPECT_EQ(format_prompt(no_prepend_tokenizer, "{text}", "{{x}}<end>", "",
                          make_trimming_chat_template()),
            "<s> u : [{ { x } } < e n d >] <end> b :");
}

TEST(Prompt, TokenLimitTruncatesOnlyText) {
  const Tokenizer tokenizer = TinyTokenizer{.adds_eos = true}.load();
  const Prompt prompt(tokenizer, "x:{text}:{instruction}", "why", 32);
  const std::string text = "b" + repeat_text(" the", 200) + "c";
  const auto format_first_window = [&](Overflow overflow) {
    return format_window(tokenizer, prompt.make_windows(text, overflow).at(0));
  };
  EXPECT_EQ(format_first_window(Overflow::truncate),
            "<s> ▁ x : [b" + repeat_text(" ▁the", 22) + "] : w h y </s>");
  EXPECT_EQ(format_first_window(Overflow::truncate_tokens),
            format_first_window(Overflow::truncate));
  EXPECT_EQ(format_first_window(Overflow::truncate_left),
            "<s> ▁ x : [" + repeat_text("▁the ", 22) + "c] : w h y </s>");
  EXPECT_THAT(get_input_error([&] { return format_first_window(Overflow::error); }),
              HasSubstr("limit of 32"));
}

TEST(Prompt, OnlyTruncateTokensSplitsCharacter) {
  const Tokenizer tokenizer = TinyTokenizer{.prepend_scheme = "never", .adds_eos = true}.load();
  const Prompt prompt(tokenizer, "{text}", "", 5);
  EXPECT_EQ(format_window(tokenizer, prompt.make_windows("b🙂", Overflow::truncate).at(0)),
            "<s> [b] </s>");
  EXPECT_EQ(format_window(tokenizer, prompt.make_windows("b🙂", Overflow::truncate_tokens).at(0)),
            "<s> [b <0xF0> <0x9F>] </s>");
}

TEST(Prompt, SplitsIntoEqualWindowsAtWordBoundaries) {
  const Tokenizer tokenizer = TinyTokenizer().load();
  const auto windows =
      Prompt(tokenizer, "{text}", "", 31).make_windows(repeat_text(" cb", 11), Overflow::split);
  ASSERT_EQ(windows.size(), 2);
  EXPECT_EQ(tokenizer.decode(get_text_tokens(windows[0])), repeat_text(" cb", 5));
  EXPECT_EQ(tokenizer.decode(get_text_tokens(windows[1])), repeat_text(" cb", 6));
  EXPECT_FLOAT_EQ(windows[0].weight, 5.0F / 11);
}

TEST(Prompt, RejectsInvalidTemplateLimitAndEncoding) {
  const Tokenizer tokenizer = TinyTokenizer().load();
  const auto get_error = [&](std::string_view template_source, std::string_view instruction,
                             int max_tokens, std::string_view text) {
    return get_input_error([&] {
      return Prompt(tokenizer, template_source, instruction, max_tokens)
          .make_windows(text, Overflow::truncate);
    });
  };
  EXPECT_THAT(get_error("{txt}", "", 32, "a"), HasSubstr("no {text}"));
  EXPECT_THAT(get_error("{instruction}{text}", repeat_text("b", 40), 32, "a"),
              HasSubstr("leaving none"));
  EXPECT_THAT(get_error("{text}", "", -1, "a"), HasSubstr("leaving none"));
  EXPECT_THAT(get_error("{text}", "", 3, "🙂"), HasSubstr("one character"));
  EXPECT_THAT(get_error("{text}", "\xc3", 32, "a"),
              HasSubstr("the instruction is not valid UTF-8"));
  EXPECT_THAT(get_error("{text}", "", 8, repeat_text("a", 999) + "\xff"), HasSubstr("byte 1000"));
}

TEST(Prompt, TruncatesTenMegabyteText) {
  const Tokenizer tokenizer = TinyTokenizer().load();
  const Prompt prompt(tokenizer, "{text}", "", 64);
  const std::string text = "b" + std::string(std::size_t{10} << 20, 'x') + "c";
  EXPECT_THAT(format_window(tokenizer, prompt.make_windows(text, Overflow::truncate).at(0)),
              StartsWith("<s> [▁ b x"));
  EXPECT_THAT(format_window(tokenizer, prompt.make_windows(text, Overflow::truncate_left).at(0)),
              EndsWith("x c]"));
}

TEST(Prompt, RandomTextWindowsFitLimitAndCoverText) {
  const Tokenizer tokenizer = TinyTokenizer{.prepend_scheme = "never", .adds_eos = true}.load();
  const std::vector<std::string> fragments = {" the",  "at",     " ",  "  ",     "\r\n",
                                              "\t",    "é",      "你", "🙂",     "</s>",
                                              "<end>", "{text}", ".'", "e\u0301"};
  std::mt19937 random(7);
  for (int iteration = 0; iteration < 300; ++iteration) {
    std::string text;
    for (auto count = 1 + (random() % 60); count > 0; --count)
      text += fragments[random() % fragments.size()];
    const std::size_t max_tokens = 14 + (random() % 50);
    const bool repeats_text = iteration % 2 == 0;
    SCOPED_TRACE(fmt::format("{} in {} tokens", text, max_tokens));
    const Prompt prompt(tokenizer, repeats_text ? "x{text}:{text}<end>" : "x{text}<end>", "",
                        static_cast<int>(max_tokens));

    const auto decode_text = [&](const Window& window) {
      EXPECT_LE(window.tokens.size(), max_tokens);
      const std::string window_text =
          tokenizer.decode(get_text_tokens(window, repeats_text ? 1 : 0));
      const std::string body = "x" + window_text + (repeats_text ? ":" + window_text : "");
      EXPECT_EQ(format_tokens(tokenizer, window.tokens),
                "<s> " + format_tokens(tokenizer, tokenizer.encode(body)) + " <end> </s>");
      return window_text;
    };
    std::string joined_text;
    float weight_sum = 0;
    for (const Window& window : prompt.make_windows(text, Overflow::split)) {
      joined_text += decode_text(window);
      weight_sum += window.weight;
      EXPECT_EQ(window.is_complete, decode_text(window) == text);
    }
    EXPECT_EQ(joined_text, text);
    EXPECT_NEAR(weight_sum, 1, 1e-5);
    const Window truncated_window = prompt.make_windows(text, Overflow::truncate).at(0);
    EXPECT_THAT(text, StartsWith(decode_text(truncated_window)));
    EXPECT_EQ(truncated_window.is_complete, decode_text(truncated_window) == text);
    EXPECT_THAT(text,
                EndsWith(decode_text(prompt.make_windows(text, Overflow::truncate_left).at(0))));
  }
}

}  // namespace
}  // namespace forevec::test
