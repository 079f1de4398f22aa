#include "base/system.h"

#include <pwd.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string_view>
#include <thread>
#include <vector>

namespace forevec {
namespace {

namespace fs = std::filesystem;

// Returns the directories of the process's cgroup (v2) and its ancestors, each of which may set a
// limit.
std::vector<fs::path> list_cgroup_directories() {
  std::vector<fs::path> directories{"/sys/fs/cgroup"};
  std::ifstream cgroup_file("/proc/self/cgroup");
  for (std::string line; std::getline(cgroup_file, line);) {
    if (!line.starts_with("0::/")) continue;
    for (const auto& component : fs::path(line.substr(4)))
      directories.push_back(directories.back() / component);
  }
  return directories;
}

int count_affinity_cores() {
#ifdef __linux__
  cpu_set_t cpu_set;
  if (sched_getaffinity(0, sizeof cpu_set, &cpu_set) == 0) return CPU_COUNT(&cpu_set);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

// Equivalent to Python's os.path.expandvars.
std::string expand_variables(std::string path) {
  constexpr std::string_view name_characters =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
  for (std::size_t start = 0; (start = path.find('$', start)) != std::string::npos;) {
    const bool has_braces = path[start + 1] == '{';
    const std::size_t name_start = start + (has_braces ? 2 : 1);
    const std::size_t name_end =
        std::min(path.find_first_not_of(name_characters, name_start), path.size());
    const char* value = std::getenv(path.substr(name_start, name_end - name_start).c_str());
    if (value == nullptr || (has_braces && path[name_end] != '}')) {
      ++start;
      continue;
    }
    path.replace(start, name_end - start + (has_braces ? 1 : 0), value);
    start += std::string_view(value).size();
  }
  return path;
}

}  // namespace

std::optional<std::string> get_environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::string expand_user(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const std::size_t name_end = std::min(path.find('/'), path.size());
  const std::string user_name = path.substr(1, name_end - 1);
  if (const auto home = get_environment_variable("HOME"); home && user_name.empty()) {
    return *home + path.substr(name_end);
  }
  const passwd* user = user_name.empty() ? getpwuid(getuid()) : getpwnam(user_name.c_str());
  return user == nullptr ? path : user->pw_dir + path.substr(name_end);
}

std::optional<fs::path> get_environment_path(const char* name) {
  return get_environment_variable(name).transform(expand_user).transform(expand_variables);
}

int count_usable_cores() {
  double core_count = count_affinity_cores();
  double quota = 0;
  double period = 0;
  for (const fs::path& cgroup : list_cgroup_directories()) {
    if (std::ifstream(cgroup / "cpu.max") >> quota >> period)
      core_count = std::min(core_count, quota / period);
  }
  if (std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota && quota > 0 &&
      std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period) {
    core_count = std::min(core_count, quota / period);
  }
  return std::max(1, static_cast<int>(std::ceil(core_count)));
}

std::uint64_t get_memory_limit() {
  auto byte_count = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  std::vector<fs::path> limit_files{"/sys/fs/cgroup/memory/memory.limit_in_bytes"};
  for (const fs::path& cgroup : list_cgroup_directories())
    limit_files.push_back(cgroup / "memory.max");
  for (const fs::path& file : limit_files) {
    if (std::uint64_t limit = 0; std::ifstream(file) >> limit)
      byte_count = std::min(byte_count, limit);
  }
  return byte_count;
}

}  // namespace forevec
