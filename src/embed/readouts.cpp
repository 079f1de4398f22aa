#include "embed/readouts.h"

#include <utility>

#include "embed/run.h"

namespace forevec {

std::vector<Readout> make_layer_readouts(const ModelConfig& config, std::span<const Site> sites,
                                         Positions positions) {
  std::vector<Readout> readouts;
  for (const Site site : sites) {
    for (int layer = 0; layer < config.layer_count(); ++layer) {
      readouts.push_back({site, {layer}, positions});
    }
  }
  return readouts;
}

void compute_readouts(const Pipeline& pipeline, std::vector<Readout> readouts,
                      std::span<const std::string> texts, const Request& request,
                      const ReadoutCallback& callback) {
  run_texts(
      pipeline.with_recipe(replace_readouts(pipeline.recipe(), std::move(readouts))), texts,
      request,
      [&](std::size_t text_index, std::size_t instruction_index, const TokenizedInput& input) {
        callback(text_index, instruction_index, input.average_pooled_vectors());
      });
}

}  // namespace forevec
