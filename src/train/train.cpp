#include "train/train.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <exception>
#include <iterator>
#include <span>
#include <utility>

#include "recipe/enum_names.h"
#include "recipe/saved_embedder.h"
#include "runtime/engine_thread.h"
#include "runtime/loaded_model.h"
#include "train/channel_scales.h"
#include "train/checkpoint.h"
#include "train/dataset.h"
#include "train/examples.h"
#include "train/export.h"
#include "train/log.h"
#include "train/recipes.h"
#include "train/run_directory.h"
#include "train/sampler.h"
#include "train/schedule.h"
#include "train/shuffle.h"
#include "train/trainable_model.h"

namespace forevec::training {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

// The training loop of one rank. Runs on the engine thread. `run_directory_` is null except on rank
// 0.
class TrainingRun {
 public:
  TrainingRun(const TrainOptions& options, Settings settings, Pipeline pipeline,
              RunDirectory* run_directory)
      : options_(options),
        settings_(std::move(settings)),
        pipeline_(std::move(pipeline)),
        run_directory_(run_directory),
        checkpoint_path_(RunDirectory::get_checkpoint_path(options.output)),
        dataset_(read_dataset(options, settings_)),
        example_builder_(pipeline_, dataset_, settings_),
        sampler_(dataset_.pairs, settings_),
        schedule_(settings_, static_cast<double>(sampler_.size()) / sampler_.batch_size()),
        run_fingerprint_{settings_.resume_invariant_options,
                         fmt::format("{} {} {} {}", get_enum_name(settings_.objective),
                                     pipeline_.compute_fingerprint(), pipeline_.recipe().max_tokens,
                                     get_enum_name(pipeline_.recipe().overflow)),
                         dataset_.digest} {}

  TrainResult run() {
    initialize();
    while (!schedule_.is_finished(progress_)) {
      run_step();
      if (progress_.step_count % settings_.validation_interval == 0) run_validation();
      synchronize_ranks();
      if (progress_.elapsed_seconds - last_checkpoint_seconds_ >=
          60 * settings_.checkpoint_interval_minutes)
        save_checkpoint();
    }
    if (last_validation_step_ != progress_.step_count) run_validation();
    finish();
    return {options_.output,
            progress_.step_count,
            count_processed_rows(),
            get_elapsed_seconds(),
            progress_.first_validation_loss,
            validation_loss_};
  }

 private:
  void initialize() {
    const bool is_resuming = options_.resume && fs::exists(checkpoint_path_);
    const CheckpointState checkpoint_state =
        is_resuming ? read_checkpoint(checkpoint_path_, run_fingerprint_) : CheckpointState();
    progress_ = checkpoint_state.progress;
    resumed_seconds_ = last_checkpoint_seconds_ = progress_.elapsed_seconds;

    trainable_model_ = make_trainable_model(
        pipeline_, options_, settings_, example_builder_.make_examples(sampler_.get_batch(0), 0));
    if (is_resuming) restore_trainer_state(checkpoint_path_, *trainable_model_.trainer);
    if (run_directory_ != nullptr) run_directory_->start_log(checkpoint_state.log);
    log_message(fmt::format("Training {} on {} rows, with {} inputs held out: {}, {}",
                            pipeline_.name(), sampler_.size(), sampler_.validation_indices().size(),
                            get_enum_name(trainable_model_.precision),
                            trainable_model_.trainer->describe_hardware()));
    if (is_resuming) log_message(fmt::format("Resuming after step {}", progress_.step_count));
    synchronize_ranks();
    if (progress_.step_count > 0) return;

    run_validation();
    progress_.first_validation_loss = validation_loss_;
    synchronize_ranks();
    progress_.startup_seconds = progress_.elapsed_seconds;
  }

  // Reconstruction examples use the next batch's inputs, which gave better general-purpose vectors
  // than the current batch's.
  std::vector<libtorch::Example> build_examples(std::int64_t step) {
    std::vector<libtorch::Example> examples =
        example_builder_.make_examples(sampler_.get_batch(step), step);
    std::vector<libtorch::Example> reconstruction_examples =
        example_builder_.make_reconstruction_examples(sampler_.get_batch(step + 1));
    if (reconstruction_examples.empty()) return examples;
    std::ranges::move(reconstruction_examples, std::back_inserter(examples));
    shuffle(examples, 0, step);  // Spreads the longer reconstruction examples across ranks.
    return examples;
  }

