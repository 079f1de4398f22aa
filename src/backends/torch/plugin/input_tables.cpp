#include "backends/torch/plugin/input_tables.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>

#include "backends/torch/plugin/row_functions.h"

namespace forevec::libtorch {

InputTables::InputTables(const ModelConfig& config, std::shared_ptr<const Weights> weights,
                         const DeviceContext& device_context)
    : config_(config),
      layout_config_(config),
      weights_(std::move(weights)),
      device_context_(device_context) {
  for (Rope& rope : layout_config_.ropes) {
    if (rope.long_frequencies.empty()) rope = Rope();
  }
}

BatchLayout InputTables::prepare_batch(const Batch& batch, int cached_token_count) {
  BatchLayout layout(layout_config_, batch, cached_token_count);
  if (!token_embeddings_.defined()) load_addends();
  load_token_embeddings(std::span(batch.tokens).subspan(cached_token_count));
  extend_rope_tables(layout.get_max_sequence_length());
  return layout;
}

Tensor InputTables::embed(const Batch& batch, const BatchLayout& layout,
                          const Tensor& positions) const {
  const auto tokens = std::span(batch.tokens).last(layout.rows.size());
  Tensor x =
      token_embeddings_.index_select(0, device_context_.upload_indices(tokens)).to(at::kFloat);
  if (token_type_embeddings_.defined() || position_embeddings_.defined()) {
    std::vector<int> token_types;
    for (int row = batch.row_count() - static_cast<int>(tokens.size()); row < batch.row_count();
         ++row)
      token_types.push_back(batch.get_token_type(row));
    // The host throws for an index that is out of range, whereas a GPU would abort.
    std::vector<float> scratch_row(config_.hidden_size);
    weights_->embed(tokens[0], std::ranges::max(layout.positions), scratch_row,
                    std::ranges::max(token_types));

    if (token_type_embeddings_.defined())
      x.add_(token_type_embeddings_.index_select(0, device_context_.upload_indices(token_types)));
    if (position_embeddings_.defined()) x.add_(position_embeddings_.index_select(0, positions));
  }
  if (!embedding_norm_.weight.defined()) return x;
  return normalize(NormKind::layer, config_.norm_epsilon, embedding_norm_, x);
}

void InputTables::load_addends() {
  const EmbeddingAddends& addends = weights_->get_embedding_addends();
  if (addends.positions.row_count > 0)
    position_embeddings_ = device_context_.upload(addends.positions);
  if (addends.token_types.row_count > 0)
    token_type_embeddings_ = device_context_.upload(addends.token_types);
  embedding_norm_ = load_norm(device_context_, addends.norm);
}

void InputTables::load_token_embeddings(std::span<const Token> tokens) {
  // Look-ahead token ids are >= `vocab_size`.
  const int row_count = std::max(config_.vocab_size, std::ranges::max(tokens) + 1);
  if (row_count > std::ssize(has_token_embedding_)) {
    token_embeddings_ = at::empty({row_count, config_.hidden_size},
                                  at::dtype(device_context_.dtype).device(device_context_.device));
    has_token_embedding_.assign(row_count, false);
  }

  std::vector<Token> missing_tokens;
  std::ranges::copy_if(tokens, std::back_inserter(missing_tokens),
                       [&](Token token) { return !has_token_embedding_[token]; });
  if (missing_tokens.empty()) return;
  std::ranges::sort(missing_tokens);
  missing_tokens.erase(std::ranges::unique(missing_tokens).begin(), missing_tokens.end());

  Matrix rows = Matrix::zeros(static_cast<int>(missing_tokens.size()), config_.hidden_size);
  at::parallel_for(0, rows.row_count, 64, [&](std::int64_t begin, std::int64_t end) {
    for (auto row = begin; row < end; ++row)
      weights_->read_token_embedding(missing_tokens[row], rows.row(row));
  });
  token_embeddings_.index_copy_(0, device_context_.upload_indices(missing_tokens),
                                device_context_.upload(rows).to(device_context_.dtype));
  for (const Token token : missing_tokens) has_token_embedding_[token] = true;
}

void InputTables::extend_rope_tables(int position_count) {
  if (position_count <= position_count_) return;
  constexpr int min_row_count = 1024;
  const auto row_count = static_cast<int>(
      std::bit_ceil(static_cast<unsigned>(std::max(position_count, min_row_count))));
  const Batch sequence{.tokens = std::vector<Token>(row_count),
                       .segments = {{.row_count = row_count}}};
  Tensors tables;
  for (const BatchLayout layout(config_, sequence); const Matrix& table : layout.rope_tables) {
    tables.push_back(device_context_.upload(table));
  }
  rope_tables_ = std::move(tables);
  position_count_ = row_count;
}

}  // namespace forevec::libtorch
