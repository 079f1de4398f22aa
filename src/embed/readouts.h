#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "embed/pipeline.h"

namespace forevec {

// Returns one readout per site and layer, ordered by site, then by layer.
std::vector<Readout> make_layer_readouts(const ModelConfig& config, std::span<const Site> sites,
                                         Positions positions);

// Called once per text and instruction, with one pooled, unnormalized vector per readout. `vectors`
// is empty for an empty text.
using ReadoutCallback = std::function<void(std::size_t text_index, std::size_t instruction_index,
                                           std::vector<std::vector<float>> vectors)>;

// Computes all `readouts` in one pass over the pipeline's prompts, in bounded memory. Calls
// `callback` in the order of `texts`, and throws the same errors as `Embedder::embed`.
void compute_readouts(const Pipeline& pipeline, std::vector<Readout> readouts,
                      std::span<const std::string> texts, const Request& request,
                      const ReadoutCallback& callback);

}  // namespace forevec
