// The dtypes that normalization kernels take for their parameters and give their statistics.
#pragma once

#include <ATen/OpMathType.h>

#include "meta_kernels/dtypes.h"

namespace fake_tensor::meta {

// The dtype that the defined ones of `parameters` share: that of `input`, or float32 beside a
// half-precision input.
inline ScalarType parameter_dtype(const Call& call, std::initializer_list<Arg> parameters) {
  const ScalarType input = call.tensor("input").scalar_type();
  check_dtype(call, input, kFloats);
  for (const Arg first : parameters) {
    if (!call.has(first)) continue;
    check_same_dtype(call, first, parameters);
    const ScalarType dtype = call.tensor(first).scalar_type();
    TORCH_CHECK(dtype == input || dtype == at::toOpMathType(input), call.name(),
                ": mixed dtype: expected scalar type ", at::toOpMathType(input), " but found ",
                dtype, " for the parameters of a ", input, " input");
    return dtype;
  }
  return input;
}

// CUDA keeps statistics at full precision. The CPU keeps them as it keeps the parameters.
inline ScalarType statistics_dtype(const Call& call, ScalarType parameters) {
  return call.on_cuda() ? at::toOpMathType(parameters) : parameters;
}

}  // namespace fake_tensor::meta
