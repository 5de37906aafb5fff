// Errors, and the few things that a host language (Python) does differently from C++.
#pragma once

#include <c10/util/FunctionRef.h>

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
  // Runs code that waits for another thread.
  void (*while_blocked)(c10::function_ref<void()>) = [](auto wait) { wait(); };
  // The message of the exception being handled, which ends it. Rethrows one that asks the program
  // to stop, such as KeyboardInterrupt.
  std::string (*take_error)(const std::exception&) = [](const std::exception& error) {
    return std::string(error.what());
  };
  // Whether torch.library.triton_op made this operator. Its fake kernel is then its real one.
  bool (*is_triton_op)(const std::string& name) = [](const std::string& /*name*/) { return false; };
};

// Filled in once, while the host loads.
Host& host();

[[noreturn]] void raise(Failure failure, std::string message);

// Why some values cannot be had, and a sentence on what to do about it.
struct Problem {
  std::string cause;
  std::string advice{};
};

// Lists the first few tensors by name, and each kind of advice once.
using NamedProblems = std::vector<std::pair<std::string, Problem>>;
[[noreturn]] void raise_unknown(std::string_view op, const NamedProblems& problems,
                                std::string_view last_words = "");

// The words for a message, in the language of the user's program.
inline const char* spelled(const char* in_cpp, const char* in_python) {
  return host().raise != nullptr ? in_python : in_cpp;
}
inline const char* suspend_name() {
  return spelled("fake_tensor::Suspend", "fake_tensor.suspended()");
}
inline const char* materialize_name() {
  return spelled("fake_tensor::materialize(tensor)", "fake_tensor.materialize(tensor)");
}

inline std::string user_location() { return host().locate != nullptr ? host().locate() : ""; }

}  // namespace fake_tensor::dispatch
