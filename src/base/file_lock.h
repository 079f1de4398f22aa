#pragma once

#include <filesystem>

// Exclusive advisory locks, released when `descriptor` is closed or the process ends. On a network
// file system without locks, both functions succeed.
namespace forevec {

void lock_file(int descriptor);

// Returns false if another process has the lock, or if `path` no longer names the open file: the
// previous holder may have removed or renamed it.
bool try_lock_file(int descriptor, const std::filesystem::path& path);

}  // namespace forevec
