#include "backends/torch/plugin/objectives.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "backends/torch/plugin/distribution_head.h"

namespace forevec::libtorch {
namespace {

// Backpropagates `weight` * `loss` to the vectors, frees its graph, and returns the unweighted
// loss.
float backpropagate_loss(const Tensor& loss, float weight = 1) {
  backpropagate({loss}, {loss.new_full({}, weight)});
  return loss.item<float>();
}

// Backpropagates compute_loss(first_row, count) in chunks of rows, to bound the memory of the
// logits.
float backpropagate_in_chunks(std::size_t row_count, float weight,
                              const std::function<Tensor(int first_row, int count)>& compute_loss) {
  constexpr int chunk_size = 256;
  float sum = 0;
  for (int first_row = 0; std::cmp_less(first_row, row_count); first_row += chunk_size) {
    sum += backpropagate_loss(
        compute_loss(first_row, std::min(chunk_size, static_cast<int>(row_count) - first_row)),
        weight);
  }
  return sum;
}

Tensor l2_normalize(const Tensor& x) {
  return x.div(x.norm(2, {-1}, /*keepdim=*/true).clamp_min(1e-12));
}

// Gathers the rows of all ranks; only `local_rows` receive a gradient. Each rank then computes the
// full loss, and the ranks' parameter gradients sum to its gradient.
Tensor all_gather(const Ranks& ranks, const Tensor& local_rows, std::int64_t first_row,
                  std::int64_t total_row_count) {
  const Tensor all_rows = local_rows.new_zeros({total_row_count, local_rows.size(1)});
  all_rows.narrow(0, first_row, local_rows.size(0)).copy_(local_rows.detach());
  all_reduce(ranks, all_rows);
  return at::cat({all_rows.slice(0, 0, first_row), local_rows,
                  all_rows.slice(0, first_row + local_rows.size(0))});
}

// Returns the boolean matrix `row_keys`[i] == `column_keys`[j].
Tensor make_equality_mask(const DeviceContext& device_context,
                          const std::vector<std::uint64_t>& row_keys,
                          const std::vector<std::uint64_t>& column_keys) {
  std::map<std::uint64_t, int> key_ids;
  const auto to_id_tensor = [&](const std::vector<std::uint64_t>& keys) {
    std::vector<int> ids;
    for (const auto key : keys) ids.push_back(key_ids.emplace(key, key_ids.size()).first->second);
    return device_context.upload_indices(ids);
  };
  return to_id_tensor(row_keys).unsqueeze(1).eq(to_id_tensor(column_keys));
}

// Returns the mean negative log-probability of the positives, with the softmax over positives and
// negatives.
Tensor info_nce(const Tensor& scores, const Tensor& positive_mask, const Tensor& negative_mask) {
  const Tensor ignored_mask = positive_mask.logical_or(negative_mask).logical_not_();
  return scores.masked_fill(ignored_mask, -std::numeric_limits<float>::infinity())
      .log_softmax(1)
      .masked_select(positive_mask)
      .mean()
      .neg();
}

// The frozen LM head.
class LmHead {
 public:
  explicit LmHead(const ModelContext& context)
      : device_context_(context.device_context),
        logit_softcap_(context.config.logit_softcap),
        matrix_(load_output_embedding(context.device_context, context.config, *context.weights)) {}

  [[nodiscard]] Tensor compute_log_probabilities(const Tensor& hidden_states) const {
    return compute_logits(hidden_states, matrix_, logit_softcap_).log_softmax(1);
  }

  // Returns the cross-entropy of `tokens` given those `rows` of `hidden_states`, summed and divided
  // by `total_count`, and backpropagates `weight` times that.
  [[nodiscard]] float backpropagate_cross_entropy(const Tensor& hidden_states,
                                                  std::span<const int> rows,
                                                  std::span<const Token> tokens,
                                                  std::int64_t total_count, float weight) const {
    return backpropagate_in_chunks(tokens.size(), weight, [&](int first_row, int count) {
      const Tensor indices = device_context_.upload_indices(rows.subspan(first_row, count));
      return compute_log_probabilities(hidden_states.index_select(0, indices))
          .gather(1, device_context_.upload_indices(tokens.subspan(first_row, count)).unsqueeze(1))
          .sum()
          .div(-total_count);
    });
  }

