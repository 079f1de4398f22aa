#include "train/sampler.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "train/shuffle.h"

namespace forevec::training {
namespace {

using PairGroup = std::vector<int>;

constexpr std::size_t inputs_per_validation_input = 20;

std::vector<PairGroup> group_by_input(const std::vector<TrainingPair>& pairs,
                                      const std::vector<int>& selected_indices) {
  std::vector<PairGroup> groups;
  std::unordered_map<std::string_view, std::size_t> group_indices;
  for (const int index : selected_indices) {
    const auto [entry, is_new] = group_indices.try_emplace(pairs[index].input, groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(index);
  }
  return groups;
}

// Merges groups whose first pairs have the same source and instruction, until each has `min_size`
// pairs. A batch then holds both equal and different answers to one instruction.
std::vector<PairGroup> merge_by_instruction(const std::vector<PairGroup>& groups,
                                            const std::vector<TrainingPair>& pairs, int min_size) {
  std::vector<PairGroup> merged_groups;
  std::map<std::pair<std::string_view, std::string_view>, std::size_t> open_group_indices;
  for (const PairGroup& group : groups) {
    const TrainingPair& pair = pairs[group[0]];
    const auto [entry, is_new] =
        open_group_indices.try_emplace({pair.source, pair.instruction}, merged_groups.size());
    PairGroup& merged_group = is_new ? merged_groups.emplace_back() : merged_groups[entry->second];
    merged_group.append_range(group);
    if (std::ssize(merged_group) >= min_size) open_group_indices.erase(entry);
  }
  return merged_groups;
}

std::vector<int> flatten_groups(const std::vector<PairGroup>& groups) {
  std::vector<int> indices;
  for (const PairGroup& group : groups) indices.insert(indices.end(), group.begin(), group.end());
  return indices;
}

// Byte length approximates token count, because only sampled pairs are tokenized.
std::size_t count_bytes(const TrainingPair& pair) {
  return pair.input.size() + pair.instruction.size() + pair.output.size();
}

// Moves the shorter half of the pairs first. Within each half, sources are interleaved at a rate
// proportional to size^(1 - `balance`), preserving the order within each source.
void sort_short_first(std::vector<PairGroup>& groups, const std::vector<TrainingPair>& pairs,
                      double balance) {
  std::vector<std::size_t> lengths;
  for (const int index : flatten_groups(groups)) lengths.push_back(count_bytes(pairs[index]));
  const auto median = lengths.begin() + ((std::ssize(lengths) - 1) / 2);
  std::ranges::nth_element(lengths, median);

  struct SourceQueue {
    double size = 0;
    double sampled_count = 0;
  };
  std::map<std::pair<bool, std::string_view>, SourceQueue> queues;
  const auto is_long = [&](const PairGroup& group) {
    return count_bytes(pairs[group[0]]) > *median;
  };
  const auto get_queue = [&](const PairGroup& group) -> SourceQueue& {
    return queues[{is_long(group), pairs[group[0]].source}];
  };
  for (const PairGroup& group : groups) get_queue(group).size += group.size();

  std::vector<std::tuple<bool, double, PairGroup>> keyed_groups;
  for (PairGroup& group : groups) {
    SourceQueue& queue = get_queue(group);
    queue.sampled_count += group.size();
    const bool is_long_group = is_long(group);
    keyed_groups.emplace_back(
        is_long_group, queue.sampled_count / std::pow(queue.size, 1 - balance), std::move(group));
  }
  std::ranges::sort(keyed_groups);
  for (std::size_t index = 0; index < keyed_groups.size(); ++index)
    groups[index] = std::move(std::get<2>(keyed_groups[index]));
}

bool covers_full_epoch(const Settings& settings, std::int64_t pair_count) {
  const auto& [minutes, steps, epochs] = settings.limits;
  return !minutes && (!steps || std::int64_t{*steps} * settings.batch_size >= pair_count) &&
         (!epochs || *epochs >= 1);
}

}  // namespace

Sampler::Sampler(const std::vector<TrainingPair>& pairs, const Settings& settings)
    : pairs_(pairs), sampling_(settings.sampling) {
  if (sampling_.order == Order::automatic) {
    const bool is_full_epoch =
        covers_full_epoch(settings, sampling_.max_rows.value_or(pairs.size()));
    sampling_.order = is_full_epoch ? Order::shuffled : Order::short_first;
  }

  std::vector<int> selected_indices(pairs.size());
  std::ranges::iota(selected_indices, 0);
  std::vector<PairGroup> input_groups = group_by_input(pairs, selected_indices);
  shuffle(input_groups, 0, 0);
  // Gives the validation set the same length and source distribution as training.
  if (sampling_.order == Order::short_first)
    sort_short_first(input_groups, pairs, sampling_.balance);
  const std::size_t validation_count = std::min<std::size_t>(
      sampling_.validation_count, input_groups.size() / inputs_per_validation_input);
  for (std::size_t index = 0; index < validation_count; ++index) {
    validation_indices_.push_back(input_groups[index].front());
    input_groups[index].clear();
  }

  selected_indices = flatten_groups(input_groups);
  if (sampling_.max_rows && *sampling_.max_rows < std::ssize(selected_indices)) {
    shuffle(selected_indices, sampling_.seed, 0);
    selected_indices.resize(*sampling_.max_rows);
  }
  std::ranges::sort(selected_indices);
  training_indices_ = std::move(selected_indices);
  batch_size_ = std::min(settings.batch_size, size());
}

std::vector<int> Sampler::compute_epoch_order(std::int64_t epoch) const {
  std::vector<int> order = training_indices_;
  if (sampling_.order == Order::file) return order;

  shuffle(order, sampling_.seed, (2 * epoch) + 1);
  std::vector<PairGroup> groups;
  for (const PairGroup& input : group_by_input(pairs_, order)) {
    for (std::size_t index = 0; index < input.size(); ++index) {
      if (index % sampling_.group_size == 0) groups.emplace_back();
      groups.back().push_back(input[index]);
    }
  }
  shuffle(groups, sampling_.seed, (2 * epoch) + 2);
  groups = merge_by_instruction(groups, pairs_, sampling_.instruction_group_size);
  // Only epoch 0 is sorted: a run that reaches epoch 1 covers all rows.
  if (sampling_.order == Order::short_first && epoch == 0) {
    sort_short_first(groups, pairs_, sampling_.balance);
  }
  return flatten_groups(groups);
}

std::vector<int> Sampler::get_batch(std::int64_t step) {
  std::vector<int> batch;
  for (std::int64_t sample_index = step * batch_size_; std::ssize(batch) < batch_size_;
       ++sample_index) {
    if (const std::int64_t epoch = sample_index / size(); epoch != epoch_) {
      epoch_order_ = compute_epoch_order(epoch);
      epoch_ = epoch;
    }
    batch.push_back(epoch_order_[sample_index % size()]);
  }
  return batch;
}

}  // namespace forevec::training
