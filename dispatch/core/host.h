// Errors, and the few things that a host language (Python) does differently from C++.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>
#include <string>
#include <vector>

namespace at {
class Tensor;
}  // namespace at
namespace c10 {
struct IValue;
}  // namespace c10

namespace fake_tensor::dispatch {

enum class Failure : uint8_t { kUnknownValue, kUnsupportedOperator, kRealTensor };

// Where the user's program stands. The texts are never freed, and equal ones have one address.
struct Site {
  const char* line = nullptr;    // "file:line"
  const char* module = nullptr;  // the innermost one that is running, such as "layers.3.mlp"
};

// The ranks that a collective joins.
struct Group {
  int size = 1;
  int nodes = 1;
  int64_t id = 0;
};

struct Host {
  // Throws the host's own exception. PyTorch's bindings would turn ours into a plain RuntimeError.
  void (*raise)(Failure failure, std::string message) = nullptr;
  Site (*locate)(bool with_module) = [](bool /*with_module*/) { return Site(); };
  // Runs code that waits for another thread.
  void (*while_blocked)(c10::function_ref<void()>) = [](auto wait) { wait(); };
  // The message of the exception being handled, which ends it. Rethrows one that asks the program
  // to stop, such as KeyboardInterrupt.
  std::string (*take_error)(const std::exception&) = [](const std::exception& error) {
    return std::string(error.what());
  };
  // Whether torch.library.triton_op made this operator. Its fake kernel is then its real one.
  bool (*is_triton_op)(const std::string& name) = [](const std::string& /*name*/) { return false; };
  // Throws if the user has asked the program to stop.
  void (*check_interrupt)() = [] {};
  // Takes a process group, or the name of one.
  Group (*group_of)(const c10::IValue& group) = nullptr;
  // Null where a parameter is only a leaf that requires a gradient.
  bool (*is_parameter)(const at::Tensor& tensor) = nullptr;
};

// Filled in once, while the host loads.
Host& host();

[[noreturn]] void raise(Failure failure, std::string message);

// Why some values cannot be had, and a sentence on what to do about it.
struct Problem {
  std::string cause;
  std::string advice{};
  // False where the host would have computed the values, so that a made-up answer would be wrong.
  bool may_be_assumed = true;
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

inline std::string user_location() {
  const char* line = host().locate(/*with_module=*/false).line;
  return line != nullptr ? line : "";
}

}  // namespace fake_tensor::dispatch