 private:
  const DeviceContext& device_context_;
  std::optional<float> logit_softcap_;
  Tensor matrix_;
};

class InstEmbObjective final : public Objective {
 public:
  InstEmbObjective(const ModelContext& context, const TrainingConfig& training_config,
                   const Network& network)
      : device_context_(context.device_context),
        settings_(std::get<InstEmb>(training_config.objective)),
        ranks_(training_config.ranks),
        network_(network),
        is_causal_(context.config.supports_prefix_sharing()) {
    for (int j = 0; j < settings_.look_ahead_embeddings.row_count; ++j) {
      look_ahead_tokens_.push_back(context.config.vocab_size + j);
    }
    if (settings_.distillation == Distillation::kl || has_answer_loss()) lm_head_.emplace(context);
  }

  // In a causal model, look-ahead tokens that are not pooled have no effect, so they are omitted.
  void add_sequences(const Example& example,
                     std::vector<TrainingSequence>& sequences) const override {
    const auto add_view = [&](int view_index, TrainingSequence sequence) {
      sequence.example_id = example.id;
      sequence.view_index = view_index;
      sequences.push_back(std::move(sequence));
    };
    // Pools the anchor, `supervised_count` look-ahead tokens, and then the contrastive view.
    const auto make_student_sequence = [&](int supervised_count) {
      const int look_ahead_count = static_cast<int>(look_ahead_tokens_.size());
      TrainingSequence sequence = make_continuation(
          example.input,
          std::span(look_ahead_tokens_)
              .first(is_causal_ && !has_answer_loss() ? supervised_count : look_ahead_count),
          1 + supervised_count);
      const int anchor = sequence.pools[0][0];
      PoolingIndices& view = sequence.pools.emplace_back(1, anchor);
      if (has_answer_loss()) {
        view.resize(look_ahead_count, anchor);
        for (int j = 1; j <= look_ahead_count; ++j) view.push_back(anchor + j);
      }
      return sequence;
    };
    add_view(1, make_student_sequence(count_supervised_tokens(example)));
    if (settings_.use_dropout_view) add_view(2, make_student_sequence(0));
    if (settings_.use_output_view) add_view(4, make_continuation(example.documents.at(0), {}, 1));
  }

  [[nodiscard]] Losses compute_losses(const ExampleShard& shard,
                                      const Tensor& vectors) const override {
    // Row indices into `vectors` followed by the teacher's rows.
    std::vector<int> anchor_rows, view_rows, student_rows, teacher_rows;
    std::vector<Token> first_tokens;
    std::vector<TrainingSequence> sequences;
    int student_row = 0;
    auto teacher_row = static_cast<int>(vectors.size(0));
    for (const Example& example : shard.get_local_examples()) {
      const int count = count_supervised_tokens(example);
      sequences.push_back(
          make_continuation(example.input, std::span(example.output).first(count), 1 + count));
      first_tokens.push_back(example.output.at(0));
      anchor_rows.push_back(student_row);
      if (settings_.use_student_view) view_rows.push_back(student_row + count + 1);
      if (settings_.use_teacher_view) view_rows.push_back(teacher_row);
      for (int j = 0; j < count; ++j) {
        student_rows.push_back(++student_row);
        teacher_rows.push_back(++teacher_row);
      }
      ++student_row;
      if (settings_.use_dropout_view) view_rows.push_back(student_row += 2);
      if (settings_.use_output_view) view_rows.push_back(++student_row);
      ++student_row;
      ++teacher_row;
    }
    const Tensor rows = at::cat({vectors, network_.run_teacher(sequences)});

    const float contrastive = compute_contrastive_loss(
        shard, rows.index_select(0, device_context_.upload_indices(view_rows)));
    const float distillation = compute_distillation_loss(
        shard, vectors, device_context_.upload_indices(student_rows),
        rows.detach().index_select(0, device_context_.upload_indices(teacher_rows)));
    const float answer = lm_head_ && has_answer_loss()
                             ? lm_head_->backpropagate_cross_entropy(
                                   vectors, anchor_rows, first_tokens,
                                   std::ssize(shard.all_examples), settings_.answer_weight)
                             : 0;
    return {.total = contrastive + (settings_.distillation_weight * distillation) +
                     (settings_.answer_weight * answer),
            .contrastive = contrastive,
            .distillation = distillation,
            .answer = answer};
  }

