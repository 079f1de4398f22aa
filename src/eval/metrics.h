#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/matrix.h"

// Metrics over scores and labels, as fractions. Retrieval metrics are in ranking.h.
namespace forevec {

// Uses average ranks for ties. Returns nullopt if either input is constant.
std::optional<double> compute_spearman(std::span<const double> first,
                                       std::span<const double> second);

// Positives have `gold` > 0. Tied scores share one threshold. Returns nullopt if there is no
// positive.
std::optional<double> compute_average_precision(std::span<const double> scores,
                                                std::span<const double> gold);

double compute_v_measure(std::span<const int> labels, std::span<const int> clusters);

// Returns the indices of the texts that share only their `first` label with some text and only
// their `second` label with another.
std::vector<int> find_aspect_anchors(std::span<const int> first, std::span<const int> second);

// Returns, for each anchor, the fraction of triplets in which a text sharing only its target label
// is strictly closer than one sharing only its other label. `vectors` must be normalized.
std::vector<double> compute_aspect_accuracies(const Matrix& vectors,
                                              std::span<const int> target_labels,
                                              std::span<const int> other_labels);

}  // namespace forevec
