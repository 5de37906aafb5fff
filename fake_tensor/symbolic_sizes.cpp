#include "fake_tensor/symbolic_sizes.h"

#include "dispatch/core/mode.h"
#include "dispatch/trace/symbolic/operators.h"
#include "dispatch/trace/symbolic/plain_reads.h"

namespace fake_tensor {

struct SymbolicSizes::Layers {
  symbolic::Operators operators;
  symbolic::PlainReads reads{symbolic::PlainReads::Runs::kOnce};
};

SymbolicSizes::SymbolicSizes() {
  TORCH_CHECK(
      dispatch::active().entered,
      "SymbolicSizes: only fake tensors can have symbolic sizes. Enter a FakeTensorMode first.");
  layers_ = std::make_unique<Layers>();
}

SymbolicSizes::~SymbolicSizes() = default;

c10::SymInt SymbolicSizes::add(const Dim& dim, int64_t example) {
  return layers_->operators.dimensions().declare(dim, example);
}

std::vector<std::string> SymbolicSizes::guards() const {
  std::vector<std::string> texts;
  for (const auto& guard : layers_->operators.dimensions().guards())
    texts.push_back(guard.condition->text);
  return texts;
}

}  // namespace fake_tensor
