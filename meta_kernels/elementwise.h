// What TensorIterator decides for an elementwise kernel: the broadcast sizes, the promoted dtype
// and the strides of the output.
//
//   const Operands inputs = {call.self(), call.tensor("target")};
//   return elementwise(call, inputs, result_type(inputs));
#pragma once

#include "meta_kernels/call.h"

namespace fake_tensor::meta {

// The metadata of one input. It borrows the sizes and strides of what it was made from.
struct Operand {
  // NOLINTBEGIN(google-explicit-constructor): `{self, other}` reads as a list of operands.
  Operand(const Tensor& tensor);  // an undefined tensor is left out of every answer
  Operand(const Spec& intermediate)
      : sizes(intermediate.sizes), strides(intermediate.strides), dtype(intermediate.dtype) {}
  Operand(const c10::Scalar& number) : dtype(number.type()), is_number(true) {}
  // NOLINTEND(google-explicit-constructor)

  bool defined() const { return dtype != ScalarType::Undefined; }

  ShapeRef sizes;
  ShapeRef strides;
  ScalarType dtype = ScalarType::Undefined;
  bool is_number = false;
  const Tensor* source = nullptr;  // null for an intermediate or a Scalar
};

using Operands = c10::SmallVector<Operand, 4>;

// As `torch.result_type`.
ScalarType result_type(c10::ArrayRef<Operand> operands);

// The default dtype in place of an integer or bool one.
ScalarType floating(ScalarType dtype);

// What `tensor.to(dtype)` gives: the tensor's own layout, unless that has gaps and a copy is made.
Spec converted(const Tensor& tensor, ScalarType dtype);

// The output of a kernel that reads the operands as `computed_in` and writes `dtype`. The CPU
// converts inputs of other dtypes to temporaries first, whose layout then counts; CUDA converts as
// it loads. `computed_in` is `Undefined` for a kernel that reads each operand as it is.
Spec elementwise(const Call& call, c10::ArrayRef<Operand> operands, ScalarType dtype,
                 ScalarType computed_in);

inline Spec elementwise(const Call& call, c10::ArrayRef<Operand> operands, ScalarType dtype) {
  return elementwise(call, operands, dtype, dtype);
}

}  // namespace fake_tensor::meta
