// Pointwise operators that pick or overwrite values: clamp, where and the fills.

#include "meta_kernels/pointwise.h"

namespace fake_tensor::meta {
namespace {

constexpr Dtypes kClampable = kReals | kWideUnsigned;

Results clamp_by_numbers(const Call& call) {
  const Tensor& self = call.self();
  Operands operands = {self};
  for (const char* bound : {"min", "max"}) {
    if (call.has(bound)) operands.emplace_back(call.scalar(bound));
  }
  const ScalarType dtype = result_type(operands);
  check_dtype(call, dtype, kClampable);
  check_bounds(call, "min", "max", dtype);
  return elementwise(call, {converted(self, dtype)}, dtype);
}

Results clamp(const Call& call) {
  TORCH_CHECK(call.has("min") || call.has("max"),
              "torch.clamp: At least one of 'min' or 'max' must not be None");
  if (!call.is_tensor("min") && !call.is_tensor("max")) return clamp_by_numbers(call);
  // With one bound, it is `maximum` or `minimum`, which also take bool.
  if (call.has("min") && call.has("max")) {
    return Pointwise{kTernary, Promotion::kCommon, kClampable}(call);
  }
  return Pointwise{{2, {0, call.has(1) ? 1 : 2}}, Promotion::kCommon, kSortable}(call);
}

Results where(const Call& call) {
  const Tensor& condition = call.tensor("condition");
  const Tensor& self = call.tensor("self");
  const Tensor& other = call.tensor("other");
  TORCH_CHECK(condition.scalar_type() == c10::kBool || condition.scalar_type() == c10::kByte,
              "where expected condition to be a boolean tensor, but got a tensor with dtype ",
              condition.scalar_type());
  const ScalarType dtype = result_type({self, other});
  return elementwise(
      call, {converted(condition, c10::kBool), converted(self, dtype), converted(other, dtype)},
      dtype, ScalarType::Undefined);
}

void check_value_is_zero_dim(const Call& call) {
  const Tensor& value = call.tensor("value");
  TORCH_CHECK(!value.defined() || value.dim() == 0, call.name(),
              "_ only supports a 0-dimensional value tensor, but got tensor with ", value.dim(),
              " dimension(s).");
}

Results masked_fill(const Call& call) {
  const Tensor& self = call.self();
  const Tensor& mask = call.tensor("mask");
  const ScalarType dtype = self.scalar_type();
  TORCH_CHECK(mask.scalar_type() == c10::kBool,
              "masked_fill_ only supports boolean masks, but got mask with dtype ",
              mask.scalar_type());
  check_value_is_zero_dim(call);
  check_dtype(call, dtype, kArithmetic);
  if (call.is_scalar("value")) check_fits(call.scalar("value"), dtype);
  return dense(broadcast(mask.sym_sizes(), self.sym_sizes()), dtype);
}

Results fill(const Call& call) {
  const Tensor& self = call.self();
  check_value_is_zero_dim(call);
  if (call.is_scalar("value")) {
    check_fill_value(call, call.scalar("value"), self.sym_sizes(), self.scalar_type());
  }
  return {Absent{}};
}

// Its kernel takes all operands on the GPU, and both choices in the result's dtype.
void where_scratch(const Call& call, Scratch& scratch) {
  Temporary kept;
  for (const char* name : {"self", "other"}) {
    if (call.tensor(name).is_cuda())
      kept += scratch.to(call.tensor(name), scratch.output().scalar_type());
  }
  for (const char* name : {"condition", "self", "other"}) {
    if (call.tensor(name).is_cpu()) kept += scratch.upload(call.tensor(name).element_size());
  }
  scratch.results();
}

void fill_scratch(const Call& call, Scratch& scratch) {
  const Tensor& value = call.tensor("value");
  if (value.defined() && value.is_alias_of(call.self())) scratch.like(value);
}

const Rules kSelectionRules = {
    {"clamp_max clamp_min", clamp, {.values = Values::kClamped}},
    {"clamp clamp_max.Tensor clamp_max_ clamp_min.Tensor clamp_min_",
     clamp,
     {.values = Values::kClamped, .same_device = "*"}},
    {"where", where, {.cpu_scalar = "condition", .any_scalar = "self other"}, where_scratch},
    {"masked_fill",
     masked_fill,
     {.values = Values::kScattered,
      .same_device = "*",
      .any_scalar = "value",
      .writes_expanded = true},
     reads("value")},
    {"fill_ zero_",
     fill,
     {.values = Values::kConstant,
      .ignores_self = true,
      .anywhere = "value",
      .writes_expanded = true},
     fill_scratch},
};

}  // namespace
}  // namespace fake_tensor::meta
