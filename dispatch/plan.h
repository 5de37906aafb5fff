// What the interposer needs to know about an operator, worked out once from its schema.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <string>
#include <vector>

#include "meta_kernels/rule.h"

namespace fake_tensor::dispatch {

// Where a tensor argument may be, when the call runs on another device.
enum class Placement : uint8_t { kSameDevice, kOrCpuScalar, kOrCpu, kAnywhere };

struct TensorArgument {
  uint16_t position = 0;
  bool is_list = false;
  bool written = false;
  bool overwritten = false;  // written without being read
  Placement placement = Placement::kSameDevice;
};

// Who works out an operator's results when no rule of ours does.
enum class Kernel : uint8_t {
  kNone,
  kDecomposition,  // only calls other operators, on every device
  kComposite,      // the same, where a device has no kernel of its own
  kMeta,           // libtorch's C++ meta kernel
  kUser,           // not ATen's: looked up on each call, since it may be registered at any time
};

// Operators that concern the representation itself, and so are more than a shape.
enum class Special : uint8_t { kNone, kEmpty, kMove, kLift, kSet, kPin, kIsPinned };

// What the ledger of transfers looks for in a call.
enum class Traffic : uint8_t { kNone, kCopy, kRead, kIndex, kWait };

// The operators whose result one operand may decide alone.
enum class Logic : uint8_t { kNone, kAnd, kOr };

struct IndexRange;

struct Plan {
  static constexpr int kAbsent = -1;

  explicit Plan(const c10::OperatorHandle& handle);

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

  const meta::Rule* rule = nullptr;
  Kernel kernel = Kernel::kNone;
  const c10::KernelFunction* function = nullptr;
  Special special = Special::kNone;
  Traffic traffic = Traffic::kNone;
  Logic logic = Logic::kNone;
  const IndexRange* index_range = nullptr;

  bool returns_tensors = false;
  bool writes = false;
  bool is_view = false;
  bool changes_metadata = false;  // in place, leaving the data alone
  bool cacheable = true;
  bool pointwise = false;
  bool devices_per_position = false;  // each position of its lists may be on its own device
  bool random = false;
  bool uninitialized = false;
  bool copies = false;              // only moves data or fills in a constant
  bool ignores_input_data = false;  // as zeros_like does
  bool takes_real_source = false;   // even under allow_non_fake_inputs = false
  bool gives_verdict = false;       // of one of PyTorch's validity checks
  bool accumulates_gradients = false;
  bool may_write_overlapping = false;
  bool rejects_aliased_input = false;

  // Whether `names`, a list separated by spaces as in meta::Rules, has this operator.
  bool is_one_of(std::string_view names) const;
};

const Plan& plan_for(const c10::OperatorHandle& op);

// How an ATen operator is served.
enum class Coverage : uint8_t { kRule, kLibtorch, kExcluded, kMissing };
Coverage coverage_of(const c10::OperatorHandle& op);

}  // namespace fake_tensor::dispatch
