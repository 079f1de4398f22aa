#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace forevec::test {

// Each fuzz target defines these two functions. `fuzz_input` may throw InputError, except for a
// seed.
std::vector<std::string> make_seeds();
void fuzz_input(std::string_view input);

inline void require(bool condition, const char* description) {
  if (!condition) throw std::logic_error(std::string("accepted input without ") + description);
}

}  // namespace forevec::test
