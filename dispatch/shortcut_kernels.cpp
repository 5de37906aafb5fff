#include "dispatch/shortcut_kernels.h"

#include <ATen/Operators.h>

#include "dispatch/shortcut.h"
#include "dispatch/unboxed_kernel.h"

namespace fake_tensor::dispatch {
namespace {

// A call's arguments, boxed. Tensors are borrowed, because a second reference to one that Python
// holds takes the GIL, and so does dropping it.
template <size_t kCount>
class BorrowedArguments {
  using Borrow = c10::MaybeOwnedTraits<at::Tensor>;

 public:
  BorrowedArguments() = default;
  BorrowedArguments(const BorrowedArguments&) = delete;
  BorrowedArguments& operator=(const BorrowedArguments&) = delete;
  ~BorrowedArguments() {
    for (c10::IValue& value : values_) {
      if (value.isTensor()) Borrow::destroyBorrow(value.toTensor());
    }
  }

  void add(const at::Tensor& tensor) { values_.emplace_back(Borrow::createBorrow(tensor)); }
  void add(const std::optional<at::Tensor>& tensor) {
    tensor.has_value() ? add(*tensor) : add(std::nullopt);
  }
  template <typename Value>
  void add(const Value& value) {
    values_.emplace_back(value);
  }

  c10::ArrayRef<c10::IValue> values() const { return values_; }

 private:
  c10::SmallVector<c10::IValue, kCount> values_;
};

// An operator may return one tensor, a tuple of them, or `self` after writing to it alone.
template <typename Result>
Result result_from(auto& self, const auto& next_output) {
  if constexpr (std::is_same_v<Result, at::Tensor>) {
    return next_output();
  } else if constexpr (std::is_same_v<Result, at::Tensor&>) {
    return self;
  } else {
    Result tuple;
    std::apply([&](auto&... item) { ((item = next_output()), ...); }, tuple);
    return tuple;
  }
}

template <typename Signature>
class ShortcutKernel;

template <typename Result, typename First, typename... Rest>
class ShortcutKernel<Result(First, Rest...)> {
 public:
  explicit ShortcutKernel(const c10::OperatorHandle& op) : plan_(plan_for(op)), fallback_(op) {}

  Result operator()(c10::DispatchKeySet keys, First self, Rest... rest) {
    Mode* mode = mode_for_shortcut(keys);
    if (mode == nullptr) return fallback_(keys, self, rest...);
    Shortcut shortcut(plan_, *mode);
    shortcut.add(self);
    (shortcut.add(rest), ...);
    if (!shortcut.is_ordinary()) return fallback_(keys, self, rest...);
    if (!shortcut.look_up()) return go_on(shortcut, keys, self, rest...);
    if constexpr (std::is_same_v<Result, at::Tensor&>) observe_output(self);
    return result_from<Result>(self, [&] { return shortcut.next_output(); });
  }

 private:
  [[gnu::noinline]] Result go_on(Shortcut& shortcut, c10::DispatchKeySet keys, First& self,
                                 Rest&... rest) {
    if constexpr (std::is_same_v<Result, at::Tensor> && std::is_same_v<First, const at::Tensor&>) {
      if (shortcut.is_new_view()) {
        const c10::DispatchKeySet backend = backend_of(self.device());
        return shortcut.remember_view(
            plan_.function->call<Result, First, Rest...>(plan_.op, backend, self, Rest(rest)...));
      }
    }
    BorrowedArguments<1 + sizeof...(Rest)> arguments;
    arguments.add(self);
    (arguments.add(rest), ...);
    Outputs outputs;
    if (!shortcut.run_in_full(arguments.values(), outputs)) return fallback_(keys, self, rest...);
    auto* output = outputs.begin();
    return result_from<Result>(self, [&] { return std::move(*output++).toTensor(); });
  }

  const Plan& plan_;
  Fallback<Result(First, Rest...)> fallback_;
};

template <typename... Operators>
void install(torch::Library& library) {
  install_each<ShortcutKernel, Operators...>(library);
}

}  // namespace

// Each signature is compiled separately, so these are the operators that models call most.
void install_shortcut_kernels(torch::Library& library) {
  using namespace at::_ops;  // NOLINT(google-build-using-namespace)
  install<alias, detach, expand, permute, select_int, slice_Tensor, squeeze, squeeze_dim, t,
          transpose_int, unsqueeze>(library);
  install<cat, at::_ops::clone, copy_, embedding, stack, _to_copy>(library);
  install<empty_memory_format, empty_strided, ones, zeros>(library);
  install<at::_ops::abs, at::_ops::cos, at::_ops::exp, at::_ops::log, at::_ops::sin, at::_ops::sqrt,
          at::_ops::tanh, gelu, neg, reciprocal, relu, relu_, rsqrt, sigmoid, silu>(library);
  install<add_Scalar, add_Tensor, add__Tensor, div_Scalar, div_Tensor, div__Tensor, eq_Tensor,
          maximum, minimum, mul_Scalar, mul_Tensor, mul__Tensor, pow_Tensor_Scalar, sub_Scalar,
          sub_Tensor, where_self>(library);
  install<_log_softmax, _softmax, mean_dim, sum_dim_IntList, native_layer_norm>(library);
  install<addmm, baddbmm, bmm, convolution, mm>(library);
  install<sigmoid_backward, silu_backward, tanh_backward, threshold_backward>(library);
}

}  // namespace fake_tensor::dispatch
