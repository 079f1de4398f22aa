#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/torch/trainer.h"
#include "ffi/table.h"
#include "forevec/embedder.h"

namespace forevec {

enum class Objective : std::uint8_t { instemb, contrastive, answer };

// See recipe/enum_names.h.
constexpr auto get_enum_entries(Objective) {
  using enum Objective;
  return std::array{std::pair(instemb, "instemb"), std::pair(contrastive, "contrastive"),
                    std::pair(answer, "answer")};
}

struct TrainOptions {
  Objective objective = Objective::instemb;

  std::vector<std::string> data;  // Tables, or directories with a "train" split.
  TableOptions table;
  std::optional<Format> format;

  Options model;

  // Option names and values as on the command line, e.g. {"batch-size", "64"}. Unset settings use
  // the defaults of the preset or objective.
  std::map<std::string, std::optional<std::string>> settings;

  std::filesystem::path output;  // Output embedder. Intermediate files go to OUTPUT.training.
  bool overwrite = false;        // Replace an existing embedder or checkpoint.
  bool resume = false;           // Resume from the checkpoint, if one exists.

  // Every rank calls `train` with the same options. Only rank 0 writes files, and its clock drives
  // the schedule. The all-reduce callback also receives host buffers, regardless of the device.
  libtorch::Ranks ranks;

  // Both callbacks run on the calling thread. If `progress` throws on any rank, all ranks stop
  // between steps and a checkpoint is saved before the exception propagates.
  Progress progress;
  std::function<void(std::string_view)> log_message;  // Called on rank 0 only.
};

struct TrainResult {
  std::filesystem::path output;
  std::int64_t step_count = 0;
  std::int64_t example_count = 0;
  double seconds = 0;  // Like the counts, includes resumed runs.
  std::optional<double> first_validation_loss;
  std::optional<double> validation_loss;

  [[nodiscard]] std::string json() const;
};

// Trains a model, and saves it as an embedder.
TrainResult train(const TrainOptions& options);

}  // namespace forevec
