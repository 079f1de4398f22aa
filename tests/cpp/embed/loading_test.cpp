#include "embed/fixture.h"
#include "model/model.h"
#include "recipe/sentence_transformers.h"

namespace forevec::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class LoadingTest : public TinyModelTest {
 protected:
  // Makes the tiny model a sentence-transformers model. `extra_modules` is appended to
  // modules.json.
  void write_pooling_config(const std::string& pooling,
                            const std::string& extra_modules = "") const {
    directory.write("modules.json", R"([{"type": "a.Transformer", "path": ""},
                                     {"type": "a.Pooling", "path": "1_Pooling"})" +
                                        extra_modules + "]");
    directory.write("1_Pooling/config.json", pooling);
  }

  [[nodiscard]] Recipe load_pretrained_recipe(const std::string& name = "") const {
    return find_pretrained_recipe({directory.path(), name}, read_model_config(directory.path()),
                                  Tokenizer(directory.path()))
        .value()
        .recipe;
  }

  void write_saved_embedder(const std::string& extra_keys) const {
    directory.write("saved/forevec.json", R"({"format": 1, "max_tokens": 100,
      "documents": {"instructed": ["{text} {instruction}"]},
      "queries": {"instructed": ["? {text} {instruction}"]}, "instruction": "Why?",
      "read_out": {"site": "value", "layers": [1], "positions": "all"})" +
                                              extra_keys + "}");
  }

  [[nodiscard]] Embedder load_saved_embedder() const {
    return Embedder({.model = directory / "saved", .precision = Precision::f32});
  }
};

TEST_F(LoadingTest, SavedEmbedderProvidesTemplatesAndInstruction) {
  write_saved_embedder(R"(, "model": "..")");
  const Embedder reference_embedder(make_options({.method = "va", .layers = "1"}));
  EXPECT_EQ(embed_text(load_saved_embedder(), "a"), embed_text(reference_embedder, "a Why?"));
  EXPECT_EQ(embed_text(load_saved_embedder(), "a", {.instructions = {"Who?"}, .role = Role::query}),
            embed_text(reference_embedder, "? a Who?"));
}

TEST_F(LoadingTest, SavedEmbedderLoadsLocalWeightsAndDenseLayers) {
  write_saved_embedder(
      R"(, "dense": [{"inputs": 32, "outputs": 2, "bias": true, "activation": "identity"}])");
  EXPECT_THAT(get_input_error([&] { return load_saved_embedder(); }),
              HasSubstr("forevec.safetensors"));
  const auto write_dense_layer = [&](std::vector<float> bias) {
    directory.write("saved/forevec.safetensors",
                    serialize_safetensors({{"dense.0.weight", {{2, 32}, std::vector<float>(64)}},
                                           {"dense.0.bias", {{2}, std::move(bias)}}}));
  };
  write_dense_layer({3, 4});
  EXPECT_THAT(get_input_error([&] { return load_saved_embedder(); }),
              HasSubstr("names no base model"));

  TinyModel{}.write(directory / "saved");
  EXPECT_THAT(embed_text(load_saved_embedder(), "a"), ElementsAre(0.6F, 0.8F));
  const std::string fingerprint = load_saved_embedder().fingerprint();
  write_dense_layer({4, 3});
  EXPECT_NE(load_saved_embedder().fingerprint(), fingerprint);
}

TEST_F(LoadingTest, LegacyAndCurrentPoolingConfigsAreEquivalent) {
  const auto compute_fingerprint = [&](const std::string& pooling) {
    write_pooling_config(pooling);
    return Embedder(make_options()).fingerprint();
  };
  const std::string last_token_fingerprint =
      compute_fingerprint(R"({"pooling_mode": "lasttoken"})");
  const std::string mean_fingerprint = compute_fingerprint(R"({"pooling_mode": ["mean"]})");
  EXPECT_NE(last_token_fingerprint, mean_fingerprint);
  EXPECT_EQ(
      compute_fingerprint(R"({"pooling_mode_lasttoken": true, "pooling_mode_mean_tokens": false})"),
      last_token_fingerprint);
  EXPECT_EQ(
      compute_fingerprint(R"({"pooling_mode_lasttoken": false, "pooling_mode_mean_tokens": true})"),
      mean_fingerprint);
}

