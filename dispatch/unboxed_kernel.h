// What our typed kernels on the Fake key share.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

namespace fake_tensor::dispatch {

// The way to the interposer, for the calls that a typed kernel leaves alone.
template <typename Signature>
class Fallback;

template <typename Result, typename... Parameters>
class Fallback<Result(Parameters...)> {
 public:
  // To be made before the typed kernel is registered.
  explicit Fallback(const c10::OperatorHandle& op)
      : op_(op), kernel_(op.lookup(c10::DispatchKeySet(c10::DispatchKey::Fake))) {}

  Result operator()(c10::DispatchKeySet keys, Parameters... values) const {
    return kernel_.call<Result, Parameters...>(op_, keys, std::forward<Parameters>(values)...);
  }

 private:
  c10::OperatorHandle op_;
  c10::KernelFunction kernel_;
};

// Registers `Functor<signature>(op)` for each of the operators, which are types from at::_ops.
template <template <typename> typename Functor, typename... Operators>
void install_each(torch::Library& library) {
  const auto install = [&]<typename Signature>(const char* name, const char* overload) {
    const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
    library.impl(c10::toString(op.operator_name()).c_str(), Functor<Signature>(op));
  };
  (install.template operator()<typename Operators::schema>(Operators::name,
                                                           Operators::overload_name),
   ...);
}

}  // namespace fake_tensor::dispatch
