#include "tune/report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "recipe/enum_names.h"

namespace forevec {
namespace {

// Uses the syntax of --layers.
std::string format_layer_ranges(const std::vector<int>& layers) {
  std::vector<std::string> ranges;
  for (std::size_t first = 0, last = 0; first < layers.size(); first = ++last) {
    while (last + 1 < layers.size() && layers[last + 1] == layers[last] + 1) ++last;
    ranges.push_back(fmt::to_string(layers[first]));
    if (last > first) ranges.back() += fmt::format("-{}", layers[last]);
  }
  return fmt::to_string(fmt::join(ranges, ","));
}

// One line per layer and one bar per site, scaled from the lowest score to the highest.
std::string format_layer_chart(const TuneReport& report) {
  constexpr int bar_width = 12;
  std::vector<LayerScores> layer_scores = report.layer_scores;
  std::erase_if(layer_scores, [&](const LayerScores& entry) {
    return entry.prompt_template != report.prompt_template;
  });
  double min_score = 1;
  double max_score = -1;
  for (const LayerScores& site_scores : layer_scores) {
    min_score = std::min(min_score, std::ranges::min(site_scores.scores));
    max_score = std::max(max_score, std::ranges::max(site_scores.scores));
  }

  std::string text = fmt::format("Each layer alone: {} on the fitted half, template {:?}\n\nlayer",
                                 report.layer_metric, report.prompt_template);
  const auto end_line = [&] { text.replace(text.find_last_not_of(' ') + 1, text.size(), "\n"); };
  for (const LayerScores& site_scores : layer_scores) {
    text += fmt::format(
        "  {:{}}",
        fmt::format("{}/{}", get_enum_name(site_scores.site), get_enum_name(site_scores.positions)),
        bar_width + 5);
  }
  end_line();
  for (std::size_t index = 0; index < layer_scores.front().layers.size(); ++index) {
    text += fmt::format("{:5}", layer_scores.front().layers[index]);
    for (const LayerScores& site_scores : layer_scores) {
      const double bar_fraction =
          max_score > min_score ? (site_scores.scores[index] - min_score) / (max_score - min_score)
                                : 1;
      text += fmt::format(" {:5.1f} {:{}}", 100 * site_scores.scores[index],
                          std::string(std::lround(bar_fraction * bar_width), '#'), bar_width);
    }
    end_line();
  }
  return text;
}

std::string format_trials_table(const TuneReport& report) {
  std::string text = fmt::format(
      "Each step: {} on the held-out half ({}), and how often it beat the best before it\n\n"
      "step        score  wins  kept  recipe\n",
      report.metric, report.sample_count);
  for (const auto& [step_name, description, score, win_rate, is_accepted] : report.trials) {
    text += fmt::format("{:11} {:5.1f}  {:>4}  {:4}  {}\n", step_name, 100 * score,
                        win_rate ? fmt::format("{:.0f}%", 100 * *win_rate) : "",
                        is_accepted ? "yes" : "no", description);
  }
  return text;
}

}  // namespace

std::string describe_readouts(const std::vector<Readout>& readouts) {
  std::vector<std::string> parts;
  for (const Readout& readout : readouts) {
    parts.push_back(fmt::format(
        "{}{}/{} {}{}", readouts.size() > 1 ? fmt::format("{:.2f} ", readout.weight) : "",
        get_enum_name(readout.site), get_enum_name(readout.positions),
        format_layer_ranges(readout.layers), readout.router.empty() ? "" : " routed"));
  }
  return fmt::to_string(fmt::join(parts, " + "));
}

std::string format_tune_text(const TuneReport& report) {
  std::string text;
  if (report.trials.empty()) {
    text = fmt::format("Fitted to {} texts without labels, so no score shows whether it helps.\n",
                       report.sample_count);
    if (report.explained_variance) {
      text += fmt::format("The projection keeps {:.1f}% of their variance.\n",
                          100 * *report.explained_variance);
    }
  } else {
    text = fmt::format(
        "{}\n{}\n{} went from {:.1f} to {:.1f}. That half made the choices: confirm with `forevec "
        "eval`.\n",
        format_layer_chart(report), format_trials_table(report), report.metric,
        100 * report.trials.front().score, 100 * report.score);
  }
  return text + fmt::format("Wrote {}: {}. It runs {} layers and gives {} dimensions.\n",
                            report.output, report.summary, report.depth, report.dimensions);
}

std::string format_tune_json(const TuneReport& report) {
  using nlohmann::ordered_json;
  ordered_json json{{"output", report.output}, {"summary", report.summary},
                    {"depth", report.depth},   {"dimensions", report.dimensions},
                    {"kind", report.kind},     {"count", report.sample_count}};
  if (report.explained_variance) json["variance_kept"] = 100 * *report.explained_variance;
  if (!report.trials.empty()) {
    json["metric"] = report.metric;
    json["score"] = 100 * report.score;
    json["template"] = report.prompt_template;
  }
  for (const auto& [step_name, description, score, win_rate, is_accepted] : report.trials) {
    json["trials"].push_back({{"step", step_name},
                              {"recipe", description},
                              {"score", 100 * score},
                              {"wins", win_rate ? ordered_json(100 * *win_rate) : ordered_json()},
                              {"kept", is_accepted}});
  }
  for (LayerScores site_scores : report.layer_scores) {
    for (double& score : site_scores.scores) score *= 100;
    json["curves"].push_back({{"template", site_scores.prompt_template},
                              {"site", get_enum_name(site_scores.site)},
                              {"positions", get_enum_name(site_scores.positions)},
                              {"metric", report.layer_metric},
                              {"layers", site_scores.layers},
                              {"scores", site_scores.scores}});
  }
  return serialize_json(json, 2) + "\n";
}

}  // namespace forevec
