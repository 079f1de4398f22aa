// Tests that a vector depends only on its text and recipe.

#include <thread>

#include "embed/fixture.h"
#include "embed/pipeline.h"

namespace forevec::test {
namespace {

using Invariance = TinyModelTest;

TEST_F(Invariance, Int8IsBitExactAcrossBatchSizesAndThreadCounts) {
  TinyModel{.layer_count = 2}.write(directory.path());
  const Embedder single_thread_embedder(make_options({}, Precision::int8, 1));
  const Embedder two_thread_embedder(make_options({}, Precision::int8, 2));
  Texts filler_texts = {std::string(500, 'x'), "0123456789012345", "🙂🎉🙂🎉"};
  while (filler_texts.size() < 32)
    filler_texts.push_back(std::to_string(filler_texts.size() * 7919));

  for (const std::string& method : all_methods) {
    const auto expected_vector =
        embed_text(single_thread_embedder.with({.method = method}), "parcel");
    for (const int batch_size : {1, 2, 7, 33}) {
      for (const auto& [embedder, text_index] :
           {std::pair(single_thread_embedder, 0), {two_thread_embedder, batch_size - 1}}) {
        Texts texts(filler_texts.begin(), filler_texts.begin() + batch_size - 1);
        texts.insert(texts.begin() + text_index, "parcel");
        EXPECT_EQ(to_vector(embedder.with({.method = method}).embed(texts).vector(text_index)),
                  expected_vector)
            << method << ", text " << text_index << " of " << batch_size;
      }
    }
  }
}

TEST_F(Invariance, PrefixSharingWithMixedRecipesIsBitExact) {
  const Pipeline pipeline(make_options({}, Precision::int8));
  const auto embed_with_all_methods = [&](bool shares_prefixes) {
    std::vector<TokenizedInput> inputs;
    for (const std::string& method : all_methods) {
      for (const char* text : {"the cat", "the cat sat", "the cat", "the dog"}) {
        inputs.push_back(
            pipeline.with_overrides({.method = method}).tokenize_input(text, "", Role::document));
      }
      for (const char* instruction : {"Who?", "Where?"}) {
        inputs.push_back(pipeline.with_overrides({.method = method})
                             .tokenize_input("a", instruction, Role::document));
      }
    }
    BatchBuilder batch_builder(10'000, shares_prefixes);
    for (TokenizedInput& input : inputs) {
      for (Sequence& sequence : input.sequences) EXPECT_TRUE(batch_builder.try_add(sequence));
    }
    batch_builder.run(pipeline.engine(), [] {});
    std::vector<std::vector<float>> vectors;
    for (const TokenizedInput& input : inputs) vectors.push_back(input.postprocess());
    return std::pair(vectors, batch_builder.row_count());
  };
  const auto [shared_vectors, shared_row_count] = embed_with_all_methods(true);
  const auto [unshared_vectors, unshared_row_count] = embed_with_all_methods(false);
  EXPECT_EQ(shared_vectors, unshared_vectors);
  EXPECT_LT(shared_row_count, unshared_row_count * 3 / 4);
}

TEST_F(Invariance, PrefixCacheHitIsBitExact) {
  const Embedder warm_embedder(make_options({}, Precision::int8));
  const Texts texts = {"cold soup", "slow"};
  const std::string long_prefix(150, '=');
  for (const RecipeOptions& recipe :
       std::vector<RecipeOptions>{{.prompt_template = "first {text}.", .layers = "0"},
                                  {.prompt_template = "first {text}.", .layers = "2"},
                                  {.prompt_template = "other {text}.", .layers = "1"},
                                  {.prompt_template = "first {text}.", .positions = "all"},
                                  {.prompt_template = "first {text}.", .site = "value"},
                                  {.prompt_template = long_prefix + "{text}"},
                                  {.method = "echo"}}) {
    const Embeddings expected = Embedder(make_options(recipe, Precision::int8)).embed(texts);
    EXPECT_EQ(embed_text(warm_embedder.with(recipe), texts[0]), to_vector(expected.vector(0)));
    EXPECT_EQ(warm_embedder.with(recipe).embed(texts).values, expected.values);
  }
}

TEST_F(Invariance, CacheablePrefixExcludesText) {
  const Pipeline pipeline(make_options({.method = "echo"}));
  TokenizedInput input = pipeline.tokenize_input("secret", "", Role::document);
  BatchBuilder batch_builder = pipeline.make_batch_builder();
  batch_builder.try_add(input.sequences.front());
  const Batch batch = batch_builder.build_batch();
  EXPECT_EQ(std::string(batch.tokens.begin(), batch.tokens.begin() + batch.cacheable_prefix_length),
            "Text: ");
}

TEST_F(Invariance, BatchedInstructionsMatchSeparateCalls) {
  const Embedder embedder(make_options({}, Precision::int8));
  const Texts texts = {"cold soup", "", "slow service"};
  const Texts instructions = {"Food?", "", "Service?"};
  const Embeddings embeddings = embedder.embed(texts, {.instructions = instructions});
  for (std::size_t text_index = 0; text_index < texts.size(); ++text_index) {
    for (std::size_t instruction_index = 0; instruction_index < instructions.size();
         ++instruction_index) {
      EXPECT_EQ(to_vector(embeddings.vector(text_index, instruction_index)),
                embed_text(embedder, texts[text_index],
                           {.instructions = {instructions[instruction_index]}}));
    }
  }
  EXPECT_NE(to_vector(embeddings.vector(0, 0)), to_vector(embeddings.vector(0, 2)));
  EXPECT_EQ(to_vector(embeddings.vector(0, 1)), embed_text(embedder, texts[0]));
}

TEST_F(Invariance, ConcurrentCallsMatchSequentialCalls) {
  const Embedder embedder(make_options({}, Precision::int8, 2));
  std::vector<std::vector<float>> vectors(all_methods.size());
  const auto embed_with_method = [&](std::size_t index) {
    return embed_text(embedder.with({.method = all_methods[index]}), "parcel");
  };
  std::vector<std::thread> threads;
  for (std::size_t index = 0; index < vectors.size(); ++index) {
    threads.emplace_back([&, index] { vectors[index] = embed_with_method(index); });
  }
  for (std::thread& thread : threads) thread.join();
  for (std::size_t index = 0; index < vectors.size(); ++index) {
    EXPECT_EQ(vectors[index], embed_with_method(index));
  }
}

TEST_F(Invariance, PaddingSettingsDoNotAffectVectors) {
  const Texts texts = {"short", "a much longer text"};
  const Embeddings expected = Embedder(make_options()).embed(texts);
  for (const std::string side : {"left", "right"}) {
    directory.write("tokenizer_config.json", R"({"pad_token": "<|endoftext|>", "padding_side": ")" +
                                                 side + "\"," +
                                                 TinyModel::make_tokenizer_config().substr(1));
    EXPECT_EQ(Embedder(make_options()).embed(texts).values, expected.values);
  }
}

}  // namespace
}  // namespace forevec::test
