#include "cluster/cluster_labels.h"

#include <algorithm>
#include <functional>
#include <ranges>

#include "cluster/name_choice.h"
#include "ffi/words.h"
#include "math/statistics.h"

namespace forevec {
namespace {

Words collect_member_words(const Corpus& corpus, int member) {
  constexpr float min_answer_probability = 0.08F;
  Words words = get_unique_words(corpus.distinct.texts[member]);
  for (const auto& [word, probability] : corpus.answers[member]) {
    if (probability >= min_answer_probability) words.append_range(split_lowercase_words(word));
  }
  return words;
}

// The evidence for each of `cluster_texts`, without phrases.
std::vector<NameEvidence> collect_evidence(const Corpus& corpus,
                                           std::span<const ClusterMembers> cluster_texts,
                                           std::span<const Words> words) {
  constexpr std::size_t max_sample_size = 200;
  std::vector<NameEvidence> result;
  for (const auto& [members, distinctive_words] : std::views::zip(cluster_texts, words)) {
    NameEvidence& evidence =
        result.emplace_back(NameEvidence{.answers = rank_answers(corpus, members),
                                         .distinctive_words = distinctive_words,
                                         .cohesion = corpus.compute_cohesion(members)});
    for (const int member : subsample(members, max_sample_size)) {
      evidence.member_words.push_back(collect_member_words(corpus, member));
    }
  }
  return result;
}

void add_phrases(std::span<NameEvidence> clusters, std::span<const ClusterMembers> members,
                 const Corpus& corpus, std::string_view instruction, const Pipeline& pipeline,
                 const CancellationCheck& check_cancelled) {
  // A total of 144 texts bounds the decoding time.
  const auto sample_size = std::clamp<std::size_t>(144 / members.size(), 2, max_decoded_text_count);
  std::vector<ClusterSample> samples;
  for (const auto& [evidence, sorted_members] : std::views::zip(clusters, members)) {
    // Evenly spaced over the more typical two thirds.
    const std::size_t count = std::min(sample_size, sorted_members.size());
    const std::size_t typical_count = std::max(count, sorted_members.size() * 2 / 3);
    samples.push_back({.keywords = evidence.distinctive_words});
    for (std::size_t index = 0; index < count; ++index) {
      samples.back().texts.emplace_back(
          corpus.distinct.texts[sorted_members[index * typical_count / count]]);
    }
  }
  if (instruction.empty()) {
    // A published embedder's default instruction is a retrieval task, not a question.
    instruction = pipeline.recipe().instruction;
    if (!instruction.ends_with('?')) instruction = "What is the text about?";
  }
  std::vector<Answers> phrases = decode_answers(pipeline, instruction, samples, check_cancelled);
  for (auto [evidence, cluster_phrases] : std::views::zip(clusters, phrases)) {
    evidence.phrases = std::move(cluster_phrases);
  }
}

// Merges two clusters if the names of all their leaves overlap. The centroids must be related too,
// since a model may give opposite clusters the same answer.
void merge_by_name(ClusterModel& model, std::span<const int> leaves,
                   std::span<const ClusterName> names) {
  constexpr float min_cosine = 0.15F;
  constexpr double min_overlap = 0.6;
  const auto is_synonymous = [&](std::size_t first, std::size_t second) {
    return compute_name_overlap(names[first], names[second]) >= min_overlap;
  };
  const auto list_siblings = [&](std::size_t index) {
    std::vector<std::size_t> siblings;
    for (const auto& [other, leaf] : std::views::enumerate(leaves)) {
      if (model.leaves[leaf].cluster == model.leaves[leaves[index]].cluster)
        siblings.push_back(other);
    }
    return siblings;
  };
  for (std::size_t second = 0; second < leaves.size(); ++second) {
    for (std::size_t first = 0; first < second; ++first) {
      const float cosine =
          dot(model.centroids.row(leaves[first]), model.centroids.row(leaves[second]));
      if (cosine < min_cosine || !is_synonymous(first, second)) continue;
      // Complete linkage, so that a chain of merges cannot join unrelated clusters.
      const std::vector<std::size_t> second_siblings = list_siblings(second);
      if (!std::ranges::all_of(list_siblings(first), [&](std::size_t sibling) {
            return std::ranges::all_of(second_siblings, std::bind_front(is_synonymous, sibling));
          })) {
        continue;
      }
      const int source = model.leaves[leaves[second]].cluster;
      const int target = model.leaves[leaves[first]].cluster;
      for (ClusterModel::Leaf& leaf : model.leaves) {
        if (leaf.cluster == source) leaf.cluster = target;
      }
    }
  }
}

// Sorts the clusters from `first_cluster` on by size, with the non-answers last, and removes the
// empty ones. Returns the members of all clusters.
std::vector<ClusterMembers> renumber_clusters(ClusterModel& model, int first_cluster,
                                              const Corpus& corpus,
                                              const std::vector<ClusterMembers>& leaf_members) {
  std::vector<ClusterMembers> members(model.clusters.size());
  for (const auto& [leaf, texts] : std::views::zip(model.leaves, leaf_members)) {
    members[leaf.cluster].append_range(texts);
  }
  std::vector<int> order;
  for (int number = 0; number < std::ssize(members); ++number) {
    if (number < first_cluster || !members[number].empty()) order.push_back(number);
  }
  std::ranges::stable_sort(
      std::span(order).subspan(first_cluster), std::greater(), [&](int number) {
        return model.clusters[number].is_non_answer ? 0 : corpus.count_rows(members[number]);
      });
  for (ClusterModel::Leaf& leaf : model.leaves) {
    leaf.cluster = std::ranges::find(order, leaf.cluster) - order.begin();
  }
  model.clusters = gather_values(model.clusters, order);
  return gather_values(members, order);
}

// Names the clusters that have no name. Their candidate phrases are those of their leaves.
void name_clusters(ClusterModel& model, const Corpus& corpus,
                   const std::vector<ClusterMembers>& members, std::span<const int> leaves,
                   std::span<const ClusterMembers> leaf_members,
                   std::span<const NameEvidence> leaf_evidence) {
  std::vector<int> numbers;
  std::vector<std::string> reserved_names;
  for (const auto& [number, cluster] : std::views::enumerate(model.clusters)) {
    if (cluster.name.empty()) {
      numbers.push_back(number);
    } else {
      reserved_names.push_back(cluster.name);
    }
  }
  std::vector<NameEvidence> evidence = collect_evidence(
      corpus, gather_values(members, numbers), gather_values(corpus.find_words(members), numbers));
  for (std::size_t index = 0; index < leaves.size(); ++index) {
    ClusterModel::Leaf& leaf = model.leaves[leaves[index]];
    const double weight =
        static_cast<double>(leaf_members[index].size()) / members[leaf.cluster].size();
    for (const auto& [phrase, probability] : leaf_evidence[index].phrases) {
      evidence[leaf.cluster - numbers[0]].phrases[phrase] += weight * probability;
    }
    if (std::ranges::count(model.leaves, leaf.cluster, &ClusterModel::Leaf::cluster) == 1) {
      leaf.name.clear();
    }
  }
  const std::vector<ClusterName> names = choose_names(evidence, reserved_names);
  for (std::size_t index = 0; index < numbers.size(); ++index) {
    model.clusters[numbers[index]].name = names[index].name;
    model.clusters[numbers[index]].is_mixed = names[index].is_mixed;
  }
}

}  // namespace

void name_new_clusters(ClusterModel& model, const Corpus& corpus, std::span<const int> leaves,
                       bool may_merge, const Pipeline& pipeline,
                       const CancellationCheck& check_cancelled) {
  std::vector<ClusterMembers> members(model.leaves.size());
  for (const auto& [text, leaf] : std::views::enumerate(leaves)) members[leaf].push_back(text);
  std::vector<int> new_leaves;
  for (const auto& [index, leaf] : std::views::enumerate(model.leaves)) {
    if (!model.clusters[leaf.cluster].name.empty()) continue;
    new_leaves.push_back(index);
    corpus.sort_by_typicality(members[index]);
  }
  if (new_leaves.empty()) return;
  const int first_cluster = model.leaves[new_leaves[0]].cluster;

  const std::vector<ClusterMembers> new_members = gather_values(members, new_leaves);
  std::vector<NameEvidence> evidence =
      collect_evidence(corpus, new_members, gather_values(corpus.find_words(members), new_leaves));
  add_phrases(evidence, new_members, corpus, model.instruction, pipeline, check_cancelled);
  const std::vector<ClusterName> names = choose_names(evidence);
  for (std::size_t index = 0; index < new_leaves.size(); ++index) {
    model.leaves[new_leaves[index]].name = names[index].name;
  }
  if (may_merge) merge_by_name(model, new_leaves, names);
  name_clusters(model, corpus, renumber_clusters(model, first_cluster, corpus, members), new_leaves,
                new_members, evidence);
}

}  // namespace forevec
