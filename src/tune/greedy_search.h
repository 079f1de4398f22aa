#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "eval/task.h"
#include "tune/candidate.h"
#include "tune/proxy_metric.h"
#include "tune/report.h"
#include "tune/selection.h"

namespace forevec {

// State shared by all searches of one tuning run.
struct SearchContext {
  const Task& task;
  const ProxyMetric& proxy_metric;
  const ModelConfig& model_config;
  std::optional<int> dimensions;
  bool has_fixed_layers = false;  // Use every stored layer; skip layer selection.
  std::function<void()> report_progress;
};

// Greedy recipe search. Each step fits a candidate on the fitting split and accepts it only if it
// beats the current best on the held-out split.
class GreedySearch {
 public:
  // Candidates run at most `max_depth` layers.
  GreedySearch(const SearchContext& context, int max_depth)
      : context_(context), max_depth_(max_depth) {}

  // Scores the initial recipe from its precomputed `vectors`.
  void set_baseline(Candidate candidate, const Matrix& vectors);

  // Tries the best site and layers for one template.
  void try_layers(const std::shared_ptr<const TemplateActivations>& activations);

  // These refine the current best candidate and must be called in this order.
  void try_routing();
  void try_fusion();
  void try_transforms();

  // nullopt before the first trial.
  [[nodiscard]] const std::optional<Candidate>& best_candidate() const { return best_candidate_; }
  [[nodiscard]] const std::string& metric() const { return metric_; }
  [[nodiscard]] const std::vector<Trial>& trials() const { return trials_; }

 private:
  // Returns one selection per site, by descending score.
  [[nodiscard]] std::vector<LayerSelection> select_site_layers(
      const TemplateActivations& activations) const;
  [[nodiscard]] std::vector<int> get_candidate_layers(const TemplateActivations& activations,
                                                      Site site) const;

  bool try_readouts(const std::string& step_name,
                    const std::shared_ptr<const TemplateActivations>& activations,
                    std::vector<Readout> readouts);
  bool evaluate_candidate(const std::string& step_name, const std::string& description,
                          Candidate candidate, const Matrix& vectors);

  const SearchContext& context_;
  int max_depth_;
  std::optional<Candidate> best_candidate_;
  std::vector<LayerSelection> selections_;  // For the best candidate's template.
  std::string metric_;
  std::vector<Trial> trials_;
};

}  // namespace forevec
