#include "dispatch/assume/assumptions.h"
#include "dispatch/engine/steps.h"
#include "dispatch/values/evaluate.h"

namespace fake_tensor::dispatch {
namespace {

using enum meta::Indices::Into;

// A mask takes up as many dimensions as it has, and any other entry one.
int64_t dim_indexed_by(const Operand& index, const Call& call) {
  int64_t dim = 0;
  for (const c10::IValue& earlier :
       call.arguments[index.argument->position].toListRef().slice(0, index.index)) {
    const bool masks = earlier.isTensor() && is_mask(earlier.toTensor());
    dim += masks ? earlier.toTensor().dim() : 1;
  }
  return dim;
}

int64_t size_indexed_by(const Operand& index, const Call& call) {
  const at::Tensor& indexed = call.arguments[0].toTensor();
  if (indexed.dim() == 0) return 1;
  switch (call.plan.traits.indices.into) {
    case kRows:
      return indexed.size(0);
    case kDim:
      return indexed.size(call.argument("dim").toInt());
    case kClasses:
      return indexed.size(indexed.dim() > 1 ? 1 : 0);
    case kEachDim:
      return indexed.size(dim_indexed_by(index, call));
    case kElements:
      break;
  }
  return indexed.numel();
}

[[noreturn]] void reject(const Call& call, int64_t index, int64_t size) {
  const std::string problem =
      c10::str(call.plan.name, ": index out of range. In `", call.plan.traits.indices.argument,
               "`, ", index, " is out of bounds for size ", size, ".");
  if (call.device.is_cuda()) {
    constexpr int kCudaErrorAssert = 710;
    throw c10::AcceleratorError({__func__, __FILE__, __LINE__}, kCudaErrorAssert,
                                "CUDA error: device-side assert triggered\n" + problem);
  }
  TORCH_CHECK_INDEX(!call.plan.traits.indices.index_error, problem);
  TORCH_CHECK(false, problem);
}

void check(const Operand& indices, const Call& call) {
  const auto values = RuleData(call).integers_in(*indices.tensor);
  if (!values) return;
  const int64_t size = size_indexed_by(indices, call);
  const int64_t lowest = call.plan.traits.indices.may_be_negative ? -size : 0;
  const c10::IValue& ignored = call.argument("ignore_index");
  for (const int64_t index : *values) {
    if (index >= lowest && index < size) continue;
    if (ignored.isNone() || ignored.toSymInt() != index) reject(call, index, size);
  }
}

}  // namespace

void check_index_ranges(const Call& call) {
  // A kernel with nothing to do looks at no index.
  const auto is_empty = [](const Operand& operand) {
    return operand.argument->read && operand.tensor->numel() == 0;
  };
  if (call.symbolic || std::ranges::any_of(call.operands, is_empty)) return;
  for (const Operand& operand : call.operands) {
    if (operand.name_in(call.plan) != call.plan.traits.indices.argument) continue;
    if (call.plan.traits.indices.into == kEachDim && is_mask(*operand.tensor)) continue;
    if (is_cheap_to_read(*operand.tensor)) check(operand, call);
  }
}

}  // namespace fake_tensor::dispatch
