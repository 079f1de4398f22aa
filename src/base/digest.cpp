#include "base/digest.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <memory>
#include <vector>

namespace forevec {
namespace {

std::string format_hex(XXH128_hash_t hash) {
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace

std::string compute_digest(std::span<const std::byte> bytes) {
  return format_hex(XXH3_128bits(bytes.data(), bytes.size()));
}

std::string compute_digest(std::uint64_t size, const ReadCallback& read) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  XXH3_128bits_reset(state.get());
  std::vector<std::byte> buffer(std::size_t{1} << 18);
  for (std::uint64_t offset = 0; offset < size; offset += buffer.size()) {
    const auto chunk =
        std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), size - offset));
    read(offset, chunk);
    XXH3_128bits_update(state.get(), chunk.data(), chunk.size());
  }
  return format_hex(XXH3_128bits_digest(state.get()));
}

}  // namespace forevec
