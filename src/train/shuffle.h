#pragma once

#include <cstdint>
#include <vector>

#include "math/random.h"

namespace forevec::training {

// The permutation depends only on `seed` and `stream_id`, so checkpoints need no generator state.
template <class Value>
void shuffle(std::vector<Value>& values, std::uint64_t seed, std::uint64_t stream_id) {
  // Separates the streams of consecutive seeds.
  constexpr std::uint64_t seed_multiplier = 0x9E3779B1;
  Random(static_cast<int>((seed * seed_multiplier) + stream_id)).shuffle(values);
}

}  // namespace forevec::training
