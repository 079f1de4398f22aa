#include "runtime/batch_builder.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>

namespace forevec {
namespace {

// A fake hidden state: a hash of `tokens`, `site` and the last of `layers`.
float compute_fake_state(std::span<const Token> tokens, Site site, const std::vector<int>& layers) {
  unsigned hash = static_cast<unsigned>(site) + (7 * layers.back());
  for (const Token token : tokens) hash = ((hash * 31) + token + 1) % 10007;
  return static_cast<float>(hash);
}

// A fake engine that sums the states of each pool's rows, where a row's context is defined by the
// batch's segments.
class TracingEngine : public Engine {
 public:
  void prepare(int /*depth*/) override {}
  TokenPredictions predict_tokens(const Matrix& /*hidden_states*/, int /*token_count*/,
                                  int /*top_k*/) override {
    return {};
  }
  [[nodiscard]] int get_token_budget() const override { return 0; }
  [[nodiscard]] std::string describe_hardware() const override { return ""; }

  std::vector<Matrix> run(const Batch& batch, const std::vector<BatchOutputRequest>& requests,
                          const YieldCallback& /*on_yield*/) override {
    std::vector<std::vector<Token>> row_prefixes;
    for (const Segment& segment : batch.segments) {
      EXPECT_EQ(segment.first_row, static_cast<int>(row_prefixes.size()));
      std::vector<Token> tokens;
      if (segment.parent) {
        const Segment& parent = batch.segments.at(*segment.parent);
        tokens = row_prefixes.at(parent.first_row + parent.row_count - 1);
      }
      EXPECT_EQ(segment.position, static_cast<int>(tokens.size()));
      for (int row = 0; row < segment.row_count; ++row) {
        tokens.push_back(batch.tokens.at(segment.first_row + row));
        row_prefixes.push_back(tokens);
      }
    }
    std::vector<Matrix> results;
    for (const BatchOutputRequest& request : requests) {
      Matrix& sums = results.emplace_back(Matrix::zeros(static_cast<int>(request.pools.size()), 1));
      for (std::size_t pool_index = 0; pool_index < request.pools.size(); ++pool_index) {
        for (const int row : request.pools[pool_index]) {
          sums.values[pool_index] +=
              compute_fake_state(row_prefixes.at(row), request.site, request.layers);
        }
      }
    }
    return results;
  }
};

const std::vector<Readout> readouts = {
    {Site::hidden, {2}}, {Site::hidden, {1}}, {Site::value, {2}}};

// Returns `shared_count` tokens common to all sequences, followed by `unique_count` tokens derived
// from `sequence_id`.
Sequence make_sequence(int shared_count, int unique_count, Token sequence_id) {
  std::vector<Token> tokens(shared_count + unique_count, 100'000 + sequence_id);
  std::iota(tokens.begin(), tokens.begin() + shared_count, 0);
  return {tokens, {{readouts[0].site, readouts[0].layers, {0}}}};
}

TEST(BatchBuilder, SequenceAttendsOnlyToItsOwnTokens) {
  std::mt19937 random(1);
  const auto random_below = [&](int end) { return static_cast<int>(random() % end); };
  TracingEngine engine;
  for (int trial = 0; trial < 300; ++trial) {
    // With a vocabulary of two tokens, duplicates and common prefixes are frequent.
    std::vector<Sequence> sequences(1 + random_below(20));
    std::vector<Sequence*> sequence_order;
    for (Sequence& sequence : sequences) {
      const int length = 1 + random_below(7);
      for (int position = 0; position < length; ++position)
        sequence.tokens.push_back(random_below(2));
      sequence.pooling_requests.resize(1 + random_below(3));
      for (PoolingRequest& pooling_request : sequence.pooling_requests) {
        const Readout& readout = readouts[random_below(3)];
        pooling_request = {readout.site, readout.layers};
        for (int position = random_below(length); position < length; position += random_below(3))
          pooling_request.positions.push_back(position);
      }
      sequence_order.push_back(&sequence);
    }
    if (trial % 3 == 0) sort_by_tokens(sequence_order);

    for (std::size_t next_index = 0; next_index < sequence_order.size();) {
      BatchBuilder batch_builder(1 + random_below(30), trial % 5 != 0);
      if (trial % 2 == 0)
        batch_builder.add_prefixes({{sequences.front().tokens, sequences.back().tokens}}, 10);
      while (next_index < sequence_order.size() &&
             batch_builder.try_add(*sequence_order[next_index]))
        ++next_index;
      batch_builder.run(engine, {});
    }
    for (const Sequence& sequence : sequences) {
      for (const PoolingRequest& pooling_request : sequence.pooling_requests) {
        float sum = 0;
        for (const int position : pooling_request.positions) {
          sum += compute_fake_state(std::span(sequence.tokens).first(position + 1),
                                    pooling_request.site,
                                    {pooling_request.layers.begin(), pooling_request.layers.end()});
        }
        ASSERT_EQ(pooling_request.pooled_vector, std::vector{sum}) << "trial " << trial;
      }
    }
  }
}

TEST(BatchBuilder, CountsOnlyNewRows) {
  std::vector sequences{make_sequence(2, 4, 1), make_sequence(2, 4, 2), make_sequence(2, 4, 1),
                        make_sequence(2, 1, 2)};
  BatchBuilder sharing_builder(10, true);
  BatchBuilder non_sharing_builder(100, false);
  for (Sequence& sequence : sequences) {
    EXPECT_TRUE(sharing_builder.try_add(sequence));
    EXPECT_TRUE(non_sharing_builder.try_add(sequence));
  }
  EXPECT_EQ(sharing_builder.row_count(), 10);
  EXPECT_EQ(non_sharing_builder.row_count(), 21);

  Sequence extra_sequence = make_sequence(2, 4, 3);
  EXPECT_FALSE(sharing_builder.try_add(extra_sequence));
  EXPECT_EQ(sharing_builder.row_count(), 10);
}

TEST(BatchBuilder, PrefixesAreLimitedAndExcludedFromBudget) {
  BatchBuilder batch_builder(10, true);
  batch_builder.add_prefixes({{make_sequence(2, 100, 1).tokens, make_sequence(2, 100, 2).tokens,
                               make_sequence(2, 100, 3).tokens}},
                             300);
  Sequence other_sequence = make_sequence(0, 10, 4);
  other_sequence.pooling_requests[0].positions = {9};
  EXPECT_TRUE(batch_builder.try_add(other_sequence));
  EXPECT_EQ(batch_builder.build_batch().cacheable_prefix_length, 202);
  Sequence extra_sequence = make_sequence(0, 1, 5);
  EXPECT_FALSE(batch_builder.try_add(extra_sequence));
}

TEST(BatchBuilder, LongSharedPrefixExceedsBudgetUpToTwiceItsLength) {
  std::vector<Sequence> sequences;
  for (int sequence_id = 0; sequence_id < 100; ++sequence_id)
    sequences.push_back(make_sequence(1000, 20, sequence_id));
  BatchBuilder batch_builder(64, true);
  for (Sequence& sequence : std::span(sequences).first(8))
    EXPECT_TRUE(batch_builder.try_add(sequence));
  EXPECT_EQ(batch_builder.row_count(), 1000 + (8 * 20));

  Sequence unrelated_sequence = make_sequence(0, 1, 0);
  EXPECT_FALSE(batch_builder.try_add(unrelated_sequence));
  for (Sequence& sequence : sequences) batch_builder.try_add(sequence);
  EXPECT_LE(batch_builder.row_count(), 2 * 1020);
}

}  // namespace
}  // namespace forevec