 private:
  [[nodiscard]] bool has_answer_loss() const { return settings_.answer_weight > 0; }

  [[nodiscard]] int count_supervised_tokens(const Example& example) const {
    return static_cast<int>(std::min(example.output.size(), look_ahead_tokens_.size()));
  }

  [[nodiscard]] float compute_contrastive_loss(const ExampleShard& shard,
                                               const Tensor& local_views) const {
    const auto view_count =
        std::ranges::count(std::array{settings_.use_student_view, settings_.use_dropout_view,
                                      settings_.use_teacher_view, settings_.use_output_view},
                           true);
    if (view_count < 2) return 0;
    std::vector<std::uint64_t> examples, inputs, outputs;
    for (std::size_t i = 0; i < shard.all_examples.size(); ++i) {
      examples.insert(examples.end(), view_count, i);
      inputs.insert(inputs.end(), view_count, shard.all_examples[i].input.key);
      outputs.insert(outputs.end(), view_count, shard.all_examples[i].documents.at(0).key);
    }
    const Tensor z =
        all_gather(ranks_, l2_normalize(local_views), shard.begin * view_count, std::ssize(inputs));
    const auto& positive_keys = has_answer_loss() ? outputs : examples;
    const Tensor positive_mask =
        make_equality_mask(device_context_, positive_keys, positive_keys).fill_diagonal_(false);
    const Tensor duplicate_mask =
        make_equality_mask(device_context_, inputs, inputs)
            .logical_or_(make_equality_mask(device_context_, outputs, outputs));
    const Tensor scores = z.mm(z.t()).div(settings_.temperature);
    return backpropagate_loss(info_nce(scores, positive_mask, duplicate_mask.logical_not())) /
           ranks_.world_size;
  }

  [[nodiscard]] float compute_distillation_loss(const ExampleShard& shard, const Tensor& vectors,
                                                const Tensor& student_rows,
                                                const Tensor& targets) const {
    int position_count = 0;
    for (const Example& example : shard.all_examples)
      position_count += count_supervised_tokens(example);
    return backpropagate_in_chunks(
        student_rows.size(0), settings_.distillation_weight, [&](int first_row, int count) {
          const Tensor student = vectors.index_select(0, student_rows.narrow(0, first_row, count));
          const Tensor teacher = targets.narrow(0, first_row, count);
          if (!lm_head_ || settings_.distillation == Distillation::mse) {
            return student.sub(teacher).square().mean(1).sum().div(position_count);
          }
          const Tensor teacher_log_probabilities = lm_head_->compute_log_probabilities(teacher);
          const Tensor log_ratios =
              teacher_log_probabilities.sub(lm_head_->compute_log_probabilities(student));
          return teacher_log_probabilities.exp().mul(log_ratios).sum().div(position_count);
        });
  }

  const DeviceContext& device_context_;
  const InstEmb& settings_;
  const Ranks& ranks_;
  const Network& network_;
  bool is_causal_;
  std::vector<Token> look_ahead_tokens_;
  std::optional<LmHead> lm_head_;
};

class ContrastiveObjective final : public Objective {
 public:
  ContrastiveObjective(const ModelContext& context, const TrainingConfig& training_config)
      : device_context_(context.device_context),
        temperature_(std::get<Contrastive>(training_config.objective).temperature),
        ranks_(training_config.ranks) {}

  void add_sequences(const Example& example,
                     std::vector<TrainingSequence>& sequences) const override {
    int view_index = 0;
    for_each_text(example, [&](const Text& text) {
      for (const Sequence& text_sequence : text.sequences) {
        sequences.push_back(
            {text_sequence.tokens, {text_sequence.pooling_positions}, example.id, ++view_index});
      }
    });
  }

