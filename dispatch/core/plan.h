// What the interposer needs to know about an operator, worked out once from its schema and its row.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <string>
#include <vector>

#include "meta_kernels/rule.h"

namespace fake_tensor::dispatch {

using meta::Special;

// Where a tensor argument may be, when the call runs on another device.
enum class Placement : uint8_t { kSameDevice, kOrCpuScalar, kOrAnyScalar, kOrCpu, kAnywhere };

struct TensorArgument {
  uint16_t position = 0;
  bool is_list = false;
  bool written = false;
  bool read = true;  // its values, as opposed to its metadata
  Placement placement = Placement::kSameDevice;
};

// Who works out an operator's results when no rule of ours does.
enum class Kernel : uint8_t {
  kNone,
  kDecomposition,  // only calls other operators, on every device
  kComposite,      // the same, where a device has no kernel of its own
  kMeta,           // libtorch's C++ meta kernel
  kCollective,     // hands its tensors to a process group
  kUser,           // not ATen's: looked up on each call, since it may be registered at any time
};

struct Plan {
  static constexpr int kAbsent = -1;

  explicit Plan(const c10::OperatorHandle& handle);

  // Whether it is this one of at::_ops, whose spelling the compiler checks.
  template <typename Operator>
  bool is() const {
    return op.operator_name().name == Operator::name &&
           signature.overload == Operator::overload_name;
  }

  // None if the operator has no such argument.
  const c10::IValue& argument(c10::ArrayRef<c10::IValue> arguments, std::string_view called) const;

  // Attention and dropout are tagged as random even when their probability is zero.
  bool draws_random_numbers(c10::ArrayRef<c10::IValue> arguments) const;

  c10::OperatorHandle op;
  std::string name;  // "aten::add.Tensor"
  meta::Signature signature;

  std::vector<TensorArgument> tensors;
  size_t argument_count = 0;
  // For each result, the argument that it is (`self` in place, or `out=`), or kAbsent.
  std::vector<int> returned_arguments;
  int device = kAbsent;
  int layout = kAbsent;
  int pin_memory = kAbsent;
  int generator = kAbsent;
  // A flag without which nothing is written.
  int training = kAbsent;

  const meta::Row* row = nullptr;
  const meta::Rule* rule = nullptr;
  void (*check_limits)(const meta::Call&,
                       const meta::Tensor& result) = nullptr;  // of CUDA's kernel
  meta::Traits traits;
  Kernel kernel = Kernel::kNone;
  const c10::KernelFunction* function = nullptr;

  bool returns_tensors = false;
  bool writes = false;
  bool is_view = false;
  bool pointwise = false;
  bool is_foreach = false;  // each position of its lists may be on its own device
  bool random = false;
  bool copies = false;  // only moves data or fills in a constant
  bool talks_to_ranks = false;
  bool on_components = false;  // the operator is only for sparse or quantized tensors
  // The operator's library is gone, so `op` must not be used.
  mutable std::atomic<bool> is_unloaded = false;
};

const Plan& plan_for(const c10::OperatorHandle& op);

}  // namespace fake_tensor::dispatch
