// What our typed kernels on the Fake key share.
#pragma once

#include "dispatch/compat/kernels.h"
#include "dispatch/engine/steps.h"

namespace fake_tensor::dispatch {

// The way to the interposer, for the calls that a typed kernel leaves alone.
template <typename Signature>
class Fallback;

template <typename Result, typename... Parameters>
class Fallback<Result(Parameters...)> {
 public:
  // To be made before the typed kernel is registered.
  explicit Fallback(const c10::OperatorHandle& op)
      : plan(plan_for(op)), kernel_(compat::kernel_in_force(op, c10::DispatchKey::Fake)) {}

  Result operator()(c10::DispatchKeySet keys, Parameters... values) const {
    return kernel_.call<Result, Parameters...>(plan.op, keys, std::forward<Parameters>(values)...);
  }

  const Plan& plan;

 private:
  c10::KernelFunction kernel_;
};

// A call's arguments, boxed when they are first needed. Tensors are borrowed, because a second
// reference to one that Python holds takes the GIL, and so does dropping it.
class BoxedArguments {
  using Borrow = c10::MaybeOwnedTraits<at::Tensor>;

 public:
  BoxedArguments() = default;
  BoxedArguments(const BoxedArguments&) = delete;
  BoxedArguments& operator=(const BoxedArguments&) = delete;
  ~BoxedArguments() {
    for (c10::IValue& value : values_) {
      if (value.isTensor()) Borrow::destroyBorrow(value.toTensor());
    }
  }

  c10::ArrayRef<c10::IValue> of(const auto&... arguments) {
    if (values_.empty()) (add(arguments), ...);
    return values_;
  }

 private:
  void add(const at::Tensor& tensor) { values_.emplace_back(Borrow::createBorrow(tensor)); }
  void add(const std::optional<at::Tensor>& tensor) {
    tensor.has_value() ? add(*tensor) : add(std::nullopt);
  }
  void add(const auto& value) { values_.emplace_back(value); }

  c10::SmallVector<c10::IValue, 9> values_;
};

// Registers `Functor<signature>(op)` for each of the operators, which are types from at::_ops.
template <template <typename> typename Functor, typename... Operators>
void install_each() {
  install_interposer();
  torch::Library& library = compat::new_library("aten", c10::DispatchKey::Fake);
  const auto install = [&]<typename Signature>(const char* name, const char* overload) {
    const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
    library.impl(c10::toString(op.operator_name()).c_str(), Functor<Signature>(op));
  };
  (install.template operator()<typename Operators::schema>(Operators::name,
                                                           Operators::overload_name),
   ...);
}

}  // namespace fake_tensor::dispatch
