#pragma once

#include <string>

#include "forevec/error.h"

namespace forevec::test {

// Returns the message of the InputError that `action` throws, or "no error".
template <class Action>
std::string get_input_error(const Action& action) {
  try {
    static_cast<void>(action());
  } catch (const InputError& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace forevec::test
