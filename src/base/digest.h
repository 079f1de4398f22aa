#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace forevec {

// Digests are XXH3-128 hashes, as 32 hexadecimal digits. They identify content but are not
// cryptographic.
constexpr std::size_t digest_size = 32;

std::string compute_digest(std::span<const std::byte> bytes);
inline std::string compute_digest(std::string_view text) {
  return compute_digest(std::as_bytes(std::span(text)));
}

// The overload below hashes `size` bytes, which `read` supplies in chunks.
using ReadCallback = std::function<void(std::uint64_t offset, std::span<std::byte> bytes)>;
std::string compute_digest(std::uint64_t size, const ReadCallback& read);

}  // namespace forevec
