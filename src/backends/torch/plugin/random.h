#pragma once

#include <cstdint>

// Counter-based random numbers: each is a hash of its purpose. A run therefore has no generator
// state, and all ranks and recomputed passes get the same values.
namespace forevec::libtorch {

// Combines `words` into `hash` with the SplitMix64 mixing function.
template <class... Words>
std::uint64_t combine_hash(std::uint64_t hash, Words... words) {
  const auto mix = [](std::uint64_t x) {
    x += 0x9E3779B97F4A7C15;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
  };
  ((hash = mix(mix(hash) ^ static_cast<std::uint64_t>(words))), ...);
  return hash;
}

// Returns a value in [0, 1).
inline float hash_to_uniform(std::uint64_t hash) {
  return static_cast<float>(hash >> 40) / (1 << 24);
}

}  // namespace forevec::libtorch
