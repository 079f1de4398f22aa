#include "tune/greedy_search.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "math/pca.h"
#include "recipe/dense.h"
#include "tune/router.h"

namespace forevec {
namespace {

// Paired bootstrap: both estimates use the same resamples, which is more sensitive than comparing
// their confidence intervals.
double compute_win_rate(const Estimate& candidate, const Estimate& baseline) {
  const std::size_t resample_count =
      std::min(candidate.bootstrap_values.size(), baseline.bootstrap_values.size());
  double win_count = 0;
  for (std::size_t resample = 0; resample < resample_count; ++resample) {
    if (candidate.bootstrap_values[resample] > baseline.bootstrap_values[resample]) ++win_count;
  }
  return win_count / static_cast<double>(std::max<std::size_t>(resample_count, 1));
}

bool is_attention_site(Site site) { return site == Site::attention || site == Site::aligned; }

}  // namespace

bool GreedySearch::evaluate_candidate(const std::string& step_name, const std::string& description,
                                      Candidate candidate, const Matrix& vectors) {
  constexpr double min_win_rate = 0.8;
  context_.report_progress();
  const Scores scores = context_.task.score(vectors);
  metric_ = scores.metric;
  candidate.score = scores.primary;
  Trial trial{.step_name = step_name,
              .description = description,
              .score = candidate.score.value,
              .is_accepted = true};
  if (best_candidate_) {
    trial.win_rate = compute_win_rate(candidate.score, best_candidate_->score);
    trial.is_accepted =
        trial.score > best_candidate_->score.value && trial.win_rate >= min_win_rate;
  }
  if (trial.is_accepted) best_candidate_ = std::move(candidate);
  trials_.push_back(trial);
  return trial.is_accepted;
}

void GreedySearch::set_baseline(Candidate candidate, const Matrix& vectors) {
  const std::string description = summarize_recipe(candidate.recipe);
  evaluate_candidate("start", description, std::move(candidate), vectors);
}

bool GreedySearch::try_readouts(const std::string& step_name,
                                const std::shared_ptr<const TemplateActivations>& activations,
                                std::vector<Readout> readouts) {
  Recipe recipe = replace_readouts(activations->recipe, std::move(readouts));
  recipe.dimensions = context_.dimensions;
  const int row_count = static_cast<int>(context_.task.inputs.size());
  const auto fused_vectors = std::make_shared<Matrix>(
      compute_fused_vectors(recipe, context_.model_config, activations->store, row_count));
  return evaluate_candidate(step_name,
                            fmt::format("{:?}: {}", activations->name, summarize_recipe(recipe)),
                            {recipe, activations, fused_vectors},
                            postprocess_vectors(recipe, context_.model_config, *fused_vectors));
}

std::vector<int> GreedySearch::get_candidate_layers(const TemplateActivations& activations,
                                                    Site site) const {
  std::vector<int> layers;
  for (const Readout& readout : activations.store.readouts()) {
    if (readout.site == site && readout.layers[0] < max_depth_) layers.push_back(readout.layers[0]);
  }
  return layers;
}

std::vector<LayerSelection> GreedySearch::select_site_layers(
    const TemplateActivations& activations) const {
  std::vector<LayerSelection> selections;
  for (Readout readout : activations.store.readouts()) {
    if (!selections.empty() && selections.back().readout.site == readout.site) continue;
    readout.layers = get_candidate_layers(activations, readout.site);
    if (context_.has_fixed_layers) {
      const Matrix mean = activations.store.read_mean(readout.site, readout.layers,
                                                      context_.proxy_metric.row_count());
      selections.push_back({readout, context_.proxy_metric.compute_score(mean)});
    } else {
      selections.push_back(select_layers(activations.store, context_.proxy_metric, readout,
                                         context_.report_progress));
    }
  }
  std::ranges::stable_sort(selections, std::greater(), &LayerSelection::score);
  return selections;
}

void GreedySearch::try_layers(const std::shared_ptr<const TemplateActivations>& activations) {
  std::vector<LayerSelection> selections = select_site_layers(*activations);
  // A score of 0 means that all vectors are equal, which the task's scorer would reject.
  const bool is_accepted =
      selections[0].score != 0 && try_readouts("layers", activations, {selections[0].readout});
  if (is_accepted || (best_candidate_ && best_candidate_->activations == activations))
    selections_ = std::move(selections);
}

// The router is initialized to favor the selected layers and also receives the next best ones.
void GreedySearch::try_routing() {
  constexpr std::size_t target_layer_count = 8;
  constexpr float unselected_logit = -2;
  const ActivationStore& store = best_candidate_->activations->store;
  const ProxyMetric& proxy_metric = context_.proxy_metric;
  const Readout selected_readout = selections_[0].readout;
  const auto is_selected = [&](int layer) {
    return std::ranges::count(selected_readout.layers, layer) > 0;
  };

  std::vector<std::pair<double, int>> unselected_layers;
  for (const int layer :
       get_candidate_layers(*best_candidate_->activations, selected_readout.site)) {
    if (is_selected(layer)) continue;
    unselected_layers.emplace_back(proxy_metric.compute_score(store.read(
                                       selected_readout.site, layer, proxy_metric.row_count())),
                                   layer);
  }
  std::ranges::sort(unselected_layers, std::greater());
  Readout routed_readout = selected_readout;
  for (const auto& [score, layer] : unselected_layers) {
    if (routed_readout.layers.size() < target_layer_count) routed_readout.layers.push_back(layer);
  }
  if (routed_readout.layers.size() < 2) return;
  std::ranges::sort(routed_readout.layers);

  std::vector<Matrix> layers;
  std::vector<float> logits;
  for (const int layer : routed_readout.layers) {
    layers.push_back(store.read(routed_readout.site, layer, proxy_metric.row_count()));
    logits.push_back(is_selected(layer) ? 0 : unselected_logit);
  }
  routed_readout.router = fit_router(proxy_metric, layers, logits, context_.report_progress);
  const std::shared_ptr<const TemplateActivations> activations = best_candidate_->activations;
  if (try_readouts("routing", activations, {routed_readout}))
    selections_[0].readout = routed_readout;
}

void GreedySearch::try_fusion() {
  if (selections_.size() < 2) return;
  const std::shared_ptr<const TemplateActivations> activations = best_candidate_->activations;
  std::vector<Readout> readouts;
  std::vector<std::vector<double>> cosines;
  for (const auto& [readout, score] : selections_) {
    // `aligned` is a linear transform of `attention`, so only the better of the two is used.
    const auto is_redundant = [&](const Readout& other_readout) {
      return is_attention_site(other_readout.site) && is_attention_site(readout.site);
    };
    if (std::ranges::any_of(readouts, is_redundant)) continue;
    readouts.push_back(readout);
    cosines.push_back(context_.proxy_metric.compute_cosines(compute_fused_vectors(
        replace_readouts(activations->recipe, {readout}), context_.model_config, activations->store,
        context_.proxy_metric.row_count())));
  }
  const std::vector<float> weights = fit_fusion_weights(context_.proxy_metric, cosines);
  for (std::size_t index = 0; index < readouts.size(); ++index)
    readouts[index].weight = weights[index];
  std::erase_if(readouts, [](const Readout& readout) { return readout.weight == 0; });
  if (readouts.size() > 1) try_readouts("fusion", activations, readouts);
}

void GreedySearch::try_transforms() {
  constexpr int max_whitened_components = 256;
  const Candidate baseline = *best_candidate_;
  const Pca pca(*baseline.fused_vectors, context_.proxy_metric.row_count());
  if (pca.component_count() < 2) return;
  const auto try_transform = [&](const std::string& step_name, const std::string& description,
                                 std::vector<Dense> linear_layers) {
    Candidate candidate = baseline;
    Recipe& recipe = candidate.recipe;
    recipe.mean = std::make_shared<std::vector<float>>(pca.mean_vector());
    recipe.dense_layers = std::move(linear_layers);
    recipe.dimensions = recipe.dense_layers.empty() ? context_.dimensions : std::nullopt;
    evaluate_candidate(step_name, description, candidate,
                       postprocess_vectors(recipe, context_.model_config, *baseline.fused_vectors));
  };

  try_transform("centring", "less the mean", {});
  const int projected_count =
      context_.dimensions.value_or(baseline.fused_vectors->column_count / 4);
  if (projected_count > 0 && projected_count <= pca.component_count()) {
    try_transform("projection", fmt::format("centred, {} principal axes", projected_count),
                  {make_dense_layer(pca.make_projection(projected_count, 0))});
  }
  const int whitened_count =
      context_.dimensions.value_or(std::min(max_whitened_components, pca.component_count() / 2));
  if (whitened_count < 2 || whitened_count > pca.component_count()) return;
  for (const double strength : {0.5, 1.0}) {
    try_transform(
        "whitening",
        fmt::format("centred, {} principal axes, strength {}", whitened_count, strength),
        {context_.dimensions ? make_dense_layer(pca.make_projection(whitened_count, strength))
                             : make_dense_layer(pca.make_whitening(whitened_count, strength))});
  }
}

}  // namespace forevec
