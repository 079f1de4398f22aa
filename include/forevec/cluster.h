#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "forevec/embedder.h"

namespace forevec {

/// A part of a cluster.
struct Subcluster {
  std::string name;                ///< Unique within its cluster.
  std::vector<std::string> words;  ///< Its texts' distinctive words, best first.
  int size = 0;
  std::vector<int> examples;  ///< The indices of its most typical texts.
  float cohesion = 0;         ///< As `Group::cohesion`.
};

/// A cluster. Its number is its index in `Grouping::groups`.
struct Group {
  std::string name;                ///< Unique within its grouping, unless the user renamed it.
  std::vector<std::string> words;  ///< Its texts' distinctive words, best first.
  int size = 0;                    ///< May be 0 for a saved cluster.
  std::vector<int> examples;       ///< The indices of its most typical texts.
  float cohesion = 0;              ///< From 0 to 1: how well its texts agree with each other.
  bool is_mixed = false;           ///< No single name fits its texts.
  bool is_non_answer = false;      ///< It holds the texts such as "n/a" and "none".
  bool is_new = false;             ///< Formed from texts that fit none of the saved clusters.
  int earlier_size = 0;            ///< Its size when the clusters were saved.
  /// The cluster into which the user merged this one. It then has no texts and no subclusters.
  std::optional<int> merged_into;
  std::vector<Subcluster> subclusters;  ///< At least one, unless `merged_into` is set.
  std::string id;  ///< Distinguishes it from clusters with the same number in other groupings.
};

/// The clusters under one instruction. The vectors from `clusters` on have one element per text.
struct Grouping {
  static constexpr int none = -1;

  std::string instruction;  ///< Empty for the embedder's default.
  /// The largest first, and the non-answers last. Saved clusters keep their indices, and new ones
  /// follow them.
  std::vector<Group> groups;
  /// Set if saved clusters were applied: the sum of `Group::earlier_size`.
  std::optional<int> earlier_row_count;

  std::vector<int> clusters;       ///< An index in `groups`; `none` for an empty text.
  std::vector<int> subclusters;    ///< An index in `Group::subclusters`; `none` for an empty text.
  std::vector<float> confidences;  ///< From 0 to 1, that the text belongs to its cluster.
  std::vector<int> second_clusters;  ///< The runner-up: an index in `groups`, or `none`.
  /// The model's answers for each text, most probable first. A list is empty if there are none.
  std::vector<std::vector<AnswerWord>> answers;

  /// With `ClusterOptions::map`, x and y of each text in turn, from 0 to 1.
  std::vector<float> map;
};

struct ClusterOptions {
  Request request;            ///< One grouping per instruction. Its progress covers all steps.
  std::optional<int> groups;  ///< The number of clusters. By default it is chosen per instruction.
  int seed = 0;
  bool map = false;  ///< Compute `Grouping::map`.

  /// A directory of saved clusters to assign the texts to. It supplies the instructions, and is
  /// also a saved embedder: give it as `Options::model`.
  std::filesystem::path clusters;
  std::filesystem::path save_clusters;  ///< The directory to save the clusters in, if any.
  bool overwrite = false;  ///< `save_clusters` may replace saved clusters other than `clusters`.
};

/// Throws if the texts cannot be clustered with these options, as `cluster` does. Needs no model.
void check_clustering(std::span<const std::string> texts, const ClusterOptions& options);

/// Embeds the texts, clusters them and names the clusters. Vectors are cached, so a second call
/// does not embed again. Throws a TextError for an error in one text.
std::vector<Grouping> cluster(const Embedder& embedder, std::span<const std::string> texts,
                              const ClusterOptions& options);

}  // namespace forevec