  void run_step() {
    const float rate_factor = schedule_.get_rate_factor(progress_);
    const libtorch::Step step{progress_.step_count, rate_factor * settings_.learning_rate,
                              rate_factor * settings_.look_ahead_learning_rate,
                              build_examples(progress_.step_count)};
    const libtorch::Losses losses = trainable_model_.trainer->run_step(step);
    require_finite(losses.total + losses.gradient_norm, progress_.step_count + 1);
    ++progress_.step_count;
    progress_.elapsed_seconds = get_elapsed_seconds();
    if (run_directory_ != nullptr)
      run_directory_->append_log_line(
          format_step_record(progress_, count_processed_rows(), step, losses, settings_));
  }

  void run_validation() {
    const std::span<const int> pairs = sampler_.validation_indices();
    if (pairs.empty()) return;
    double loss = 0;
    for (std::size_t start = 0; start < pairs.size(); start += sampler_.batch_size()) {
      const std::size_t count = std::min<std::size_t>(sampler_.batch_size(), pairs.size() - start);
      const auto batch = example_builder_.make_examples(pairs.subspan(start, count), 0);
      loss += static_cast<double>(trainable_model_.trainer->evaluate(batch).total) * count /
              pairs.size();
    }
    require_finite(loss, progress_.step_count);
    validation_loss_ = loss;
    last_validation_step_ = progress_.step_count;
    if (run_directory_ != nullptr)
      run_directory_->append_log_line(format_validation_record(progress_, loss));
    log_message(fmt::format("Step {}: validation loss {:.4f}", progress_.step_count, loss));
  }

  void require_finite(double loss, std::int64_t step) const {
    if (std::isfinite(loss)) return;
    fail<Error>("the loss or its gradient is not finite at step {}, so nothing more is saved. {}",
                step,
                progress_.step_count == 0 ? "The model's weights may be corrupt"
                                          : "Try a lower --learning-rate, or --precision f32");
  }

  // Reports progress, broadcasts rank 0's elapsed time, and stops all ranks if any was interrupted.
  void synchronize_ranks() {
    std::exception_ptr interruption;
    try {
      const double used_fraction = schedule_.get_used_fraction(progress_);
      const std::int64_t row_count = count_processed_rows();
      bind_to_calling_thread(options_.progress)(
          "Training", row_count, used_fraction > 0 ? std::llround(row_count / used_fraction) : 0);
    } catch (...) {
      interruption = std::current_exception();
    }
    const bool is_rank_zero = options_.ranks.rank == 0;
    std::array<float, 3> sync_values{is_rank_zero ? static_cast<float>(get_elapsed_seconds()) : 0,
                                     interruption ? 1.0F : 0, progress_.step_count > 0 ? 1.0F : 0};
    all_reduce(sync_values);
    const auto [elapsed_seconds, interrupted_count, started_count] = sync_values;
    progress_.elapsed_seconds = elapsed_seconds;
    if (started_count > 0 && started_count < options_.ranks.world_size) {
      fail("only some ranks can read {}: write to a directory that all share",
           checkpoint_path_.string());
    }
    if (interrupted_count == 0) return;

    if (progress_.step_count > 0) {
      save_checkpoint();
      log_message(
          fmt::format("Stopped after step {}. To continue, run the same command with --resume",
                      progress_.step_count));
    }
    wait_for_all_ranks();
    if (interruption) std::rethrow_exception(interruption);
    fail<Error>("another rank was interrupted");
  }

  void save_checkpoint() {
    last_checkpoint_seconds_ = progress_.elapsed_seconds;
    if (run_directory_ == nullptr) return;
    write_checkpoint(checkpoint_path_, run_fingerprint_, progress_, run_directory_->log_text(),
                     *trainable_model_.trainer);
    run_directory_->write_log_files();
  }

  void rescale_channels() {
    auto scales =
        compute_channel_scales(*trainable_model_.trainer,
                               example_builder_.make_examples(sampler_.validation_indices(), 0));
    if (scales.empty()) return log_message("Too few validation inputs to rescale the channels");
    trainable_model_.channel_scales = std::move(scales);
  }

