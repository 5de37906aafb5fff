// Helpers for the operators that work along dimensions: indexing, sorting and joining.
#pragma once

#include <c10/core/WrapDimMinimal.h>

#include "meta_kernels/dtypes.h"
#include "meta_kernels/shapes.h"

namespace fake_tensor::meta {

// The "dim" argument, counted from the front of `self`.
inline int64_t dim_of_self(const Call& call) {
  return wrap_dim(call.integer("dim"), call.self().dim());
}

// A zero-dim tensor counts as a vector of one element.
inline SymInt size_at(const Tensor& tensor, int64_t dim) {
  return tensor.dim() == 0 ? SymInt(1) : tensor.sym_size(dim);
}

// The tensor's sizes with one replaced, or removed. A zero-dim tensor stays so.
inline Shape with_size(const Tensor& tensor, int64_t dim, SymInt size) {
  Shape sizes = shape_of(tensor);
  if (!sizes.empty()) sizes[dim] = std::move(size);
  return sizes;
}

inline Shape without_dim(const Tensor& tensor, int64_t dim) {
  Shape sizes = shape_of(tensor);
  if (!sizes.empty()) sizes.erase(sizes.begin() + dim);
  return sizes;
}

inline Shape joined(ShapeRef front, ShapeRef back) {
  Shape sizes = shape_of(front);
  sizes.append(back.begin(), back.end());
  return sizes;
}

inline bool is_empty(const Tensor& tensor) { return tensor.sym_numel() == 0; }

// Throws the error of `tensor.expand(target)`, if it has one.
inline void check_expands(const Call& call, const Tensor& tensor, ShapeRef target) {
  const ShapeRef sizes = tensor.sym_sizes();
  TORCH_CHECK(sizes.size() <= target.size(), call.name(), ": the number of sizes provided (",
              target.size(), ") must be greater or equal to the number of dimensions in the ",
              "tensor (", sizes.size(), ")");
  for (size_t dim = target.size() - sizes.size(), own = 0; own < sizes.size(); ++dim, ++own) {
    TORCH_CHECK(sizes[own].maybe_as_int() == 1 || sizes[own] == target[dim] || sizes[own] == 1,
                "The expanded size of the tensor (", target[dim],
                ") must match the existing size (", sizes[own], ") at non-singleton dimension ",
                dim, ".  Target sizes: ", target, ".  Tensor sizes: ", sizes);
  }
}

// For an operator that has a kernel on one kind of device only.
inline void check_backend(const Call& call, c10::DeviceType only) {
  TORCH_CHECK_NOT_IMPLEMENTED(call.device().type() == only, "Could not run 'aten::", call.name(),
                              "' with arguments from the '", call.on_cuda() ? "CUDA" : "CPU",
                              "' backend: it has a kernel only for ", only);
}

// For a kernel that returns before it looks at the dtype when `tensor` has no elements.
inline void check_dtype_unless_empty(const Call& call, const Tensor& tensor, Support support) {
  const ScalarType dtype = tensor.scalar_type();
  const bool supported = (call.on_cuda() ? support.cuda : support.cpu).contains(dtype);
  if (!supported && !is_empty(tensor)) check_dtype(call, dtype, support);
}

}  // namespace fake_tensor::meta
