#include "dispatch/core/host.h"

#include <absl/strings/str_cat.h>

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

void raise_unknown(std::string_view op, const NamedProblems& problems,
                   std::string_view last_words) {
  constexpr size_t kMaxShown = 20;
  std::string listing;
  std::string advice;
  for (size_t index = 0; index < problems.size(); ++index) {
    const auto& [name, problem] = problems[index];
    if (index < kMaxShown) absl::StrAppend(&listing, "\n  ", name, ": ", problem.cause);
    if (advice.find(problem.advice) == std::string::npos) advice += "\n" + problem.advice;
  }
  if (problems.size() > kMaxShown) {
    absl::StrAppend(&listing, "\n  and ", problems.size() - kMaxShown, " more");
  }
  raise(Failure::kUnknownValue, c10::str(op, ": these values are unknown:", listing, advice,
                                         last_words.empty() ? "" : "\n", last_words));
}

}  // namespace fake_tensor::dispatch
