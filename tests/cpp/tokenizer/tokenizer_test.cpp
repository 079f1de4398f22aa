#include "tokenizer/tokenizer.h"

#include <gmock/gmock.h>

#include <thread>

#include "support/input_error.h"
#include "support/tiny_tokenizer.h"
#include "tokenizer/chat_template.h"

namespace forevec::test {
namespace {

using testing::HasSubstr;

TEST(Tokenizer, IgnoresStoredPaddingAndTruncation) {
  const Tokenizer tokenizer = TinyTokenizer().load();
  EXPECT_EQ(format_tokens(tokenizer, tokenizer.encode("the cat sat")), "▁the ▁ c at ▁ s at");
}

TEST(Tokenizer, DecodeInvertsEncode) {
  const Tokenizer tokenizer = TinyTokenizer().load();
  EXPECT_EQ(tokenizer.decode(tokenizer.encode("a  b\t\r\n你好 🙂", false)), "a  b\t\r\n你好 🙂");
  EXPECT_THAT(get_input_error([&] { return tokenizer.id_to_token(-1); }), HasSubstr("no token"));
  EXPECT_THAT(get_input_error([&] { return tokenizer.encode("ab\xff"); }), HasSubstr("byte 3"));
}

TEST(Tokenizer, AppendsEosWhenConfigSetsAddEosToken) {
  const std::string config = R"({"eos_token": {"content": "</s>"}, "add_eos_token": true})";
  for (const bool adds_eos : {false, true}) {
    const Tokenizer tokenizer = TinyTokenizer{.adds_eos = adds_eos, .config = config}.load();
    EXPECT_EQ(format_tokens(tokenizer, tokenizer.get_prefix_special_tokens()), "<s>");
    EXPECT_EQ(format_tokens(tokenizer, tokenizer.get_suffix_special_tokens()), "</s>");
  }
  const TinyTokenizer missing_eos_tokenizer{.config = R"({"add_eos_token": true})"};
  EXPECT_THAT(get_input_error([&] { return missing_eos_tokenizer.load(); }),
              HasSubstr("eos_token"));
}

TEST(Tokenizer, DigestDependsOnlyOnSettingsThatAffectIds) {
  const auto compute_config_digest = [](const std::string& setting) {
    return TinyTokenizer{.config = R"({"eos_token": "</s>", )" + setting + "}"}.load().digest();
  };
  EXPECT_EQ(compute_config_digest(R"("padding_side": "left")"), TinyTokenizer().load().digest());
  EXPECT_NE(compute_config_digest(R"("add_eos_token": true)"), TinyTokenizer().load().digest());
  EXPECT_NE(TinyTokenizer{.prepend_scheme = "never"}.load().digest(),
            TinyTokenizer().load().digest());
}

TEST(Tokenizer, ConcurrentEncodeIsThreadSafe) {
  const Tokenizer tokenizer = TinyTokenizer().load();
  std::vector<std::thread> threads;
  for (const std::string text : {"the cat", "a hat at the sea", "é🙂"}) {
    threads.emplace_back([&, text, expected = tokenizer.encode(text)] {
      for (int iteration = 0; iteration < 2000; ++iteration)
        ASSERT_EQ(tokenizer.encode(text), expected);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST(Tokenizer, ErrorNamesInvalidFile) {
  const TemporaryDirectory directory;
  const auto get_error = [&] {
    return get_input_error([&] { return Tokenizer(directory.path()); });
  };
  EXPECT_THAT(get_error(), HasSubstr("tokenizer.json is missing"));
  directory.write("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(get_error(), HasSubstr("Git LFS"));
  for (const std::string& file :
       {TinyTokenizer().make_tokenizer_json().substr(0, 900), std::string("[]"),
        std::string("\xff"), std::string(R"({"model": {"merges": ["a b"], "vocab": {"a": 0}}})"),
        std::string(R"({"model": {}, "added_tokens": [3]})")}) {
    directory.write("tokenizer.json", file);
    EXPECT_THAT(get_error(), HasSubstr("cannot load " + (directory / "tokenizer.json").string()));
  }
}

ChatTemplate make_chat_template(std::string_view source) {
  const TemporaryDirectory directory;
  directory.write("tokenizer_config.json",
                  R"({"bos_token": "<s>", "chat_template": "overridden"})");
  directory.write("chat_template.jinja", source);
  return ChatTemplate(directory.path());
}

TEST(ChatTemplate, UsesFixedDateAndDisablesThinking) {
  const ChatTemplate chat = make_chat_template(
      "{{ bos_token }}{{ strftime_now('%d %b %Y') }}[{{ messages[0].content }}]"
      "{% generation %}{{ 'think' if enable_thinking is not false }}{% endgeneration %}"
      "{{ 'go'.upper() if add_generation_prompt }}");
  EXPECT_EQ(chat.prefix(), "<s>26 Jul 2024[");
  EXPECT_EQ(chat.suffix(), "]GO");
}

TEST(ChatTemplate, TrimMatchesTemplateFilter) {
  const auto trim_with_filter = [](const std::string& filter) {
    return make_chat_template(" {{ messages[0].content" + filter + " }} ").trim("\n\u3000a b\x1f ");
  };
  EXPECT_EQ(trim_with_filter(""), "\n\u3000a b\x1f ");
  EXPECT_EQ(trim_with_filter(" | trim"), "a b");
  EXPECT_EQ(trim_with_filter(".rstrip()"), "\n\u3000a b");
}

TEST(ChatTemplate, RejectsUnsupportedTemplates) {
  const auto get_error = [](std::string_view source) {
    return get_input_error([&] { return make_chat_template(source); });
  };
  EXPECT_THAT(get_error("{{ messages[0].content | upper }}"), HasSubstr("rewrites"));
  EXPECT_THAT(get_error("{{ messages[0].content * 2 }}"), HasSubstr("repeats"));
  EXPECT_THAT(get_error("{{ raise_exception('needs a system turn') }}"),
              HasSubstr("a system turn"));
  EXPECT_THAT(get_error("{% if %}"), HasSubstr("syntax"));
  EXPECT_THAT(
      get_error("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"),
      HasSubstr("fuel"));
  EXPECT_THAT(get_error("{% set n = namespace(s='ab') %}"
                        "{% for a in range(27) %}{% set n.s = n.s ~ n.s %}{% endfor %}"),
              HasSubstr("fuel"));
  const TemporaryDirectory directory;
  EXPECT_THAT(get_input_error([&] { return ChatTemplate(directory.path()); }),
              HasSubstr("no chat template"));
}

}  // namespace
}  // namespace forevec::test