TEST_F(LoadingTest, RejectsUnsupportedModulesAndSettings) {
  const std::string mean_pooling = R"({"pooling_mode": "mean"})";
  write_pooling_config(R"({"pooling_mode": "weightedmean"})");
  EXPECT_THAT(get_load_error(), HasSubstr("weightedmean"));
  write_pooling_config(R"({"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": true})");
  EXPECT_THAT(get_load_error(), HasSubstr("cls_token"));
  write_pooling_config(mean_pooling, R"(, {"type": "a.LayerNorm", "path": "2_LayerNorm"})");
  EXPECT_THAT(get_load_error(), HasSubstr("LayerNorm module"));
  write_pooling_config(
      mean_pooling, R"(, {"type": "a.Normalize", "path": "n"}, {"type": "a.Dense", "path": "d"})");
  EXPECT_THAT(get_load_error(), HasSubstr("in that order"));
  write_pooling_config(mean_pooling, R"(, {"type": "a.Dense", "path": "../d"})");
  EXPECT_THAT(get_load_error(), HasSubstr("a directory's name"));

  write_pooling_config(mean_pooling, R"(, {"type": "a.Dense", "path": "d"})");
  directory.write(
      "d/config.json",
      R"({"in_features": 64, "out_features": 8, "activation_function": "torch.nn.ReLU"})");
  EXPECT_THAT(get_load_error(), HasSubstr("ReLU"));
  directory.write("sentence_bert_config.json", R"({"transformer_task": "fill-mask"})");
  EXPECT_THAT(get_load_error(), HasSubstr("transformer_task"));
  directory.write("sentence_bert_config.json",
                  R"({"modality_config": {"text": {}, "message": {}}})");
  EXPECT_THAT(get_load_error(), HasSubstr("chat template"));
}

TEST_F(LoadingTest, RejectsIncompleteSentenceTransformersModel) {
  for (const char* missing_file : {"modules.json", "1_Pooling"}) {
    write_pooling_config(R"({"pooling_mode": "mean"})");
    std::filesystem::remove_all(directory / missing_file);
    EXPECT_THAT(get_load_error(), HasSubstr(missing_file));
  }
}

TEST_F(LoadingTest, InstructionReplacesTaskInQueryPrompt) {
  write_pooling_config(R"({"pooling_mode": "lasttoken"})");
  const auto load_templates = [&](const std::string& prompts) {
    directory.write("config_sentence_transformers.json", R"({"prompts": {)" + prompts + "}}");
    const Recipe recipe = load_pretrained_recipe();
    EXPECT_EQ(recipe.documents.instructed, recipe.queries.instructed);
    return Texts{recipe.documents.plain.at(0).pattern, recipe.queries.plain.at(0).pattern,
                 recipe.queries.instructed.at(0).pattern};
  };
  EXPECT_THAT(load_templates(R"("query": "Instruct: Find\nQuery:", "document": "")"),
              ElementsAre("{text}", "Instruct: Find\nQuery:{text}",
                          "Instruct: {instruction}\nQuery:{text}"));
  EXPECT_THAT(load_templates(R"("query": "", "web_search_query": "Instruct: Find\nQuery: ")"),
              ElementsAre("{text}", "Instruct: Find\nQuery: {text}",
                          "Instruct: {instruction}\nQuery: {text}"));
  EXPECT_THAT(
      load_templates(R"("query": "task: find | query: ", "document": "title: none | text: ")"),
      ElementsAre("title: none | text: {text}", "task: find | query: {text}",
                  "task: {instruction} | query: {text}"));
}

TEST_F(LoadingTest, KnownAdaptersUseOriginalPromptSpacing) {
  const Recipe repllama = load_pretrained_recipe("castorini/repllama-v1-7b-lora-passage");
  EXPECT_EQ(repllama.documents.plain.at(0).pattern, "passage: {text}<|im_end|>");
  EXPECT_EQ(repllama.queries.plain.at(0).pattern, "query: {text}<|im_end|>");
  const Recipe promptriever = load_pretrained_recipe("samaya-ai/promptriever-llama2-7b-v1");
  EXPECT_EQ(promptriever.documents.plain.at(0).pattern, "passage:  {text}<|im_end|>");
  EXPECT_EQ(promptriever.queries.instructed.at(0).pattern,
            "query:  {text}{question_mark} {instruction}<|im_end|>");
}

}  // namespace
}  // namespace forevec::test
