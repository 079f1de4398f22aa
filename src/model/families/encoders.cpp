#include <fmt/format.h>

#include <cmath>

#include "model/families/family.h"
#include "model/rope.h"

namespace forevec {
namespace {

// How a family's config names its sizes, and what Transformers assumes for missing keys.
struct EncoderKeys {
  std::string_view hidden_size_key = "hidden_size";
  std::string_view mlp_size_key = "intermediate_size";
  std::string_view layer_count_key = "num_hidden_layers";
  std::string_view head_count_key = "num_attention_heads";
  std::string_view activation_key = "hidden_act";
  int vocabulary_size = 30522;
  int position_count = 512;
  int mlp_size = 3072;
  int layer_count = 12;
};

ModelConfig read_encoder_config(const Json& config, const EncoderKeys& keys) {
  require_default_value(config, "is_decoder", "false");
  require_default_value(config, "pruned_heads", "{}");
  ModelConfig model_config{
      .vocab_size = read_size(config, "vocab_size", keys.vocabulary_size),
      .max_position_embeddings = read_size(config, "max_position_embeddings", keys.position_count),
      .hidden_size = read_size(config, keys.hidden_size_key, 768),
      .mlp_size = read_size(config, keys.mlp_size_key, keys.mlp_size),
      .head_count = read_size(config, keys.head_count_key, 12),
      .norm_kind = NormKind::layer,
      .activation = read_activation(config, keys.activation_key, Activation::gelu),
      .is_bidirectional = true,
      .is_encoder = true};
  if (model_config.hidden_size % model_config.head_count != 0) {
    config.reject(fmt::format("has {}={}, which does not divide {}={}", keys.head_count_key,
                              model_config.head_count, keys.hidden_size_key,
                              model_config.hidden_size));
  }
  model_config.kv_head_count = model_config.head_count;
  model_config.head_size = model_config.hidden_size / model_config.head_count;
  model_config.attention_scale = static_cast<float>(1 / std::sqrt(model_config.head_size));
  model_config.layers.resize(
      read_size(config, keys.layer_count_key, keys.layer_count, max_layer_count));
  return model_config;
}

// BERT without its token types and its head.
Architecture read_bert_like(const Json& config, const EncoderKeys& keys) {
  require_default_value(config, "position_embedding_type", R"("absolute")");
  ModelConfig model_config = read_encoder_config(config, keys);
  model_config.norm_epsilon = read_positive_float(config, "layer_norm_eps", 1e-12F);
  model_config.has_final_norm = false;
  for (LayerConfig& layer : model_config.layers) layer.norm_position = NormPosition::post;
  return {model_config,
          {.token_embedding = "embeddings.word_embeddings",
           .position_embedding = "embeddings.position_embeddings",
           .embedding_norm = "embeddings.LayerNorm",
           .layers = "encoder.layer",
           .layer = {.attention = {.norm = "attention.output.LayerNorm",
                                   .query = {"attention.self.query", true},
                                   .key = {"attention.self.key", true},
                                   .value = {"attention.self.value", true},
                                   .output = {"attention.output.dense", true}},
                     .feed_forward = {.norm = "output.LayerNorm",
                                      .up = {"intermediate.dense", true},
                                      .down = {"output.dense", true}}},
           .has_norm_bias = true}};
}

void add_token_types(const Json& config, TensorNames& tensor_names) {
  tensor_names.token_types = "embeddings.token_type_embeddings";
  tensor_names.token_type_count = read_size(config, "type_vocab_size", 2);
}

// RoBERTa counts positions from the row after the padding token's.
Architecture read_roberta_like(const Json& config, int vocabulary_size, int padding_token) {
  auto [model_config, tensor_names] = read_bert_like(config, {.vocabulary_size = vocabulary_size});
  if (padding_token < 0 || padding_token >= model_config.max_position_embeddings - 1) {
    config.reject(
        fmt::format("has pad_token_id={}, which leaves none of its {} position embeddings",
                    padding_token, model_config.max_position_embeddings));
  }
  tensor_names.position_offset = padding_token + 1;
  model_config.max_position_embeddings -= tensor_names.position_offset;
  tensor_names.head = {.pooling = HeadPooling::first,
                       .dense = LinearModule{"classifier.dense", true},
                       .classifier = {"classifier.out_proj", true}};
  return {model_config, tensor_names};
}

HeadPooling read_head_pooling(const Json& config) {
  const auto pooling = config.find("classifier_pooling");
  if (!pooling || pooling->as<std::string>() == "cls") return HeadPooling::first;
  if (pooling->as<std::string>() == "mean") return HeadPooling::mean;
  pooling->reject(fmt::format(R"(is {}, but must be "cls" or "mean")", pooling->format_excerpt()));
}

}  // namespace

Architecture read_bert(const Json& config) {
  auto [model_config, tensor_names] = read_bert_like(config, {});
  add_token_types(config, tensor_names);
  tensor_names.head = {.pooling = HeadPooling::first,
                       .dense = LinearModule{"pooler.dense", true},
                       .classifier = {"classifier", true}};
  return {model_config, tensor_names};
}

// Also XLM-RoBERTa and CamemBERT.
Architecture read_roberta(const Json& config) {
  const int vocabulary_size = config.get<std::string>("model_type") == "roberta" ? 50265 : 30522;
  auto [model_config, tensor_names] =
      read_roberta_like(config, vocabulary_size, config.get("pad_token_id", 1));
  add_token_types(config, tensor_names);
  return {model_config, tensor_names};
}

// Transformers hard-codes its padding token and its number of buckets.
Architecture read_mpnet(const Json& config) {
  require_default_value(config, "relative_attention_num_buckets", "32");
  auto [model_config, tensor_names] = read_roberta_like(config, 30527, 1);
  tensor_names.relative_attention_bias = "encoder.relative_attention_bias";
  tensor_names.layer.attention = {.norm = "attention.LayerNorm",
                                  .query = {"attention.attn.q", true},
                                  .key = {"attention.attn.k", true},
                                  .value = {"attention.attn.v", true},
                                  .output = {"attention.attn.o", true}};
  return {model_config, tensor_names};
}

Architecture read_distilbert(const Json& config) {
  auto [model_config, tensor_names] = read_bert_like(config, {.hidden_size_key = "dim",
                                                              .mlp_size_key = "hidden_dim",
                                                              .layer_count_key = "n_layers",
                                                              .head_count_key = "n_heads",
                                                              .activation_key = "activation",
                                                              .layer_count = 6});
  model_config.norm_epsilon = 1e-12F;  // Whatever the config says.
  tensor_names.layers = "transformer.layer";
  tensor_names.layer = {
      .attention = {.norm = "sa_layer_norm",
                    .query = {"attention.q_lin", true},
                    .key = {"attention.k_lin", true},
                    .value = {"attention.v_lin", true},
                    .output = {"attention.out_lin", true}},
      .feed_forward = {
          .norm = "output_layer_norm", .up = {"ffn.lin1", true}, .down = {"ffn.lin2", true}}};
  tensor_names.head = {.pooling = HeadPooling::first,
                       .dense = LinearModule{"pre_classifier", true},
                       .activation = HeadActivation::relu,
                       .classifier = {"classifier", true}};
  return {model_config, tensor_names};
}

Architecture read_modernbert(const Json& config) {
  require_default_value(config, "classifier_activation", R"("gelu")");
  ModelConfig model_config = read_encoder_config(config, {.activation_key = "hidden_activation",
                                                          .vocabulary_size = 50368,
                                                          .position_count = 8192,
                                                          .mlp_size = 1152,
                                                          .layer_count = 22});
  model_config.norm_epsilon = read_positive_float(config, "norm_eps", 1e-5F);
  const int interval = read_size(config, "global_attn_every_n_layers", 3);
  set_sliding_windows(config, model_config, (read_size(config, "local_attention", 128) / 2) + 1,
                      [&](int layer) { return layer % interval != 0; });
  model_config.ropes = {
      read_rope(
          config, model_config,
          {.theta = 1.6e5F, .theta_key = "global_rope_theta", .layer_type = "full_attention"}),
      read_rope(config, model_config,
                {.theta_key = "local_rope_theta", .layer_type = "sliding_attention"})};
  for (LayerConfig& layer : model_config.layers) layer.rope_index = layer.window ? 1 : 0;

  TensorNames tensor_names{
      .token_embedding = "embeddings.tok_embeddings",
      .embedding_norm = "embeddings.norm",
      .final_norm = "final_norm",
      .layer = {.attention = {.norm = "attn_norm",
                              .query = {"attn.Wqkv"},
                              .key = {"attn.Wqkv"},
                              .value = {"attn.Wqkv"},
                              .output = {"attn.Wo"}},
                .feed_forward = {.norm = "mlp_norm",
                                 .gate = LinearModule{"mlp.Wi"},
                                 .up = {"mlp.Wi"},
                                 .down = {"mlp.Wo"}}},
      .head = {.pooling = read_head_pooling(config),
               .dense = LinearModule{"head.dense", config.get("classifier_bias", false)},
               .activation = HeadActivation::gelu,
               .norm = "head.norm",
               .classifier = {"classifier", true}},
      .has_first_attention_norm = false,
      .has_norm_bias = config.get("norm_bias", false)};
  set_attention_bias(config, tensor_names);
  set_mlp_bias(config, tensor_names);
  return {model_config, tensor_names};
}

}  // namespace forevec