  [[nodiscard]] Losses compute_losses(const ExampleShard& shard,
                                      const Tensor& vectors) const override {
    std::vector<PoolingIndices> text_pools;
    int row = 0;
    for (const Example& example : shard.get_local_examples()) {
      for_each_text(example, [&](const Text& text) {
        PoolingIndices& rows = text_pools.emplace_back();
        while (rows.size() < text.sequences.size()) rows.push_back(row++);
      });
    }

    // `scores` has one row per query and one column per document.
    std::vector<int> queries, documents, positives;
    std::vector<std::uint64_t> query_keys, positive_keys, document_keys;
    row = 0;
    for (const Example& example : shard.all_examples) {
      queries.push_back(row++);
      query_keys.push_back(example.input.key);
      positives.push_back(static_cast<int>(documents.size()));
      positive_keys.push_back(example.documents.at(0).key);
      for (const Text& document : example.documents) {
        documents.push_back(row++);
        document_keys.push_back(document.key);
      }
    }
    const int first_row = shard.begin < std::ssize(queries) ? queries[shard.begin] : row;
    const Tensor z = all_gather(
        ranks_, l2_normalize(device_context_.average_rows(vectors, text_pools)), first_row, row);
    const Tensor scores = z.index_select(0, device_context_.upload_indices(queries))
                              .mm(z.index_select(0, device_context_.upload_indices(documents)).t())
                              .div(temperature_);

    // Exclude false negatives: documents that are the positive of any example with the same query.
    const Tensor relevance_counts =
        make_equality_mask(device_context_, query_keys, query_keys)
            .to(at::kFloat)
            .mm(make_equality_mask(device_context_, positive_keys, document_keys).to(at::kFloat));
    const Tensor positive_mask =
        scores.new_zeros(scores.sizes(), at::kBool)
            .scatter_(1, device_context_.upload_indices(positives).unsqueeze(1), true);
    const float loss = backpropagate_loss(info_nce(scores, positive_mask, relevance_counts.eq(0))) /
                       ranks_.world_size;
    return {.total = loss, .contrastive = loss};
  }

 private:
  static void for_each_text(const Example& example, const std::function<void(const Text&)>& visit) {
    visit(example.input);
    for (const Text& document : example.documents) visit(document);
  }

  const DeviceContext& device_context_;
  float temperature_;
  const Ranks& ranks_;
};

class AnswerObjective final : public Objective {
 public:
  explicit AnswerObjective(const ModelContext& context) : lm_head_(context) {}

  void add_sequences(const Example& example,
                     std::vector<TrainingSequence>& sequences) const override {
    const int count = static_cast<int>(example.output.size());
    TrainingSequence& sequence = sequences.emplace_back(
        make_continuation(example.input, std::span(example.output).first(count - 1), count));
    sequence.example_id = example.id;
    sequence.view_index = 1;
  }

  [[nodiscard]] bool compares_examples() const override { return false; }

  [[nodiscard]] Losses compute_losses(const ExampleShard& shard,
                                      const Tensor& vectors) const override {
    std::int64_t position_count = 0;
    for (const Example& example : shard.all_examples) position_count += std::ssize(example.output);
    std::vector<Token> tokens;
    for (const Example& example : shard.get_local_examples()) {
      tokens.insert(tokens.end(), example.output.begin(), example.output.end());
    }
    std::vector<int> rows(tokens.size());
    std::iota(rows.begin(), rows.end(), 0);
    return {.total =
                lm_head_.backpropagate_cross_entropy(vectors, rows, tokens, position_count, 1)};
  }

 private:
  LmHead lm_head_;
};

}  // namespace

TrainingSequence make_continuation(const Text& text, std::span<const Token> continuation,
                                   int readout_count) {
  TrainingSequence sequence{.tokens = text.sequences.at(0).tokens};
  const int last_position = static_cast<int>(sequence.tokens.size()) - 1;
  for (int i = 0; i < readout_count; ++i) sequence.pools.push_back({last_position + i});
  sequence.tokens.insert(sequence.tokens.end(), continuation.begin(), continuation.end());
  return sequence;
}

std::unique_ptr<Objective> make_objective(const ModelContext& context,
                                          const TrainingConfig& training_config,
                                          const Network& network) {
  if (std::holds_alternative<InstEmb>(training_config.objective)) {
    return std::make_unique<InstEmbObjective>(context, training_config, network);
  }
  if (std::holds_alternative<Contrastive>(training_config.objective)) {
    return std::make_unique<ContrastiveObjective>(context, training_config);
  }
  return std::make_unique<AnswerObjective>(context);
}

}  // namespace forevec::libtorch
