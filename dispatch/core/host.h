// Errors, and the few things that a host language (Python) does differently from C++.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace fake_tensor::dispatch {

enum class Failure : uint8_t { kUnknownValue, kUnsupportedOperator, kRealTensor };

struct Host {
  // Throws the host's own exception. PyTorch's bindings would turn ours into a plain RuntimeError.
  void (*raise)(Failure failure, std::string message) = nullptr;
  // The "file:line" of the user's code that is running.
  std::string (*locate)() = nullptr;
};

// Filled in once, while the host loads.
Host& host();

[[noreturn]] void raise(Failure failure, std::string message);

// Each problem reads "'name' are unknown: why". Only the first few are shown.
[[noreturn]] void raise_unknown(std::string_view op, std::vector<std::string> problems,
                                std::string_view way_out);

inline std::string user_location() { return host().locate != nullptr ? host().locate() : ""; }

}  // namespace fake_tensor::dispatch
