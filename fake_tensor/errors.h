// The errors that are the mode's own. What a real device would reject raises PyTorch's usual error.
//
// In a process that has imported the Python package they arrive as its exceptions of the same
// names.
#pragma once

#include <c10/util/Exception.h>

namespace fake_tensor {

class Error : public c10::Error {
 public:
  explicit Error(std::string message) : c10::Error(std::move(message)) {}
};

// Something asked for data that does not exist.
class UnknownValueError : public Error {
 public:
  using Error::Error;
};

// An operator has no shape rule, or a feature is not emulated.
class UnsupportedOperatorError : public Error {
 public:
  using Error::Error;
};

// A real tensor would have been written to, or was refused as an input.
class RealTensorError : public Error {
 public:
  using Error::Error;
};

}  // namespace fake_tensor
