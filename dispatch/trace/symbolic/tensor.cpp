#include "dispatch/trace/symbolic/tensor.h"

#include <c10/core/Contiguity.h>

#include <numeric>

#include "dispatch/core/mode.h"
#include "dispatch/trace/symbolic/plain_reads.h"
#include "dispatch/trace/symbolic/probe.h"

namespace fake_tensor::symbolic {
namespace {

int64_t plain_int(const c10::SymInt& size, const char* reader) {
  return static_cast<int64_t>(plain(formula_of(size), reader));
}

bool is_contiguous_at(const c10::TensorImpl& tensor, at::MemoryFormat format, const Point& point) {
  // No tensor can exist at these sizes, and its strides would overflow.
  if (evaluate(formula_of(tensor.storage().sym_nbytes()), point) >= 0x1p62L) return true;
  const std::vector<int64_t> sizes = sizes_at(tensor.sym_sizes(), point);
  const std::vector<int64_t> strides = sizes_at(tensor.sym_strides(), point);
  if (format == at::MemoryFormat::ChannelsLast) {
    return c10::_compute_channels_last_contiguous_2d<int64_t>(sizes, strides);
  }
  if (format == at::MemoryFormat::ChannelsLast3d) {
    return c10::_compute_channels_last_contiguous_3d<int64_t>(sizes, strides);
  }
  return c10::_compute_contiguous<int64_t>(sizes, strides,
                                           std::ranges::count(sizes, 0) > 0 ? 0 : 1);
}

// This class has no fields, so a copy that is a plain TensorImpl loses nothing but these answers.
class ReadableImpl final : public c10::TensorImpl {
 public:
  using TensorImpl::TensorImpl;

 private:
  int64_t size_custom(int64_t dim) const override { return PlainReads::size(*this, dim); }
  c10::IntArrayRef sizes_custom() const override { return PlainReads::sizes(*this); }
  c10::IntArrayRef strides_custom() const override {
    const c10::SymIntArrayRef strides = sym_strides_default();
    for (const c10::SymInt& stride : strides) plain_int(stride, "a plain integer, with strides()");
    return C10_AS_INTARRAYREF_SLOW(strides);
  }
  int64_t numel_custom() const override {
    return plain_int(sym_numel_default(), "a plain integer, with numel()");
  }
  int64_t storage_offset_custom() const override {
    return plain_int(sym_storage_offset_default(), "a plain integer, with storage_offset()");
  }

  // contiguous() calls no operator when this says yes, so the example's answer will not do: a slice
  // may happen to be whole there.
  c10::SymBool sym_is_contiguous_custom(at::MemoryFormat format) const override {
    const Dimensions* dimensions = Dimensions::current();
    return std::ranges::all_of(
        dimensions != nullptr ? dimensions->samples() : std::vector{Point()},
        [&](const Point& point) { return is_contiguous_at(*this, format, point); });
  }

  // Other questions about the layout are answered for the example, and guard nothing.
  bool is_strides_like_custom(at::MemoryFormat format) const override {
    const InsideOperator no_guards;
    return is_strides_like_default(format);
  }
  c10::SymBool sym_is_non_overlapping_and_dense_custom() const override {
    const InsideOperator no_guards;
    return sym_is_non_overlapping_and_dense_default().guard_bool(__FILE__, __LINE__);
  }
};

}  // namespace

bool is_symbolic(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides() ||
         (dispatch::is_fake(tensor) && tensor.storage().sym_nbytes().is_heap_allocated());
}

meta::Spec dense_like(const at::Tensor& example, const meta::Shape& sizes, bool keep_order) {
  c10::DimVector order(example.dim());
  std::iota(order.begin(), order.end(), 0);
  const auto stride = [&](int64_t dim) { return example.stride(dim); };
  if (keep_order) std::ranges::stable_sort(order, std::greater(), stride);
  return meta::permuted(sizes, example.scalar_type(), order);
}

at::Tensor new_fake(const meta::Spec& spec, c10::Device device, c10::DispatchKeySet bits) {
  const caffe2::TypeMeta dtype = c10::scalarTypeToTypeMeta(spec.dtype);
  const c10::SymInt bytes = dispatch::bytes_for(spec.sizes, spec.strides, dtype.itemsize(), 0);
  at::Tensor tensor = dispatch::fake_over(
      dispatch::new_fake_storage(bytes, device, *dispatch::current_mode()), dtype, bits);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(spec.sizes, spec.strides);
  return tensor;
}

void fold_constants(const at::Tensor& from, const at::Tensor& to) {
  const auto fold = [](const c10::SymInt& size) { return sym_int(formula_of(size)); };
  to.unsafeGetTensorImpl()->set_sizes_and_strides(c10::fmap(from.sym_sizes(), fold),
                                                  c10::fmap(from.sym_strides(), fold),
                                                  fold(from.sym_storage_offset()));
}

at::Tensor with_readable_sizes(const at::Tensor& tensor) {
  at::Tensor readable(c10::make_intrusive<ReadableImpl>(
      c10::TensorImpl::VIEW, c10::Storage(tensor.storage()), tensor.key_set(), tensor.dtype()));
  dispatch::restore_device(readable, *dispatch::fake_storage(tensor));
  if (!tensor.is_inference()) {
    readable.unsafeGetTensorImpl()->set_version_counter(
        tensor.unsafeGetTensorImpl()->version_counter());
  }
  fold_constants(tensor, readable);
  return readable;
}

}  // namespace fake_tensor::symbolic
