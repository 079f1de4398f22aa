// Tests training settings, row sampling and the learning rate schedule.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "support/input_error.h"
#include "support/temporary_directory.h"
#include "train/sampler.h"
#include "train/schedule.h"
#include "train/settings.h"
#include "train/shards.h"

namespace forevec::training {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Settings make_instemb_settings(const OptionStrings& overrides) {
  return read_settings(Objective::instemb, overrides);
}

// Adds `input_count` texts of `length` bytes from `source`, each with `instruction_count`
// instructions.
void add_pairs(std::vector<TrainingPair>& pairs, const std::string& source, int input_count,
               int instruction_count, int length = 20) {
  for (int input = 0; input < input_count; ++input) {
    for (int instruction = 0; instruction < instruction_count; ++instruction) {
      pairs.push_back({fmt::format("{:{}}", source + std::to_string(input), length),
                       std::to_string(instruction), "yes", source});
    }
  }
}

std::vector<int> sample_indices(Sampler sampler, int first_step, int step_count) {
  std::vector<int> indices;
  for (int step = first_step; step < first_step + step_count; ++step) {
    for (const int index : sampler.get_batch(step)) indices.push_back(index);
  }
  return indices;
}

TEST(Settings, OptionOverridesPresetAndPresetOverridesDefault) {
  const Settings paper_settings =
      make_instemb_settings({{"preset", "paper"}, {"look-ahead", "2"}, {"eos", "off"}});
  EXPECT_FALSE(paper_settings.lora);
  EXPECT_FLOAT_EQ(paper_settings.learning_rate, 5e-6F);
  EXPECT_EQ(paper_settings.look_ahead_count, 2);
  EXPECT_FALSE(paper_settings.append_eos);
  EXPECT_EQ(paper_settings.limits.epochs, 1);
  EXPECT_EQ(paper_settings.reconstruction_fraction, 0);

  EXPECT_EQ(paper_settings.instemb.answer_weight, 0);
  EXPECT_TRUE(paper_settings.instemb.use_dropout_view);

  EXPECT_GT(make_instemb_settings({}).instemb.answer_weight, 0);
  EXPECT_EQ(make_instemb_settings({{"restate", "0.5"}}).instemb.answer_weight, 0);
  EXPECT_GT(make_instemb_settings({{"answer-weight", "0"}}).reconstruction_fraction, 0);
  EXPECT_EQ(make_instemb_settings({{"answer-weight", "0"}, {"instruction", "Why?"}})
                .reconstruction_fraction,
            0);

  EXPECT_FLOAT_EQ(make_instemb_settings({{"tuning", "full"}}).learning_rate, 2e-5F);
  EXPECT_FALSE(make_instemb_settings({{"minutes", "3"}}).limits.epochs);
}

TEST(Settings, InitialStateImpliesAnswerWeight) {
  const auto get_weight = [](const OptionStrings& overrides, const InitialState& state) {
    return read_settings(Objective::instemb, overrides, state).instemb.answer_weight;
  };
  EXPECT_EQ(get_weight({}, {.has_lm_head = false}), 0);
  EXPECT_EQ(get_weight({}, {.has_look_ahead_without_answer_readout = true}), 0);
  EXPECT_EQ(get_weight({}, {.has_positions_override = true}), 0);
  EXPECT_EQ(get_weight({}, {.has_positions_override = true, .checkpoint_answer_weight = "2"}), 2);
  EXPECT_EQ(get_weight({{"answer-weight", "3"}}, {.has_positions_override = true}), 3);
}

TEST(Settings, InvalidValueErrorNamesOption) {
  const std::vector<std::pair<std::string, std::string>> invalid_settings{
      {"steps", "0"},   {"steps", "1.5"}, {"minutes", "nan"}, {"learning-rate", "-1"},
      {"dropout", "1"}, {"views", "1"},   {"views", "1,5"},   {"temperature", "0"},
      {"restate", "2"}, {"eos", "yes"},   {"negatives", "1"}, {"preset", "fastest"},
      {"clip", ""}};
  for (const auto& setting : invalid_settings) {
    EXPECT_THAT(test::get_input_error([&] { return make_instemb_settings({setting}); }),
                HasSubstr("--" + setting.first));
  }
  EXPECT_THAT(test::get_input_error([] { return make_instemb_settings({{"batch", "3"}}); }),
              HasSubstr("\"batch\""));
}

TEST(Sampler, EpochContainsEachTrainingPairOnceAndNoHeldOutInput) {
  std::vector<TrainingPair> pairs;
  add_pairs(pairs, "a", 60, 3);
  add_pairs(pairs, "b", 40, 1, 90);
  for (const char* order : {"short-first", "shuffled", "file"}) {
    const Sampler sampler(pairs, make_instemb_settings({{"order", order}, {"batch-size", "1"}}));
    std::set<std::string> held_out_inputs;
    for (const int index : sampler.validation_indices()) held_out_inputs.insert(pairs[index].input);
    EXPECT_EQ(held_out_inputs.size(), 5);

    std::vector<int> expected;
    for (int index = 0; index < std::ssize(pairs); ++index) {
      if (!held_out_inputs.contains(pairs[index].input)) expected.push_back(index);
    }
    for (const int epoch : {0, 1}) {
      std::vector<int> sampled_indices =
          sample_indices(sampler, epoch * sampler.size(), sampler.size());
      std::ranges::sort(sampled_indices);
      EXPECT_EQ(sampled_indices, expected) << order;
    }
  }
}

TEST(Sampler, BatchDependsOnlyOnSeedAndStep) {
  std::vector<TrainingPair> pairs;
  add_pairs(pairs, "a", 50, 2);
  const Sampler sampler(pairs, make_instemb_settings({{"batch-size", "7"}}));
  const std::vector<int> uninterrupted_indices = sample_indices(sampler, 0, 40);
  EXPECT_EQ(sample_indices(sampler, 25, 15),
            std::vector(uninterrupted_indices.begin() + (25 * 7), uninterrupted_indices.end()));

  const Sampler reseeded_sampler(pairs,
                                 make_instemb_settings({{"batch-size", "7"}, {"seed", "1"}}));
  EXPECT_NE(sample_indices(reseeded_sampler, 0, 40), uninterrupted_indices);
  EXPECT_EQ(reseeded_sampler.validation_indices(), sampler.validation_indices());
}

TEST(Sampler, TimeLimitSamplesShortRowsWeightedByBalance) {
  std::vector<TrainingPair> pairs;
  add_pairs(pairs, "large", 3600, 1);
  add_pairs(pairs, "small", 400, 1);
  add_pairs(pairs, "long", 3200, 1, 500);
  for (const auto& [balance, expected_small_count] :
       {std::pair("0", 40), {"0.5", 100}, {"1", 200}}) {
    const Settings settings = make_instemb_settings(
        {{"minutes", "1"}, {"balance", balance}, {"batch-size", "400"}, {"validation", "0"}});
    std::map<std::string, int> counts;
    for (const int index : sample_indices({pairs, settings}, 0, 1)) ++counts[pairs[index].source];
    EXPECT_NEAR(counts["small"], expected_small_count, 4) << balance;  // One group of rows.
    EXPECT_EQ(counts["long"], 0);
  }

  const std::vector<int> full_epoch_batch =
      sample_indices({pairs, make_instemb_settings({})}, 0, 1);
  EXPECT_TRUE(std::ranges::any_of(full_epoch_batch,
                                  [&](int index) { return pairs[index].source == "long"; }));
}

TEST(Sampler, RowsWithSameInputAreConsecutive) {
  std::vector<TrainingPair> pairs;
  add_pairs(pairs, "a", 30, 6);
  const std::vector<int> order =
      sample_indices({pairs, make_instemb_settings({{"together", "3"}})}, 0, 3);
  for (std::size_t index = 0; index < order.size(); ++index) {
    EXPECT_EQ(pairs[order[index]].input, pairs[order[index / 3 * 3]].input);
  }
}

TEST(Sampler, RowsWithSameInstructionComeInGroupsOfFour) {
  std::vector<TrainingPair> pairs;
  add_pairs(pairs, "a", 16, 6);
  add_pairs(pairs, "b", 16, 6);
  const std::vector<int> order = sample_indices(
      {pairs, make_instemb_settings({{"together", "1"}, {"validation", "0"}})}, 0, 8);
  for (std::size_t index = 0; index < order.size(); ++index) {
    EXPECT_EQ(pairs[order[index]].instruction, pairs[order[index / 4 * 4]].instruction);
    EXPECT_EQ(pairs[order[index]].source, pairs[order[index / 4 * 4]].source);
  }
}

TEST(Sampler, LimitSetsTrainingRowCount) {
  std::vector<TrainingPair> pairs;
  add_pairs(pairs, "a", 200, 1);
  const std::vector<int> sampled_indices =
      sample_indices({pairs, make_instemb_settings({{"limit", "9"}})}, 0, 5);
  EXPECT_EQ(sampled_indices.size(), 45);
  EXPECT_EQ(std::set(sampled_indices.begin(), sampled_indices.end()).size(), 9);
}

TEST(TrainingSchedule, RateWarmsUpThenDecaysLinearly) {
  const TrainingSchedule schedule(make_instemb_settings({{"epochs", "1.2"}, {"warm-up", "2"}}),
                                  10.0 / 3);
  std::vector<float> rates;
  for (TrainingProgress progress; !schedule.is_finished(progress); ++progress.step_count) {
    rates.push_back(schedule.get_rate_factor(progress));
  }
  EXPECT_THAT(rates, ElementsAre(0.5F, 0.75F, 0.5F, 0.25F));
}

TEST(TrainingSchedule, TimeLimitIncludesStartupAndReservesSaveTime) {
  const TrainingSchedule schedule(make_instemb_settings({{"minutes", "1"}, {"schedule", "cosine"}}),
                                  1000);
  EXPECT_FLOAT_EQ(
      schedule.get_rate_factor({.step_count = 20, .elapsed_seconds = 40, .startup_seconds = 20}),
      0.5F);
  EXPECT_FALSE(
      schedule.is_finished({.step_count = 37, .elapsed_seconds = 57, .startup_seconds = 20}));
  EXPECT_TRUE(
      schedule.is_finished({.step_count = 39, .elapsed_seconds = 59, .startup_seconds = 20}));

  const TrainingProgress late_progress{
      .step_count = 0, .elapsed_seconds = 70, .startup_seconds = 70};
  EXPECT_FALSE(schedule.is_finished(late_progress));
  EXPECT_GT(schedule.get_rate_factor(late_progress), 0);
}

TEST(Shards, ShardedTensorsRoundTrip) {
  const test::TemporaryDirectory directory;
  std::vector<LazyTensor> tensors;
  for (const float value : {0.0F, 1.0F, 2.0F}) {
    tensors.push_back({fmt::to_string(value), {2, 2}, [value] { return std::vector(4, value); }});
  }
  write_shards(directory.path(), "model", tensors, 32);
  EXPECT_TRUE(std::filesystem::exists(directory.path() / "model-00002-of-00002.safetensors"));
  const Safetensors loaded_tensors(find_shards(directory.path(), "model"));
  for (const LazyTensor& tensor : tensors) {
    EXPECT_EQ(loaded_tensors.get(tensor.name, tensor.shape).read(), tensor.load_values());
  }
}

}  // namespace
}  // namespace forevec::training
