// The checks that random factories share with the in-place distributions that they are built on.
#pragma once

#include "meta_kernels/dtypes.h"

namespace fake_tensor::meta {

// What `uniform_` and `normal_` can fill.
Dtypes continuous_dtypes();

// As `check_dtype`, except that nothing is drawn for an empty tensor.
void check_drawable(const Call& call, ShapeRef sizes, ScalarType dtype, Support support);

// Throws unless the integers from `low` up to `high` exist, and `dtype` can hold them.
void check_integer_range(const Call& call, const SymInt& low, const SymInt& high, ScalarType dtype);

}  // namespace fake_tensor::meta
