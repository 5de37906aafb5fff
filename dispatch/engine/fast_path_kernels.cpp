// Gives common operators a typed kernel that tries the fast path.
#include <ATen/Operators.h>

#include "dispatch/engine/fast_path.h"
#include "dispatch/engine/unboxed_kernel.h"

namespace fake_tensor::dispatch {
namespace {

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

auto addresses_in(const at::Tensor& tensor) { return std::array{&tensor}; }

template <typename... Tensors>
auto addresses_in(const std::tuple<Tensors...>& tuple) {
  return std::apply([](const auto&... tensors) { return std::array{&tensors...}; }, tuple);
}

template <typename Signature>
class FastPathKernel;

template <typename Result, typename First, typename... Rest>
class FastPathKernel<Result(First, Rest...)> {
 public:
  explicit FastPathKernel(const c10::OperatorHandle& op) : fallback_(op) {}

  Result operator()(c10::DispatchKeySet keys, First self, Rest... rest) {
    Mode* mode = mode_for_fast_path(keys);
    if (mode == nullptr) return fallback_(keys, self, rest...);
    FastPath path(fallback_.plan, *mode);
    path.add(self);
    (path.add(rest), ...);
    if (!path.is_ordinary()) return fallback_(keys, self, rest...);
    if (!path.look_up()) return go_on(path, keys, self, rest...);
    Result result = result_from<Result>(self, [&] { return path.next_output(); });
    notify(path, result, self, rest...);
    return result;
  }

 private:
  [[gnu::flatten]] static void notify(FastPath& path, const Result& result, const First& self,
                                      const Rest&... rest) {
    BoxedArguments boxed;
    path.notify(addresses_in(result), [&] { return boxed.of(self, rest...); });
  }

  [[gnu::noinline]] Result go_on(FastPath& path, c10::DispatchKeySet keys, First& self,
                                 Rest&... rest) {
    if constexpr (std::is_same_v<Result, at::Tensor> && std::is_same_v<First, const at::Tensor&>) {
      if (path.is_new_view()) {
        at::Tensor view = path.remember_view(run_view_kernel(self, rest...));
        notify(path, view, self, rest...);
        return view;
      }
    }
    BoxedArguments boxed;
    Outputs outputs;
    if (!path.run_in_full(boxed.of(self, rest...), outputs)) return fallback_(keys, self, rest...);
    auto* output = outputs.begin();
    return result_from<Result>(self, [&] { return std::move(*output++).toTensor(); });
  }

  at::Tensor run_view_kernel(const at::Tensor& self, Rest&... rest) const {
    const Plan& plan = fallback_.plan;
    const Caller caller(plan, Caller::Calls::kOnlyFindShapes);
    return plan.function->call<at::Tensor, const at::Tensor&, Rest...>(
        plan.op, backend_of(self.device()), self, Rest(rest)...);
  }

  Fallback<Result(First, Rest...)> fallback_;
};

template <typename... Operators>
void install() {
  install_each<FastPathKernel, Operators...>();
}

// Each signature is compiled separately, so these are the operators that models call most.
const BeforeMode kInstallFastPathKernels([] {
  using namespace at::_ops;  // NOLINT(google-build-using-namespace)
  install<alias, detach, expand, permute, select_int, slice_Tensor, squeeze, squeeze_dim, t,
          transpose_int, unsqueeze>();
  install<cat, at::_ops::clone, copy_, embedding, stack, _to_copy>();
  install<empty_memory_format, empty_strided, ones, zeros>();
  install<at::_ops::abs, at::_ops::cos, at::_ops::exp, at::_ops::log, at::_ops::sin, at::_ops::sqrt,
          at::_ops::tanh, gelu, neg, reciprocal, relu, relu_, rsqrt, sigmoid, silu>();
  install<add_Scalar, add_Tensor, add__Tensor, div_Scalar, div_Tensor, div__Tensor, eq_Tensor,
          maximum, minimum, mul_Scalar, mul_Tensor, mul__Tensor, pow_Tensor_Scalar, sub_Scalar,
          sub_Tensor, where_self>();
  install<_log_softmax, _softmax, mean_dim, sum_dim_IntList, native_layer_norm>();
  install<addmm, baddbmm, bmm, convolution, mm>();
  install<sigmoid_backward, silu_backward, tanh_backward, threshold_backward>();
});

}  // namespace
}  // namespace fake_tensor::dispatch
