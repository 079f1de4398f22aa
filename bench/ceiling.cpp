// `bench_ceiling MODEL THREADS ROWS` prints the seconds that a model's int8 GEMMs alone take for
// ROWS rows, with no other operations and no thread synchronization between them. In the last layer
// it counts only the key and value projections.

#include <algorithm>
#include <chrono>
#include <iostream>
#include <limits>
#include <string>
#include <vector>

#include "backends/cpu/workers.h"
#include "backends/cpu/workspace.h"
#include "model/model.h"

namespace {

using namespace forevec::cpu;

struct PackedTile {
  int input_size;
  std::size_t offset;
};

double time_gemms(const forevec::Model& model, int thread_count, int row_count) {
  Workspace workspace(forevec::Precision::int8, thread_count);
  const forevec::LayerWeights layer = model.weights->read_layer(0);
  const forevec::LinearWeights gate = layer.feed_forward.gate.value_or(forevec::LinearWeights());

  std::vector<PackedTile> tiles;
  std::size_t weight_bytes = 0;
  std::size_t input_bytes = 0;
  for (int layer_index = 0; layer_index < model.config.layer_count(); ++layer_index) {
    for (const auto* linear :
         {&layer.attention.query, &layer.attention.key, &layer.attention.value,
          &layer.attention.output, &gate, &layer.feed_forward.up, &layer.feed_forward.down}) {
      const bool is_key_or_value =
          linear == &layer.attention.key || linear == &layer.attention.value;
      if (layer_index + 1 == model.config.layer_count() && !is_key_or_value) continue;
      const int input_size = round_up(linear->matrix.column_count, block_size);
      input_bytes =
          std::max(input_bytes, tile_rows * workspace.gemm_kernels[0]->get_row_size(input_size));
      for (int output = 0; output < linear->matrix.row_count; output += tile_columns) {
        tiles.push_back({input_size, weight_bytes});
        weight_bytes += workspace.gemm_kernels[0]->get_tile_size(input_size);
      }
    }
  }
  const AlignedBytes bytes = allocate_aligned(weight_bytes + input_bytes);
  std::fill_n(bytes.get(), weight_bytes + input_bytes, std::byte{1});

  const int tile_row_count = std::min(row_count, tile_rows);
  double min_seconds = std::numeric_limits<double>::infinity();
  for (int iteration = 0; iteration < 3; ++iteration) {
    const auto start = std::chrono::steady_clock::now();
    parallel_for(
        thread_count, static_cast<int>(tiles.size()), [&](int tile_index, int worker_index) {
          workspace.gemm_kernels[worker_index]->multiply(
              tile_row_count, tiles[tile_index].input_size, &bytes[weight_bytes],
              &bytes[tiles[tile_index].offset], workspace.accumulators[worker_index].data());
        });
    const std::chrono::duration<double> duration = std::chrono::steady_clock::now() - start;
    min_seconds = std::min(min_seconds, duration.count());
  }
  return min_seconds * row_count / tile_row_count;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  try {
    std::cout << time_gemms(forevec::load_model(arguments.at(0)), std::stoi(arguments.at(1)),
                            std::stoi(arguments.at(2)))
              << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
