// How infer_outputs and export_program call a module or a function. Nothing here is public.
#pragma once

#include <ATen/core/ivalue.h>

#include <type_traits>

#include "fake_tensor/tensors.h"

namespace torch::jit {
struct Module;
}  // namespace torch::jit

namespace fake_tensor::internal {

template <typename T>
concept Script = std::is_same_v<std::remove_cvref_t<T>, torch::jit::Module>;

// Leaves the module's attributes as they are. With `write_back`, a tensor that the script assigns
// to one is copied into the tensor that was there.
c10::IValue run_script(const torch::jit::Module& module, std::vector<c10::IValue> arguments,
                       bool write_back);

// What a holder or a pointer points to, which stays callable when the holder is const.
template <typename T>
decltype(auto) pointee(T& target) {
  if constexpr (requires { target.ptr()->named_parameters(); }) {
    return *target.ptr();
  } else if constexpr (requires { target->named_parameters(); }) {
    return *target;
  } else {
    return (target);
  }
}

template <typename T, typename... Arguments>
concept HasForward = requires(T& target, Arguments... arguments) {
  pointee(target).forward(arguments...);
};

// Asking whether a module holder is invocable does not compile when it is not.
template <typename T, typename... Arguments>
concept Callable = HasForward<T, Arguments...> ||
    (!Module<T> && std::is_invocable_v<T&, Arguments&...>);

// NOLINTBEGIN(performance-unnecessary-value-param): forward may take a Tensor&.
template <typename T, typename... Arguments>
auto call(T& target, Arguments... arguments) {
  if constexpr (Script<T>) {
    return run_script(target, {c10::IValue(arguments)...}, /*write_back=*/false);
  } else if constexpr (HasForward<T, Arguments...>) {
    return pointee(target).forward(arguments...);
  } else {
    static_assert(Callable<T, Arguments...>,
                  "expected a module whose forward takes these inputs, or a callable that does");
    return target(arguments...);
  }
}
// NOLINTEND(performance-unnecessary-value-param)

template <typename T>
NamedTensors state_of(const T& target) {
  if constexpr (Module<T>) return tensors_of(target);
  return {};
}

}  // namespace fake_tensor::internal
