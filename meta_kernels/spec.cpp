#include "meta_kernels/spec.h"

#include <c10/util/safe_numerics.h>

#include "meta_kernels/layouts.h"

namespace fake_tensor::meta {
namespace {

SymInt checked_product(const SymInt& stride, const SymInt& size) {
  if (stride.is_heap_allocated() || size.is_heap_allocated()) return stride * size;
  int64_t product = 0;
  TORCH_CHECK(!c10::mul_overflows(stride.as_int_unchecked(), size.as_int_unchecked(), &product),
              "Stride calculation overflowed");
  return product;
}

// libtorch counts an empty dimension as one element, except in its channels-last layouts.
enum class EmptyDimension : bool { kCountsAsOne, kCountsAsZero };

Spec laid_out(ShapeRef sizes, ScalarType dtype, c10::IntArrayRef order, EmptyDimension empty) {
  Spec spec{Shape(sizes.begin(), sizes.end()), Shape(sizes.size()), dtype};
  SymInt stride = 1;
  for (size_t position = order.size(); position-- > 0;) {
    const auto dim = order[position];
    spec.strides[dim] = stride;
    if (position == 0) break;
    stride = checked_product(
        stride, empty == EmptyDimension::kCountsAsOne ? sizes[dim].max(1) : sizes[dim]);
  }
  return spec;
}

// The dense layout closest to one with gaps or overlaps. Broadcast dimensions keep their place.
Spec compacted(const Tensor& tensor, ScalarType dtype) {
  const ShapeRef sizes = tensor.sym_sizes();
  const ShapeRef strides = tensor.sym_strides();
  c10::DimVector order = innermost_first(sizes.size(), [&](size_t a, size_t b) {
    if (strides[a] == 0 || strides[b] == 0) return Placement::kUndecided;
    if (strides[a] < strides[b]) return Placement::kKeep;
    return strides[a] > strides[b] || sizes[a] > sizes[b] ? Placement::kSwap
                                                          : Placement::kUndecided;
  });
  std::reverse(order.begin(), order.end());
  return permuted(sizes, dtype, order);
}

}  // namespace

Spec dense(ShapeRef sizes, ScalarType dtype, MemoryFormat format) {
  switch (format) {
    case MemoryFormat::Contiguous:
      return permuted(sizes, dtype, row_major_order(sizes.size()));
    case MemoryFormat::ChannelsLast:
      TORCH_CHECK(sizes.size() == 4, "required rank 4 tensor to use channels_last format");
      return laid_out(sizes, dtype, {0, 2, 3, 1}, EmptyDimension::kCountsAsZero);
    case MemoryFormat::ChannelsLast3d:
      TORCH_CHECK(sizes.size() == 5, "required rank 5 tensor to use channels_last_3d format");
      return laid_out(sizes, dtype, {0, 2, 3, 4, 1}, EmptyDimension::kCountsAsZero);
    default:
      TORCH_CHECK(false, "unsupported memory format ", format);
  }
}

Spec like(const Tensor& tensor, std::optional<ScalarType> dtype, MemoryFormat format) {
  const ScalarType type = dtype.value_or(tensor.scalar_type());
  if (format != MemoryFormat::Preserve) return dense(tensor.sym_sizes(), type, format);
  if (!tensor.is_non_overlapping_and_dense()) return compacted(tensor, type);
  return strided(tensor.sym_sizes(), tensor.sym_strides(), type);
}

Spec permuted(ShapeRef sizes, ScalarType dtype, c10::IntArrayRef order) {
  return laid_out(sizes, dtype, order, EmptyDimension::kCountsAsOne);
}

Spec strided(ShapeRef sizes, ShapeRef strides, ScalarType dtype) {
  return {Shape(sizes.begin(), sizes.end()), Shape(strides.begin(), strides.end()), dtype};
}

}  // namespace fake_tensor::meta
