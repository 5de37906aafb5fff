#include "dispatch/core/host.h"

#include <absl/strings/str_join.h>

#include "fake_tensor/errors.h"

namespace fake_tensor::dispatch {

Host& host() {
  static Host instance;
  return instance;
}

void raise(Failure failure, std::string message) {
  if (host().raise != nullptr) host().raise(failure, message);
  if (failure == Failure::kUnknownValue) throw UnknownValueError(std::move(message));
  if (failure == Failure::kRealTensor) throw RealTensorError(std::move(message));
  throw UnsupportedOperatorError(std::move(message));
}

void raise_unknown(std::string_view op, std::vector<std::string> problems,
                   std::string_view way_out) {
  constexpr size_t kMaxShown = 8;
  const size_t count = problems.size();
  if (count > kMaxShown) {
    problems.resize(kMaxShown);
    problems.push_back(c10::str("and ", count - kMaxShown, " more"));
  }
  raise(Failure::kUnknownValue,
        c10::str(op, ": the values of ", absl::StrJoin(problems, ";\n  "), ".\n", way_out));
}

}  // namespace fake_tensor::dispatch
