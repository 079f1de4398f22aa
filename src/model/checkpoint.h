#pragma once

#include <filesystem>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/adapter.h"
#include "model/config.h"
#include "model/projections.h"
#include "model/tensor_map.h"
#include "model/weights.h"

namespace forevec {

// Weights stored in safetensors files. The constructor locates and validates every tensor; values
// are read, and the adapter is merged, on demand.
class Checkpoint final : public Weights {
 public:
  // `config_digest` identifies config.json, whose settings affect the output for the same tensors.
  Checkpoint(const Architecture& architecture, std::string config_digest, TensorMap tensors,
             std::optional<Adapter> adapter, Matrix look_ahead_embeddings);

  [[nodiscard]] std::string compute_digest() const override;
  [[nodiscard]] LayerWeights read_layer(int index) const override;
  [[nodiscard]] NormWeights read_final_norm() const override;
  void embed(std::int32_t token, int position, std::span<float> row, int token_type) const override;
  [[nodiscard]] Matrix read_output_embedding(std::int32_t first_token,
                                             int token_count) const override;
  void read_token_embedding(std::int32_t token, std::span<float> row) const override;
  [[nodiscard]] const EmbeddingAddends& get_embedding_addends() const override;
  [[nodiscard]] TypedLayerWeights read_typed_layer(int index) const override;
  [[nodiscard]] TypedMatrix read_typed_output_embedding(std::int32_t first_token,
                                                        int token_count) const override;

  // See `ModelConfig::relative_attention_bias`.
  [[nodiscard]] std::vector<float> read_relative_attention_bias() const;

  // Throws if the checkpoint has none.
  [[nodiscard]] ClassificationHead read_classification_head() const;

 private:
  struct Norm {
    Tensor weight;
    std::optional<Tensor> bias;
  };

  // The output rows [first_row, first_row + row_count) of a linear module.
  struct Linear {
    Tensor matrix;
    std::optional<Tensor> bias;
    std::optional<LinearUpdate> update;
    int first_row = 0;
    int row_count = 0;

    [[nodiscard]] std::vector<float> read_bias() const;
  };

  struct Embedding {
    Tensor table;
    std::optional<LowRankUpdate> update;

    void read(int index, std::span<float> row) const;
    [[nodiscard]] Matrix read_rows_from(int first_row) const;
  };

  Tensor load_tensor(const std::string& name, const Shape& shape);
  Norm load_norm(const std::string& module, int width);
  Embedding load_embedding(const std::string& module, int row_count, int column_count);
  Linear load_linear(const std::string& prefix, const LinearModule& module,
                     const ProjectionShape& shape);
  LayerParameters<Norm, Linear> load_layer(int index);

  // Returns the map that holds a head's tensor, since an adapter may replace the base model's.
  [[nodiscard]] const TensorMap& find_tensor_map(const std::string& name) const;
  [[nodiscard]] const Tensor& find_output_embedding() const;
  [[nodiscard]] NormWeights read(const Norm& norm) const;
  [[nodiscard]] LinearWeights read(const Linear& linear) const;

  ModelConfig config_;
  TensorNames tensor_names_;
  std::string config_digest_;
  TensorMap tensors_;
  std::optional<Adapter> adapter_;

  Matrix look_ahead_embeddings_;
  Embedding token_embedding_;
  std::optional<Embedding> position_embedding_, token_types_, relative_attention_bias_;
  std::optional<Norm> embedding_norm_, final_norm_;
  std::vector<LayerParameters<Norm, Linear>> layers_;
  std::optional<LinearUpdate> head_update_, dense_update_, classifier_update_;
  std::vector<float> channel_scales_;

  // Read once, since every token needs them and they are small.
  mutable std::once_flag has_embedding_addends_;
  mutable EmbeddingAddends embedding_addends_;
};

}  // namespace forevec
