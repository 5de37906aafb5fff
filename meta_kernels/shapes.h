// Shape arithmetic that several families of rules share.
#pragma once

#include <c10/core/WrapDimMinimal.h>

#include "meta_kernels/call.h"

namespace fake_tensor::meta {

inline Shape shape_of(ShapeRef sizes) { return Shape(sizes.begin(), sizes.end()); }
inline Shape shape_of(const Tensor& tensor) { return shape_of(tensor.sym_sizes()); }

SymInt product(ShapeRef sizes);

// Throws PyTorch's own error when the two do not broadcast.
Shape broadcast(ShapeRef a, ShapeRef b);

// A dimension counted from the front. A zero-dim tensor takes 0 and -1.
inline int64_t wrap_dim(int64_t dim, int64_t rank) { return c10::maybe_wrap_dim(dim, rank); }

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

inline SymInt ceil_div(const SymInt& size, int64_t block) { return (size + (block - 1)) / block; }

inline SymInt round_up(const SymInt& size, int64_t multiple) {
  return ceil_div(size, multiple) * multiple;
}

// Throws unless the argument has exactly these sizes.
void check_sizes(const Call& call, const char* argument, ShapeRef expected);

// Gives the argument, and throws unless it has between `least` and `most` dimensions.
const Tensor& check_rank(const Call& call, const char* argument, int64_t least, int64_t most);
inline const Tensor& check_rank(const Call& call, const char* argument, int64_t rank) {
  return check_rank(call, argument, rank, rank);
}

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

}  // namespace fake_tensor::meta
