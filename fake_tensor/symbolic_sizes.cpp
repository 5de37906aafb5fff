#include "fake_tensor/symbolic_sizes.h"

#include "dispatch/mode.h"
#include "dispatch/symbolic/operators.h"

namespace fake_tensor {

SymbolicSizes::SymbolicSizes() {
  TORCH_CHECK(
      dispatch::active().entered,
      "SymbolicSizes: only fake tensors can have symbolic sizes. Enter a FakeTensorMode first.");
  operators_ = std::make_unique<symbolic::Operators>();
}

SymbolicSizes::~SymbolicSizes() = default;

c10::SymInt SymbolicSizes::add(const Dim& dim, int64_t example) {
  return operators_->dimensions().declare(dim, example);
}

std::vector<std::string> SymbolicSizes::guards() const {
  std::vector<std::string> texts;
  for (const auto& guard : operators_->dimensions().guards())
    texts.push_back(guard.condition->text);
  return texts;
}

}  // namespace fake_tensor
