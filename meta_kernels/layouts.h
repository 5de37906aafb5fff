// Layouts of tensors that a kernel makes along the way, and that a rule has only as specs.
#pragma once

#include <numeric>

#include "meta_kernels/shapes.h"

namespace fake_tensor::meta {

// The `order` that makes `permuted` contiguous: 0, 1, 2...
inline c10::DimVector row_major_order(size_t rank) {
  c10::DimVector order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

inline c10::DimVector last_to_first(size_t rank) {
  c10::DimVector order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  return order;
}

enum class Placement : uint8_t { kKeep, kSwap, kUndecided };

// Sorts dimensions by `compare(inner, outer)`. The order is partial, so it takes the same insertion
// sort as TensorIterator and `empty_like` to get their answer.
template <typename Compare>
c10::DimVector innermost_first(size_t rank, Compare compare) {
  c10::DimVector order = last_to_first(rank);
  for (size_t next = 1; next < rank; ++next) {
    size_t moving = next;
    for (size_t other = next; other-- > 0;) {
      const Placement placement = compare(order[other], order[moving]);
      if (placement == Placement::kKeep) break;
      if (placement == Placement::kUndecided) continue;
      std::swap(order[other], order[moving]);
      moving = other;
    }
  }
  return order;
}

inline Spec spec_of(const Tensor& tensor) {
  return strided(tensor.sym_sizes(), tensor.sym_strides(), tensor.scalar_type());
}

inline Spec contiguous_like(const Tensor& tensor, std::optional<ScalarType> dtype = std::nullopt) {
  return like(tensor, dtype, MemoryFormat::Contiguous);
}

// What `unsqueeze` gives. `dim` counts from the front.
inline Spec unsqueezed(Spec view, int64_t dim) {
  const SymInt stride = dim < std::ssize(view.sizes) ? view.sizes[dim] * view.strides[dim] : 1;
  view.sizes.insert(view.sizes.begin() + dim, SymInt(1));
  view.strides.insert(view.strides.begin() + dim, stride);
  return view;
}

// As `suggest_memory_format`.
inline MemoryFormat suggested_format(ShapeRef sizes, ShapeRef strides) {
  if (sizes.size() == 4 && c10::is_channels_last_strides_2d(sizes, strides)) {
    return MemoryFormat::ChannelsLast;
  }
  if (sizes.size() == 5 && c10::is_channels_last_strides_3d(sizes, strides)) {
    return MemoryFormat::ChannelsLast3d;
  }
  return MemoryFormat::Contiguous;
}

inline MemoryFormat suggested_format(const Spec& spec) {
  return suggested_format(spec.sizes, spec.strides);
}

// A slice of a contiguous tensor whose rows are padded to a multiple of elements.
inline Spec with_padded_rows(ShapeRef sizes, ScalarType dtype, int64_t multiple) {
  Shape padded = shape_of(sizes);
  padded.back() = round_up(padded.back(), multiple);
  return strided(sizes, dense(padded, dtype).strides, dtype);
}

}  // namespace fake_tensor::meta