  [[nodiscard]] Pipeline make_saved_pipeline() const {
    if (settings_.instemb.answer_weight == 0 || options_.model.recipe.positions) return pipeline_;
    const Recipe& initial_recipe = pipeline_.loaded_model().recipe;
    const Recipe& recipe = pipeline_.recipe();
    return pipeline_.with_recipe(add_answer_readout(
        recipe, pipeline_.config(),
        recipe.instruction != general_instruction || recipe.appends_eos ||
            (initial_recipe.look_ahead_count > 0 && initial_recipe.instructed_readouts.empty()) ||
            std::ranges::contains(dataset_.pairs, "", &TrainingPair::instruction)));
  }

  void finish() {
    if (settings_.keep_checkpoint) save_checkpoint();
    if (run_directory_ != nullptr) {
      if (settings_.rescale_channels) rescale_channels();
      save_trained_embedder(make_saved_pipeline(), trainable_model_, settings_, options_,
                            run_directory_->write_log_files());
      if (!settings_.keep_checkpoint) run_directory_->remove_files();
      bind_to_calling_thread(options_.progress)("Training", count_processed_rows(),
                                                count_processed_rows());
    }
    wait_for_all_ranks();
  }

  void all_reduce(std::span<float> values) const {
    if (options_.ranks.world_size > 1)
      options_.ranks.all_reduce({values.data(), std::ssize(values)});
  }

  void wait_for_all_ranks() const {
    std::array<float, 1> barrier_value{};
    all_reduce(barrier_value);
  }

  void log_message(const std::string& line) const {
    if (run_directory_ != nullptr && options_.log_message)
      run_on_calling_thread([&] { options_.log_message(line); });
  }

  [[nodiscard]] std::int64_t count_processed_rows() const {
    return progress_.step_count * sampler_.batch_size();
  }

  [[nodiscard]] double get_elapsed_seconds() const {
    return resumed_seconds_ + std::chrono::duration<double>(Clock::now() - start_time_).count();
  }

  // Excludes downloads; includes reading the dataset.
  Clock::time_point start_time_ = Clock::now();
  const TrainOptions& options_;
  Settings settings_;
  Pipeline pipeline_;
  RunDirectory* run_directory_;
  fs::path checkpoint_path_;
  Dataset dataset_;
  ExampleBuilder example_builder_;
  Sampler sampler_;
  TrainingSchedule schedule_;
  RunFingerprint run_fingerprint_;
  TrainableModel trainable_model_;

  TrainingProgress progress_;
  double resumed_seconds_ = 0;
  double last_checkpoint_seconds_ = 0;
  std::int64_t last_validation_step_ = -1;
  std::optional<double> validation_loss_;
};

void check_output(const TrainOptions& options) {
  check_destination(options.output, options.overwrite);
  const fs::path checkpoint_path = RunDirectory::get_checkpoint_path(options.output);
  if (fs::exists(checkpoint_path) && !options.resume && !options.overwrite) {
    fail("{} holds an unfinished run: pass --resume to continue it, or --overwrite to start again",
         checkpoint_path.parent_path().string());
  }
}

}  // namespace
}  // namespace forevec::training

namespace forevec {

TrainResult train(const TrainOptions& options) {
  using namespace training;
  OptionStrings overrides;
  for (const auto& [name, value] : options.settings) {
    if (value) overrides[name] = *value;
  }
  read_settings(options.objective, overrides);  // Validates before any download.
  if (options.output.empty()) fail("name a directory for the trained embedder, with -o");
  if (options.ranks.rank < 0 || options.ranks.rank >= options.ranks.world_size) {
    fail("there is no rank {} among {} processes", options.ranks.rank, options.ranks.world_size);
  }
  std::optional<RunDirectory> run_directory;
  if (options.ranks.rank == 0) {
    run_directory.emplace(options.output);
    check_output(options);
  }

  const Pipeline initial_pipeline = load_initial_pipeline(options);
  const Settings settings =
      read_settings(options.objective, overrides, get_initial_state(initial_pipeline, options));
  check_not_model_directory(options.output, initial_pipeline.to_saved_embedder());
  const Pipeline pipeline = apply_training_recipe(initial_pipeline, options.model.recipe, settings);

  TrainResult result;
  run_on_engine_thread([&] {
    result =
        TrainingRun(options, settings, pipeline, run_directory ? &*run_directory : nullptr).run();
  });
  return result;
}

}  // namespace forevec
