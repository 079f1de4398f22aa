#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "recipe/recipe.h"

// Tuning results. Scores are fractions, not percentages.
namespace forevec {

// A candidate scored on the held-out split.
struct Trial {
  std::string step_name;  // "start", "layers", "routing", "fusion", "centring", ...
  std::string description;
  double score = 0;
  std::optional<double> win_rate;  // Fraction of resamples in which it beat the previous best.
  bool is_accepted = false;
};

// Single-layer scores on the fitting split, for one template and site.
struct LayerScores {
  std::string prompt_template;
  Site site = Site::hidden;
  Positions positions = Positions::last;
  std::vector<int> layers;
  std::vector<double> scores;
};

struct TuneReport {
  std::string kind;              // The task kind, or "unlabelled".
  std::size_t sample_count = 0;  // Held-out pairs, texts or queries; or unlabelled texts.

  // Labelled data only:
  std::string metric;
  double score = 0;
  std::vector<Trial> trials;
  std::string layer_metric;
  std::vector<LayerScores> layer_scores;
  std::string prompt_template;  // Name of the selected template.

  // Unlabelled data with a projection only:
  std::optional<double> explained_variance;

  std::string output;
  std::string summary;  // One-line recipe description.
  int depth = 0;
  int dimensions = 0;
};

// Returns e.g. "aligned/last 20-23,27", with any weights and routing.
std::string describe_readouts(const std::vector<Readout>& readouts);

// Both print scores as percentages.
std::string format_tune_text(const TuneReport& report);
std::string format_tune_json(const TuneReport& report);

}  // namespace forevec
