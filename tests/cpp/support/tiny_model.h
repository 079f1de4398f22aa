#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <filesystem>
#include <limits>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "support/safetensors_writer.h"
#include "support/temporary_directory.h"

namespace forevec::test {

// A Llama model with random weights and a byte-level tokenizer: a byte's token id is its value, and
// the special tokens follow. Usage: `TinyModel{.layer_count = 2}.write(directory.path())`.
struct TinyModel {
  static constexpr int end_of_text = 256;  // <|endoftext|>
  static constexpr int turn_start = 257;   // <|im_start|>, also the BOS
  static constexpr int turn_end = 258;     // <|im_end|>, also the EOS
  static constexpr int vocab_size = 259;

  int layer_count = 3;
  int hidden_size = 64;
  int mlp_size = 96;
  int head_count = 4;
  int kv_head_count = 2;
  int max_position_embeddings = 2048;
  unsigned seed = 1;
  float scale = 1;  // Scales the embeddings and layer outputs, and so the residual stream.
  std::optional<int> nan_token;  // A token whose embedding contains a NaN.
  std::optional<int> nan_layer;  // A layer whose value projection contains a NaN.
  int shard_count = 1;

  [[nodiscard]] std::string make_config() const {
    return fmt::format(
        R"({{"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": {},
 "num_hidden_layers": {}, "hidden_size": {}, "intermediate_size": {}, "num_attention_heads": {},
 "num_key_value_heads": {}, "max_position_embeddings": {}, "rms_norm_eps": 1e-5,
 "rope_theta": 10000.0, "tie_word_embeddings": true, "bos_token_id": {}, "eos_token_id": {}}})",
        vocab_size, layer_count, hidden_size, mlp_size, head_count, kv_head_count,
        max_position_embeddings, turn_start, turn_end);
  }

  [[nodiscard]] FloatTensors make_tensors() const {
    // Uses the raw generator, since the standard distributions differ between platforms.
    std::mt19937 random(seed);
    FloatTensors result;
    const auto add_tensor = [&](const std::string& module, std::vector<int> shape, float mean,
                                float half_range) {
      std::vector<float> values(shape.size() == 1 ? shape[0] : shape[0] * shape[1]);
      for (float& value : values) {
        value = mean + (half_range * (static_cast<float>(random() >> 8) * 0x1p-23F - 1));
      }
      result["model." + module + ".weight"] = {std::move(shape), std::move(values)};
    };
    const auto add_linear = [&](const std::string& module, int output_count, int input_count,
                                float factor = 1) {
      add_tensor(module, {output_count, input_count}, 0,
                 factor * std::sqrt(3.0F / static_cast<float>(input_count)));
    };
    const auto add_norm = [&](const std::string& module) {
      add_tensor(module, {hidden_size}, 1, 0.5F);
    };

    const int kv_size = hidden_size / head_count * kv_head_count;
    add_tensor("embed_tokens", {vocab_size, hidden_size}, 0, scale);
    for (int layer = 0; layer < layer_count; ++layer) {
      const std::string prefix = fmt::format("layers.{}.", layer);
      add_norm(prefix + "input_layernorm");
      add_linear(prefix + "self_attn.q_proj", hidden_size, hidden_size);
      add_linear(prefix + "self_attn.k_proj", kv_size, hidden_size);
      add_linear(prefix + "self_attn.v_proj", kv_size, hidden_size);
      add_linear(prefix + "self_attn.o_proj", hidden_size, hidden_size, scale);
      add_norm(prefix + "post_attention_layernorm");
      add_linear(prefix + "mlp.gate_proj", mlp_size, hidden_size);
      add_linear(prefix + "mlp.up_proj", mlp_size, hidden_size);
      add_linear(prefix + "mlp.down_proj", hidden_size, mlp_size, scale);
    }
    add_norm("norm");

    constexpr float nan = std::numeric_limits<float>::quiet_NaN();
    if (nan_token) {
      result["model.embed_tokens.weight"].values.at(std::size_t{1} * *nan_token * hidden_size) =
          nan;
    }
    if (nan_layer) {
      result.at(fmt::format("model.layers.{}.self_attn.v_proj.weight", *nan_layer)).values[0] = nan;
    }
    return result;
  }

  static std::string make_tokenizer_json() {
    // The byte-level alphabet maps non-printable bytes to code points from U+0100.
    std::vector<std::string> entries;
    int next_code_point = 0x100;
    for (int byte = 0; byte < 256; ++byte) {
      const bool is_printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      entries.push_back(
          fmt::format(R"("\u{:04x}": {})", is_printable ? byte : next_code_point++, byte));
    }
    std::vector<std::string> special_tokens;
    for (const char* token_text : {"<|endoftext|>", "<|im_start|>", "<|im_end|>"}) {
      special_tokens.push_back(fmt::format(
          R"({{"id": {}, "content": "{}", "single_word": false, "lstrip": false, "rstrip": false,
 "normalized": false, "special": true}})",
          entries.size(), token_text));
      entries.push_back(fmt::format(R"("{}": {})", token_text, entries.size()));
    }
    return fmt::format(
        R"({{"version": "1.0", "truncation": null, "padding": null, "added_tokens": [{0}],
 "normalizer": null, "pre_tokenizer": {1}, "post_processor": null, "decoder": {1},
 "model": {{"type": "BPE", "dropout": null, "unk_token": null, "continuing_subword_prefix": null,
 "end_of_word_suffix": null, "fuse_unk": false, "byte_fallback": false, "ignore_merges": false,
 "vocab": {{{2}}}, "merges": []}}}})",
        fmt::join(special_tokens, ", "),
        R"({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true})",
        fmt::join(entries, ", "));
  }

  static std::string make_tokenizer_config() {
    return R"({"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "chat_template": ")"
           R"({% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }})"
           R"(<|im_end|>\n{% endfor %})"
           R"({% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"})";
  }

  void write(const std::filesystem::path& directory) const {
    write_file(directory / "config.json", make_config());
    write_file(directory / "tokenizer.json", make_tokenizer_json());
    write_file(directory / "tokenizer_config.json", make_tokenizer_config());
    if (shard_count == 1) {
      write_file(directory / "model.safetensors", serialize_safetensors(make_tensors()));
      return;
    }
    std::map<std::string, FloatTensors> files;
    std::vector<std::string> weight_map;
    for (const auto& [name, tensor] : make_tensors()) {
      const std::string file = fmt::format("model-{:05}-of-{:05}.safetensors",
                                           (weight_map.size() % shard_count) + 1, shard_count);
      files[file][name] = tensor;
      weight_map.push_back(fmt::format(R"("{}": "{}")", name, file));
    }
    for (const auto& [file, shard_tensors] : files)
      write_file(directory / file, serialize_safetensors(shard_tensors));
    write_file(
        directory / "model.safetensors.index.json",
        fmt::format(R"({{"metadata": {{}}, "weight_map": {{{}}}}})", fmt::join(weight_map, ", ")));
  }
};

}  // namespace forevec::test
