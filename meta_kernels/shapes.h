// Shape arithmetic that several families of rules share.
#pragma once

#include "meta_kernels/call.h"

namespace fake_tensor::meta {

inline Shape shape_of(ShapeRef sizes) { return Shape(sizes.begin(), sizes.end()); }
inline Shape shape_of(const Tensor& tensor) { return shape_of(tensor.sym_sizes()); }

SymInt product(ShapeRef sizes);

// Throws PyTorch's own error when the two do not broadcast.
Shape broadcast(ShapeRef a, ShapeRef b);

// A dimension counted from the front. A zero-dim tensor takes 0 and -1.
inline int64_t wrap_dim(int64_t dim, int64_t rank) { return c10::maybe_wrap_dim(dim, rank); }

// Throws unless the argument has exactly these sizes.
void check_sizes(const Call& call, const char* argument, ShapeRef expected);

// Throws unless the argument has between `least` and `most` dimensions.
void check_rank(const Call& call, const char* argument, int64_t least, int64_t most);
inline void check_rank(const Call& call, const char* argument, int64_t rank) {
  check_rank(call, argument, rank, rank);
}

}  // namespace fake_tensor::meta
