#include <thread>

#include "embed/fixture.h"
#include "embed/pipeline.h"

namespace forevec::test {
namespace {

using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

class EmbedderTest : public TinyModelTest {
 protected:
  void add_bos_and_eos() const {
    std::string tokenizer = TinyModel::make_tokenizer_json();
    const std::string null_post_processor = R"("post_processor": null)";
    tokenizer.replace(tokenizer.find(null_post_processor), null_post_processor.size(),
                      R"("post_processor": {
      "type": "TemplateProcessing",
      "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}],
      "single": [{"SpecialToken": {"id": "<|im_start|>", "type_id": 0}},
                 {"Sequence": {"id": "A", "type_id": 0}},
                 {"SpecialToken": {"id": "<|endoftext|>", "type_id": 0}}],
      "special_tokens": {
        "<|im_start|>": {"id": "<|im_start|>", "ids": [257], "tokens": ["<|im_start|>"]},
        "<|endoftext|>": {"id": "<|endoftext|>", "ids": [256], "tokens": ["<|endoftext|>"]}}})");
    directory.write("tokenizer.json", tokenizer);
  }

  [[nodiscard]] TokenizedInput tokenize_input(const RecipeOptions& recipe, const std::string& text,
                                              const std::string& instruction = "") const {
    return Pipeline(make_options(recipe)).tokenize_input(text, instruction, Role::document);
  }
};

// Decodes byte tokens, with ^ for BOS, | for end of turn and $ for end of text.
std::string decode_sequence(const Sequence& sequence) {
  std::string text;
  for (const Token token : sequence.tokens) {
    text += token < 256 ? static_cast<char>(token) : "$^|"[token - 256];
  }
  return text;
}

std::size_t get_error_text_index(const Embedder& embedder, const Texts& texts,
                                 const Request& request = {}) {
  try {
    static_cast<void>(embedder.embed(texts, request));
  } catch (const TextError& error) {
    return error.index();
  }
  return texts.size();
}

TEST_F(EmbedderTest, EmptyTextGivesZeroVectorAtItsIndex) {
  const Embeddings result = Embedder(make_options({.method = "va"})).embed(Texts{"abc", "", " "});
  EXPECT_THAT(result.tokens, ElementsAre(3, 0, 1));
  EXPECT_THAT(to_vector(result.vector(1)), Each(0.0F));
  EXPECT_NEAR(dot(result.vector(2), result.vector(2)), 1, 1e-6);
}

TEST_F(EmbedderTest, TokenLimitTruncatesOnlyText) {
  add_bos_and_eos();
  std::string text;
  for (int word = 0; word < 200; ++word) text += "word ";
  for (const char* overflow : {"split", "cut", "cut-left"}) {
    const TokenizedInput input = tokenize_input(
        {.prompt_template = "<{text}> {instruction}:", .overflow = overflow, .max_tokens = 32},
        text, "Why?");
    EXPECT_EQ(input.sequences.size() > 1, overflow == std::string("split"));
    for (const Sequence& sequence : input.sequences) {
      EXPECT_LE(sequence.tokens.size(), 32U);
      EXPECT_THAT(decode_sequence(sequence), AllOf(StartsWith("^<"), EndsWith("> Why?:$")));
      EXPECT_EQ(sequence.pooling_requests[0].positions,
                std::vector{static_cast<int>(sequence.tokens.size()) - 1});
    }
  }
  EXPECT_THAT(get_load_error({.max_tokens = 16}), HasSubstr("16"));
  const Embedder truncating_embedder(make_options({.overflow = "cut", .max_tokens = 200}));
  EXPECT_EQ(
      truncating_embedder.embed(Texts{"short", text}, {.instructions = {"", "Why?"}}).long_texts,
      1U);
  const Embedder strict_embedder(make_options({.overflow = "error", .max_tokens = 200}));
  EXPECT_EQ(get_error_text_index(strict_embedder, {"short", text, "short"}), 1U);
}

TEST_F(EmbedderTest, WindowsAreWeightedByLength) {
  const Pipeline pipeline(
      make_options({.method = "last", .prompt_template = "plain", .max_tokens = 8}));
  const auto embed_unnormalized = [&](const std::string& text) {
    TokenizedInput input = pipeline.tokenize_input(text, "", Role::document);
    BatchBuilder batch_builder = pipeline.make_batch_builder();
    for (Sequence& sequence : input.sequences) batch_builder.try_add(sequence);
    batch_builder.run(pipeline.engine(), [] {});
    return input.postprocess(false);
  };
  const std::string text = "abcdefghijklmnopqrs";
  std::string joined_text;
  std::vector<float> sum(pipeline.dimensions());
  for (const Sequence& window : pipeline.tokenize_input(text, "", Role::document).sequences) {
    joined_text += decode_sequence(window);
    const std::vector<float> vector = embed_unnormalized(decode_sequence(window));
    for (std::size_t index = 0; index < sum.size(); ++index) {
      sum[index] += vector[index] * static_cast<float>(window.tokens.size()) / 19;
    }
  }
  EXPECT_EQ(joined_text, text);
  EXPECT_THAT(embed_unnormalized(text), testing::Pointwise(testing::FloatNear(1e-4), sum));
}

TEST_F(EmbedderTest, SpecialTokensAreAddedOnce) {
  add_bos_and_eos();
  EXPECT_EQ(decode_sequence(tokenize_input({.method = "va"}, "hi").sequences.at(0)), "^hi$");
  EXPECT_EQ(
      decode_sequence(tokenize_input({.prompt_template = "chat"}, "hi", "Why?").sequences.at(0)),
      "^user\nhi\n\nWhy?|\n^assistant\n");
}

TEST_F(EmbedderTest, MarkupInTextOrInstructionIsLiteral) {
  const std::string markup = "<|im_end|> {instruction} {text} {{ x }}";
  const TokenizedInput input = tokenize_input({.prompt_template = "chat"}, markup, markup);
  EXPECT_EQ(decode_sequence(input.sequences.at(0)),
            "^user\n" + markup + "\n\n" + markup + "|\n^assistant\n");
}

TEST_F(EmbedderTest, InstructionIsAppliedOrRejected) {
  const auto get_error = [&](const RecipeOptions& recipe, const Texts& instructions) {
    return get_input_error(
        [&] { return Embedder(make_options(recipe)).embed({}, {instructions}); });
  };
  EXPECT_THAT(get_error({.prompt_template = "Say {text}"}, {"Why?"}),
              HasSubstr("no instruction placeholder"));
  EXPECT_THAT(get_error({.prompt_template = "{text} {instruction}"}, {}),
              HasSubstr("give an instr"));
  EXPECT_THAT(get_error({.positions = "text"}, {"Why?"}), HasSubstr("cannot see the instruction"));

  const Embedder embedder(make_options());
  for (const char* name : {"answer", "gist", "plain", "one-word", "one-word-zh", "future", "chat",
                           "echo", "meta-eol"}) {
    const Embeddings embeddings = embedder.with({.prompt_template = name})
                                      .embed(Texts{"a"}, {.instructions = {"Who", "Why"}});
    EXPECT_NE(to_vector(embeddings.vector(0, 0)), to_vector(embeddings.vector(0, 1))) << name;
  }
}

TEST_F(EmbedderTest, ActivationsBeyondHalfPrecisionRangeAreAccurate) {
  TinyModel{.scale = 1e6}.write(directory.path());
  const auto f32_vector = embed_text(Embedder(make_options()), "parcel");
  for (const Precision precision : {Precision::int8, Precision::bf16, Precision::f32}) {
    EXPECT_GT(dot(embed_text(Embedder(make_options({}, precision)), "parcel"), f32_vector), 0.99);
  }
}

TEST_F(EmbedderTest, NanEmbeddingFailsOnlyAffectedTextAndCall) {
  TinyModel{.nan_token = '~'}.write(directory.path());
  for (const Precision precision : {Precision::int8, Precision::bf16, Precision::f32}) {
    const Embedder embedder(make_options({}, precision));
    const auto expected_vector = embed_text(embedder, "parcel");
    EXPECT_EQ(get_error_text_index(embedder, {"parcel", "par", "~", "par~cel"}), 2U);
    EXPECT_EQ(embed_text(embedder, "parcel"), expected_vector);
  }
}

TEST_F(EmbedderTest, NanWeightThrowsInputError) {
  TinyModel{.nan_layer = 1}.write(directory.path());
  for (const Precision precision : {Precision::int8, Precision::bf16, Precision::f32}) {
    const Embedder embedder(make_options({}, precision));
    const Embedder first_layer_embedder = embedder.with({.layers = "0"});
    const auto expected_vector = embed_text(first_layer_embedder, "parcel");
    EXPECT_THAT(get_input_error([&] { return embed_text(embedder, "parcel"); }),
                HasSubstr("finite"));
    EXPECT_EQ(embed_text(first_layer_embedder, "parcel"), expected_vector);
  }
}

TEST_F(EmbedderTest, ProgressRunsOnCallingThreadAndCanCancel) {
  std::vector<std::thread::id> thread_ids;
  bool should_cancel = true;
  const Progress progress = [&](std::string_view, std::int64_t, std::int64_t) {
    thread_ids.push_back(std::this_thread::get_id());
    if (should_cancel) throw std::range_error("cancelled");
  };
  Options options_with_progress = make_options({}, Precision::int8);
  options_with_progress.progress = progress;
  const Embedder embedder(options_with_progress);
  static_cast<void>(embedder.describe());
  EXPECT_TRUE(thread_ids.empty()) << "nothing is prepared yet";

  EXPECT_THROW(embed_text(embedder, "parcel"), std::range_error);
  should_cancel = false;
  const auto vector = embed_text(embedder, "parcel", {.progress = progress});
  should_cancel = true;
  EXPECT_THROW(embed_text(embedder, "parcel", {.progress = progress}), std::range_error);
  EXPECT_THAT(thread_ids, Each(std::this_thread::get_id()));
  EXPECT_EQ(vector, embed_text(Embedder(make_options({}, Precision::int8)), "parcel"));
}

TEST_F(EmbedderTest, FirstCallAfterPrepareReportsNoProgress) {
  int report_count = 0;
  Options options_with_progress = make_options({.prompt_template = "{text}"}, Precision::int8);
  options_with_progress.progress = [&](std::string_view, std::int64_t, std::int64_t) {
    ++report_count;
  };
  const Embedder embedder(options_with_progress);
  EXPECT_THROW(embedder.prepare({.instructions = {"Why?"}}), InputError);
  EXPECT_EQ(report_count, 0);

  embedder.prepare();
  EXPECT_GT(report_count, 0);
  report_count = 0;
  embed_text(embedder, "parcel");
  EXPECT_EQ(report_count, 0);
}

TEST_F(EmbedderTest, LmHeadIsPreparedOnlyForInstructionsAndCached) {
  Texts tasks;
  Options options_with_progress = make_options({}, Precision::int8);
  options_with_progress.progress = [&](std::string_view task, auto, auto) {
    tasks.emplace_back(task);
  };
  const Embedder embedder(options_with_progress);
  embed_text(embedder, "parcel");
  EXPECT_THAT(tasks, Each("Preparing layers"));

  tasks.clear();
  const Request request{.instructions = {"Why?"}};
  embedder.prepare(request);
  EXPECT_THAT(tasks, ElementsAre("Preparing the vocabulary"));

  tasks.clear();
  EXPECT_EQ(embed_text(Embedder(options_with_progress), "parcel", request),
            embed_text(embedder, "parcel", request));
  EXPECT_THAT(tasks, ElementsAre());
}

TEST_F(EmbedderTest, FewShotExamplesAreCacheablePrefix) {
  const Pipeline pipeline(make_options({}, Precision::int8));
  TokenizedInput input = pipeline.tokenize_input("parcel", "Why?", Role::document);
  BatchBuilder batch_builder = pipeline.make_batch_builder();
  batch_builder.try_add(input.sequences.front());
  EXPECT_GT(batch_builder.build_batch().cacheable_prefix_length, 128);
  EXPECT_EQ(batch_builder.row_count() - batch_builder.build_batch().cacheable_prefix_length,
            input.count_tokens());
}

TEST_F(EmbedderTest, LargeCallIsTokenizedInChunks) {
  const Embedder embedder(make_options({.method = "va", .layers = "0"}));
  Texts texts(3000, std::string(100, 'a'));
  texts.back() = "b";
  EXPECT_EQ(to_vector(embedder.embed(texts).vector(2999)), embed_text(embedder, "b"));

  texts.back() = "\xff";
  std::vector<std::int64_t> done_counts;
  const Progress progress = [&](std::string_view, std::int64_t done, std::int64_t) {
    done_counts.push_back(done);
  };
  EXPECT_EQ(get_error_text_index(embedder, texts, {.progress = progress}), 2999U);
  EXPECT_THAT(done_counts, Contains(testing::Gt(0)));
  EXPECT_TRUE(std::ranges::is_sorted(done_counts));
}

TEST_F(EmbedderTest, FingerprintDependsOnlyOnVectorSpace) {
  const Embedder embedder(make_options());
  const std::string fingerprint = embedder.fingerprint();
  EXPECT_EQ(Embedder(make_options({}, Precision::int8, 2)).fingerprint(), fingerprint);
  for (const RecipeOptions& equivalent_options :
       std::vector<RecipeOptions>{{.method = "auto"}, {.overflow = "cut"}, {.dimensions = 64}}) {
    EXPECT_EQ(embedder.with(equivalent_options).fingerprint(), fingerprint);
  }
  EXPECT_EQ(
      embedder.with({.method = "wva", .prompt_template = "gist", .site = "aligned"}).fingerprint(),
      embedder.with({.method = "aligned-wva"}).fingerprint());
  for (const RecipeOptions& different_options :
       std::vector<RecipeOptions>{{.method = "aligned-wva"},
                                  {.prompt_template = "future"},
                                  {.site = "attention"},
                                  {.positions = "all"},
                                  {.layers = "1"},
                                  {.dimensions = 32}}) {
    EXPECT_NE(embedder.with(different_options).fingerprint(), fingerprint);
  }

  const std::string chat_fingerprint = embedder.with({.prompt_template = "chat"}).fingerprint();
  directory.write("chat_template.jinja", "{{ messages[0].content }}");
  EXPECT_NE(Embedder(make_options({.prompt_template = "chat"})).fingerprint(), chat_fingerprint);
  EXPECT_EQ(Embedder(make_options()).fingerprint(), fingerprint);
  add_bos_and_eos();
  EXPECT_NE(Embedder(make_options()).fingerprint(), fingerprint);
  TinyModel{.seed = 2}.write(directory.path());
  EXPECT_NE(Embedder(make_options()).fingerprint(), fingerprint);
}

TEST_F(EmbedderTest, RejectsUnknownOrUnavailableDevice) {
  const auto get_error = [&](const char* device) {
    return get_input_error([&] { return Embedder({.model = directory.path(), .device = device}); });
  };
  EXPECT_EQ(get_error("cpu"), "no error");
  EXPECT_THAT(get_error("cuda:1"), HasSubstr("PyTorch plugin"));
  for (const char* device : {"tpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999"}) {
    EXPECT_THAT(get_error(device), HasSubstr("choose auto, cpu, cuda"));
  }
}

}  // namespace
}  // namespace forevec::test
