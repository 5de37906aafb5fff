// Gives a kernel to the views that are quicker to make than to look up. The interposer still gets
// the calls that are in any way odd.
#include <ATen/InferSize.h>
#include <ATen/TensorUtils.h>
#include <ATen/ops/_unsafe_view_ops.h>
#include <ATen/ops/as_strided_ops.h>
#include <ATen/ops/view_ops.h>

#include "dispatch/engine/fast_path.h"
#include "dispatch/engine/unboxed_kernel.h"

namespace fake_tensor::dispatch {
namespace {

// Null unless the view may be made here.
Mode* mode_to_view(c10::DispatchKeySet keys, const at::Tensor& self) {
  Mode* mode = mode_for_fast_path(keys);
  return mode != nullptr && ordinary_storage(self) != nullptr ? mode : nullptr;
}

at::Tensor strided_view(const Plan& plan, Mode& mode, c10::IntArrayRef sizes,
                        c10::IntArrayRef strides, int64_t offset, const at::Tensor& self,
                        const auto&... other_arguments) {
  at::Tensor view = fake_view_of(self, self.dtype(), self.key_set() & kViewBits);
  view.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  auto* storage = static_cast<FakeStorage*>(self.storage().unsafeGetStorageImpl());
  const std::array operands{Operand{&self, storage, plan.tensors.data()}};
  const std::array<const at::Tensor*, 1> outputs{&view};
  BoxedArguments boxed;
  notify({plan, operands, outputs, mode, storage->logical_device(),
          [&] { return boxed.of(self, other_arguments...); }});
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
    Mode* mode = mode_to_view(keys, self);
    if (mode != nullptr && sizes.size() == strides.size() && (!offset || is_natural(*offset)) &&
        std::ranges::all_of(sizes, is_natural) && std::ranges::all_of(strides, is_natural)) {
      const c10::IntArrayRef plain_sizes = c10::asIntArrayRefUnchecked(sizes);
      const c10::IntArrayRef plain_strides = c10::asIntArrayRefUnchecked(strides);
      const int64_t start = offset ? offset->as_int_unchecked() : self.storage_offset();
      if (bytes_for(plain_sizes, plain_strides, self.itemsize(), start) <=
          self.storage().sym_nbytes().maybe_as_int().value_or(-1)) {
        return strided_view(fallback_.plan, *mode, plain_sizes, plain_strides, start, self, sizes,
                            strides, offset);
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
    if (Mode* mode = plain ? mode_to_view(keys, self) : nullptr) {
      const at::DimVector sizes = at::infer_size_dv(*plain, self.numel());
      if (const auto strides = at::detail::computeStride(self.sizes(), self.strides(), sizes)) {
        return strided_view(fallback_.plan, *mode, sizes, *strides, self.storage_offset(), self,
                            wanted);
      }
    }
    return fallback_(keys, self, wanted);
  }

 private:
  Fallback<Signature> fallback_;
};

const BeforeMode kInstallViewKernels([] {
  install_each<AsStridedKernel, at::_ops::as_strided>();
  install_each<ViewKernel, at::_ops::view, at::_ops::_unsafe_view>();
});

}  // namespace
}  // namespace fake_tensor::dispatch
