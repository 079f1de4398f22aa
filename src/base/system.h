#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace forevec {

// Returns nullopt if the variable is unset or empty.
std::optional<std::string> get_environment_variable(const char* name);

// Equivalent to Python's os.path.expanduser.
std::string expand_user(const std::string& path);

// Reads a path from the environment variable `name`. Docker, systemd and .env files pass a leading
// `~`, `$NAME` and `${NAME}` unexpanded, so they are expanded here. References to unset variables
// are left unchanged.
std::optional<std::filesystem::path> get_environment_path(const char* name);

// Returns the number of cores available to this process, given its CPU affinity and cgroup quota.
int count_usable_cores();

// Returns the bytes of memory available to this process, given its cgroup limit.
std::uint64_t get_memory_limit();

}  // namespace forevec
