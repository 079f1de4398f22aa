#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "support/input_error.h"
#include "support/temporary_directory.h"
#include "target.h"

namespace forevec::test {

// Appends a directory with the target's seeds to the arguments, as the last corpus.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  static const TemporaryDirectory directory;
  static std::string path = directory.path();
  static std::vector<char*> arguments(*argv, *argv + *argc);
  for (int index = 0; const std::string& seed : make_seeds())
    directory.write(std::to_string(index++), seed);

  // With file arguments, libFuzzer replays them and accepts no corpus directory.
  if (*argc > 1 && std::filesystem::is_regular_file(arguments.back())) return 0;
  arguments.insert(arguments.end(), {path.data(), nullptr});
  ++*argc;
  *argv = arguments.data();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  get_input_error([&] { fuzz_input({reinterpret_cast<const char*>(data), size}); });
  return 0;
}

}  // namespace forevec::test
