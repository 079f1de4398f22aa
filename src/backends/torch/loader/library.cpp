#include "backends/torch/loader/library.h"

#include <dlfcn.h>

#include <filesystem>
#include <mutex>
#include <string_view>

#include "backends/torch/loader/loader.h"
#include "base/fail.h"
#include "base/system.h"

namespace forevec::libtorch {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view file_name = "libforevec-torch.so";
constexpr std::string_view install_hint =
    "Build it with `./dev build` in a clone of forevec or, for the Python package, with "
    "`pip install torch cmake` and then `forevec-build-torch`";

std::mutex library_mutex;
fs::path configured_path;

// Returns the directory of the executable or shared library that contains this code.
fs::path get_binary_directory() {
  Dl_info info{};
  dladdr(reinterpret_cast<const void*>(&get_binary_directory), &info);
  // For the executable, glibc returns argv[0], which may have no directory.
  const bool is_bare_name = !std::string_view(info.dli_fname).contains('/');
  return fs::weakly_canonical(is_bare_name ? "/proc/self/exe" : info.dli_fname).parent_path();
}

fs::path find_plugin_file() {
  if (const auto path = get_environment_variable("FOREVEC_TORCH_PLUGIN"))
    return fs::absolute(*path);
  const fs::path directory = get_binary_directory();
  for (const fs::path& path : {configured_path, directory / "torch" / file_name,
                               directory / "../lib/forevec" / file_name}) {
    if (std::error_code error; fs::exists(path, error)) return path;
  }
  fail("training and GPUs need forevec's PyTorch plugin, {}, which is not installed. {}", file_name,
       install_hint);
}

const Plugin* load_plugin(const fs::path& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("cannot load the PyTorch plugin: {}. {}", dlerror(), install_hint);
  // A plugin without this symbol has another digest, and is rejected below.
  const auto get_cxx_abi =
      reinterpret_cast<decltype(&forevec_torch_cxx_abi)>(dlsym(library, "forevec_torch_cxx_abi"));
  if (get_cxx_abi != nullptr && std::string_view(get_cxx_abi()) != FOREVEC_CXX_ABI) {
    fail("{} was built for {}, but forevec for {}; set CXX and CXXFLAGS to match. {}",
         path.string(), get_cxx_abi(), FOREVEC_CXX_ABI, install_hint);
  }
  const auto entry_point =
      reinterpret_cast<decltype(&forevec_torch_plugin)>(dlsym(library, "forevec_torch_plugin"));
  const Plugin* loaded_plugin = entry_point != nullptr ? entry_point(FOREVEC_BOUNDARY) : nullptr;
  if (loaded_plugin == nullptr) {
    fail("{} is not a plugin for these versions of forevec and PyTorch. {}", path.string(),
         install_hint);
  }
  return loaded_plugin;
}

}  // namespace

void set_plugin_path(const fs::path& path) {
  const std::scoped_lock lock(library_mutex);
  configured_path = fs::absolute(path);
}

const Plugin& get_plugin() {
  const std::scoped_lock lock(library_mutex);
  static const Plugin* const loaded_plugin = load_plugin(find_plugin_file());
  return *loaded_plugin;
}

}  // namespace forevec::libtorch
