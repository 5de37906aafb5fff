#include "dispatch/view_kernels.h"

#include <ATen/InferSize.h>
#include <ATen/TensorUtils.h>
#include <ATen/ops/_unsafe_view_ops.h>
#include <ATen/ops/as_strided_ops.h>
#include <ATen/ops/view_ops.h>

#include "dispatch/apply_specs.h"
#include "dispatch/shortcut.h"
#include "dispatch/unboxed_kernel.h"

namespace fake_tensor::dispatch {
namespace {

FakeStorage* storage_to_view(c10::DispatchKeySet keys, const at::Tensor& self) {
  return mode_for_shortcut(keys) != nullptr ? ordinary_storage(self) : nullptr;
}

at::Tensor strided_view(const at::Tensor& self, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                        int64_t offset) {
  at::Tensor view = fake_view_of(self, self.dtype(), self.key_set() & kViewBits);
  view.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  observe_output(view);
  return view;
}

bool is_natural(const c10::SymInt& number) {
  return !number.is_heap_allocated() && number.as_int_unchecked() >= 0;
}

// Most other views come down to this one.
template <typename Signature>
class AsStridedKernel {
 public:
  explicit AsStridedKernel(const c10::OperatorHandle& op) : fallback_(op) {}

  at::Tensor operator()(c10::DispatchKeySet keys, const at::Tensor& self, c10::SymIntArrayRef sizes,
                        c10::SymIntArrayRef strides, std::optional<c10::SymInt> offset) {
    const FakeStorage* storage = storage_to_view(keys, self);
    if (storage != nullptr && sizes.size() == strides.size() && (!offset || is_natural(*offset)) &&
        std::ranges::all_of(sizes, is_natural) && std::ranges::all_of(strides, is_natural)) {
      const c10::IntArrayRef plain_sizes = c10::asIntArrayRefUnchecked(sizes);
      const c10::IntArrayRef plain_strides = c10::asIntArrayRefUnchecked(strides);
      const int64_t start = offset ? offset->as_int_unchecked() : self.storage_offset();
      if (bytes_for(plain_sizes, plain_strides, self.itemsize(), start) <=
          storage->sym_nbytes().maybe_as_int().value_or(-1)) {
        return strided_view(self, plain_sizes, plain_strides, start);
      }
    }
    return fallback_(keys, self, sizes, strides, std::move(offset));
  }

 private:
  Fallback<Signature> fallback_;
};

template <typename Signature>
class ViewKernel {
 public:
  explicit ViewKernel(const c10::OperatorHandle& op) : fallback_(op) {}

  at::Tensor operator()(c10::DispatchKeySet keys, const at::Tensor& self,
                        c10::SymIntArrayRef wanted) {
    const auto plain = c10::asIntArrayRefSlowOpt(wanted);
    if (plain && storage_to_view(keys, self) != nullptr) {
      const at::DimVector sizes = at::infer_size_dv(*plain, self.numel());
      if (const auto strides = at::detail::computeStride(self.sizes(), self.strides(), sizes)) {
        return strided_view(self, sizes, *strides, self.storage_offset());
      }
    }
    return fallback_(keys, self, wanted);
  }

 private:
  Fallback<Signature> fallback_;
};

}  // namespace

void install_view_kernels(torch::Library& library) {
  install_each<AsStridedKernel, at::_ops::as_strided>(library);
  install_each<ViewKernel, at::_ops::view, at::_ops::_unsafe_view>(library);
}

}  // namespace fake_tensor::dispatch
