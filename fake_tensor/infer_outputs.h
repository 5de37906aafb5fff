// What a module would return, without running it.
//
//   fake_tensor::TensorSpec hidden = fake_tensor::infer_outputs(encoder, tokens);
//   auto [logits, cache] = fake_tensor::infer_outputs(decoder, hidden);
#pragma once

#include <memory>
#include <optional>
#include <tuple>

#include "fake_tensor/calling.h"
#include "fake_tensor/tensor_spec.h"

namespace fake_tensor {

// The specs of a c10::IValue, whose nesting is known only at run time.
struct SpecTree {
  std::optional<TensorSpec> spec;  // for a tensor
  std::vector<SpecTree> items;     // for a tuple, a list or a dict
  std::vector<std::string> keys;   // for a dict
};

namespace internal {

// While one lives, this thread runs on fake copies, in a mode of its own.
class OutputInference {
 public:
  OutputInference(NamedTensors state, std::vector<at::Tensor> tensors,
                  const std::vector<TensorSpec>& specs);
  ~OutputInference();
  OutputInference(const OutputInference&) = delete;
  OutputInference& operator=(const OutputInference&) = delete;

  at::Tensor fake_copy(const at::Tensor& tensor);
  at::Tensor fake_copy(const TensorSpec& spec);
  TensorSpec describe(const at::Tensor& output);
  SpecTree describe(const c10::IValue& output);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

template <typename T, template <typename...> typename Template>
inline constexpr bool kIs = false;
template <template <typename...> typename Template, typename... Arguments>
inline constexpr bool kIs<Template<Arguments...>, Template> = true;

// A copy of `value` with what `replace` gives for each A and each B in it.
template <typename A, typename B, typename T, typename Replace>
auto map_leaves(const T& value, const Replace& replace) {
  const auto recurse = [&](const auto& item) { return map_leaves<A, B>(item, replace); };
  if constexpr (std::is_same_v<T, A> || std::is_same_v<T, B>) {
    return replace(value);
  } else if constexpr (kIs<T, std::tuple>) {
    return std::apply([&](const auto&... items) { return std::make_tuple(recurse(items)...); },
                      value);
  } else if constexpr (kIs<T, std::pair>) {
    return std::make_pair(recurse(value.first), recurse(value.second));
  } else if constexpr (kIs<T, std::optional>) {
    return value ? std::make_optional(recurse(*value)) : std::nullopt;
  } else if constexpr (kIs<T, std::vector>) {
    std::vector<decltype(recurse(value.front()))> items;
    for (const auto& item : value) items.push_back(recurse(item));
    return items;
  } else if constexpr (kIs<T, std::map>) {
    std::map<typename T::key_type, decltype(recurse(value.begin()->second))> items;
    for (const auto& [key, item] : value) items.emplace(key, recurse(item));
    return items;
  } else {
    return value;
  }
}

}  // namespace internal

// Gives a TensorSpec for each tensor that `target` returns, in the same tuples, pairs, vectors,
// maps and optionals. An undefined tensor gives an empty spec of dtype Undefined, and an IValue a
// SpecTree.
//
// `target` is a torch::nn module, a torch::jit::Module or a callable. Tensors, its own and among
// the inputs, may be real, meta or fake, and an input may be a TensorSpec. None of them changes.
template <typename Target, typename... Inputs>
auto infer_outputs(Target&& target, const Inputs&... inputs) {
  std::vector<at::Tensor> tensors;
  std::vector<TensorSpec> specs;
  const auto collect = [&]<typename T>(const T& input) {
    if constexpr (std::is_same_v<T, TensorSpec>) {
      specs.push_back(input);
    } else if (input.defined()) {
      tensors.push_back(input);
    }
    return 0;
  };
  (static_cast<void>(internal::map_leaves<at::Tensor, TensorSpec>(inputs, collect)), ...);

  internal::OutputInference run(internal::state_of(target), std::move(tensors), specs);
  [[maybe_unused]] const auto fake_copy = [&](const auto& input) { return run.fake_copy(input); };
  return internal::map_leaves<at::Tensor, c10::IValue>(
      internal::call(target, internal::map_leaves<at::Tensor, TensorSpec>(inputs, fake_copy)...),
      [&](const auto& output) { return run.describe(output); });
}

}  // namespace fake_tensor
