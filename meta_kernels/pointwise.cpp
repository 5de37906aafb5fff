#include "meta_kernels/pointwise.h"

#include <ATen/OpMathType.h>

namespace fake_tensor::meta {
namespace {

Operand operand_at(const Call& call, Arg arg) {
  if (const Tensor& tensor = call.tensor(arg); tensor.defined() || !call.has(arg)) return tensor;
  return call.scalar(arg);
}

ScalarType shared_dtype(const Call& call, const Operands& operands) {
  const ScalarType dtype = operands[0].dtype;
  for (const Operand& operand : operands) {
    TORCH_CHECK(operand.dtype == dtype, call.name(), ": Found dtype ", operand.dtype,
                " but expected ", dtype);
  }
  return dtype;
}

}  // namespace

Spec Pointwise::output(const Call& call) const {
  Operands operands;
  // Outside the loop, or GCC warns that the first operand may be missing.
  operands.push_back(operand_at(call, inputs.positions[0]));
  for (int i = 1; i < inputs.count; ++i) operands.push_back(operand_at(call, inputs.positions[i]));

  const bool promotes = promotion != Promotion::kNone && promotion != Promotion::kTest;
  const bool gives_bool = promotion == Promotion::kCompare || promotion == Promotion::kTest;
  ScalarType dtype = promotes ? result_type(operands) : shared_dtype(call, operands);
  if (promotion == Promotion::kToFloat) dtype = floating(dtype);

  if (check != nullptr) check(call, dtype);
  Spec spec = elementwise(call, operands, gives_bool ? c10::kBool : dtype, dtype);
  check_dtype(call, dtype, support);
  spec.casts = promotes;
  return spec;
}

ScalarType dtype_of(const Call& call, Arg arg) { return operand_at(call, arg).dtype; }

void check_fits(const c10::Scalar& value, ScalarType dtype) {
  if (value.isSymbolic()) return;  // converting it would fix its value
  switch (dtype) {
#define FAKE_TENSOR_CONVERT(type, name) \
  case ScalarType::name:                \
    value.to<type>();                   \
    break;
    AT_FORALL_SCALAR_TYPES_WITH_COMPLEX(FAKE_TENSOR_CONVERT)
    FAKE_TENSOR_CONVERT(uint16_t, UInt16)
    FAKE_TENSOR_CONVERT(uint32_t, UInt32)
    FAKE_TENSOR_CONVERT(uint64_t, UInt64)
#undef FAKE_TENSOR_CONVERT
    default:
      break;
  }
}

void check_fill_value(const Call& call, const c10::Scalar& value, ShapeRef sizes,
                      ScalarType dtype) {
  // The CPU writes a single element directly, and lets a narrow float overflow there.
  const bool lenient =
      !call.on_cuda() && (kHalves | kFloat8s).contains(dtype) && product(sizes).maybe_as_int() == 1;
  check_fits(value, lenient ? c10::kDouble : dtype);
}

void check_parameter_fits(const Call& call, Arg arg, ScalarType dtype) {
  if (call.is_scalar(arg)) {
    check_fits(call.scalar(arg), call.on_cuda() ? at::toOpMathType(dtype) : dtype);
  }
}

void check_bounds(const Call& call, Arg lower, Arg upper, ScalarType dtype) {
  for (const auto& [arg, direction] : {std::pair(lower, 1), std::pair(upper, -1)}) {
    if (!call.has(arg) || call.scalar(arg).isSymbolic()) continue;
    if (c10::isFloatingType(dtype)) {
      check_parameter_fits(call, arg, dtype);
    } else if (call.real(arg) * direction > 0 && c10::elementSize(dtype) < sizeof(int64_t)) {
      // As a double, because an integer would be allowed to wrap around.
      check_fits(std::trunc(call.real(arg)), dtype);
    }
  }
}

Spec preallocated(const Call& call, Spec allocated, Spec broadcast) {
  const bool resized = call.has_out() || ShapeRef(allocated.sizes) != ShapeRef(broadcast.sizes);
  return resized ? std::move(broadcast) : std::move(allocated);
}

}  // namespace fake_tensor::meta
