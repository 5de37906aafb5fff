#include "dispatch/core/contents.h"

#include <absl/strings/str_cat.h>

#include "dispatch/core/plan.h"

namespace fake_tensor::dispatch {
namespace {

std::string root_cause(const std::string& op, Unknown::Reason reason) {
  switch (reason) {
    case Unknown::Reason::kUninitialized:
      return absl::StrCat(op, " left it uninitialized");
    case Unknown::Reason::kRandom:
      return absl::StrCat("it comes from ", op,
                          ", and random draws are known only when they are small and on the CPU");
    case Unknown::Reason::kTooLarge:
      return absl::StrCat(op, " worked on a tensor with more elements than known_value_limit");
    case Unknown::Reason::kTooLong:
      return absl::StrCat("at ", op, " the computation behind it became too long to follow");
    case Unknown::Reason::kOpaque:
      return absl::StrCat("it comes from ", op, ", of which the mode knows only the shapes");
    case Unknown::Reason::kSymbolic:
      return absl::StrCat(op, " worked on symbolic sizes");
    case Unknown::Reason::kPlaceholder:
      break;
  }
  return "it is a placeholder that never had data";
}

}  // namespace

std::string Unknown::explain() const {
  std::string cause = root_cause(origin != nullptr ? origin->name : "its allocation", reason);
  if (writer == nullptr || writer == origin) return cause;
  return absl::StrCat(writer->name, " wrote an unknown value over it (", cause, ")");
}

}  // namespace fake_tensor::dispatch
