#include "backends/torch/plugin/distribution_head.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/embedding_bag.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <span>

#include "model/sketch.h"

namespace forevec::libtorch {
namespace {

constexpr int max_logit_rows = 256;  // Bounds the memory of the logits.

}  // namespace

Tensor load_output_embedding(const DeviceContext& device_context, const ModelConfig& config,
                             const Weights& weights) {
  constexpr int block_size = 4096;
  Tensor matrix = at::empty({config.vocab_size, config.hidden_size},
                            at::dtype(device_context.dtype).device(device_context.device));
  for (int first_token = 0; first_token < config.vocab_size; first_token += block_size) {
    const int token_count = std::min(block_size, config.vocab_size - first_token);
    matrix.narrow(0, first_token, token_count)
        .copy_(device_context.upload(weights.read_typed_output_embedding(first_token, token_count),
                                     device_context.dtype));
  }
  return matrix;
}

Tensor compute_logits(const Tensor& hidden_states, const Tensor& output_embedding,
                      std::optional<float> logit_softcap) {
  const Tensor logits =
      hidden_states.to(output_embedding.scalar_type()).mm(output_embedding.t()).to(at::kFloat);
  return logit_softcap ? logits.div(*logit_softcap).tanh().mul(*logit_softcap) : logits;
}

DistributionHead::DistributionHead(const DeviceContext& device_context, const ModelConfig& config,
                                   const Weights& weights)
    : logit_softcap_(config.logit_softcap),
      matrix_(load_output_embedding(device_context, config, weights)) {
  const VocabularySketch sketch = make_vocabulary_sketch(config);
  sketch_offsets_ =
      device_context.upload_indices(std::span(sketch.offsets).first(config.hidden_size));
  sketch_tokens_ = device_context.upload_indices(sketch.tokens);
  sketch_weights_ = device_context.upload(sketch.weights);
}

// embedding_bag computes the sparse matmul. Unlike index_add, it is deterministic on CUDA.
Tensor DistributionHead::project(const Tensor& hidden_states) const {
  constexpr int sum_mode = 0;
  Tensors chunks;
  for (const Tensor& rows : hidden_states.split(max_logit_rows)) {
    const Tensor root_probabilities =
        compute_logits(rows, matrix_, logit_softcap_).softmax(1).sqrt_();
    chunks.push_back(
        std::get<0>(at::embedding_bag(root_probabilities.t().contiguous(), sketch_tokens_,
                                      sketch_offsets_, /*scale_grad_by_freq=*/false, sum_mode,
                                      /*sparse=*/false, sketch_weights_))
            .t());
  }
  return at::cat(chunks).contiguous();
}

TokenPredictions DistributionHead::predict_tokens(const Tensor& hidden_states, int token_count,
                                                  int top_k) const {
  TokenPredictions predictions;
  for (const Tensor& rows : hidden_states.split(max_logit_rows)) {
    const auto [top_probabilities, top_tokens] = compute_logits(rows, matrix_, logit_softcap_)
                                                     .softmax(1)
                                                     .narrow(1, 0, token_count)
                                                     .topk(top_k);
    const std::vector<float> probabilities = download(top_probabilities);
    const Tensor tokens = top_tokens.to(at::kCPU, at::kInt).contiguous();
    for (std::size_t index = 0; index < probabilities.size(); ++index) {
      if (index % top_k == 0) predictions.emplace_back();
      predictions.back().push_back({tokens.const_data_ptr<int>()[index], probabilities[index]});
    }
  }
  return predictions;
}

}  // namespace forevec::libtorch
