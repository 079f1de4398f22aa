#pragma once

#include <stdexcept>

namespace forevec {

/// A failure not caused by the caller's input, such as a full disk. Exit status 1.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Invalid usage or input: a text, file, option or model. Exit status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

}  // namespace forevec
