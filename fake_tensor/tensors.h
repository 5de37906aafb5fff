// Questions about fake tensors and the modules that hold them, and the ways back to real ones.
//
//   fake_tensor::device_of(model);    // cuda:0
//   fake_tensor::restore(model);      // the weights it had before it was moved
//   fake_tensor::materialize(model);  // the weights it has now, computed on the CPU
//
// A module is a torch::nn::Module or a torch::jit::Module, or a holder of or pointer to one. Its
// tensors are the parameters and buffers of all its submodules.
#pragma once

#include <filesystem>
#include <optional>

#include "fake_tensor/module_state.h"

namespace fake_tensor {

namespace internal {

template <typename T>
concept HasNamedTensors = requires(const T& module) {
  module.named_parameters();
  module.named_buffers();
};

template <typename T>
concept Module = HasNamedTensors<T> || requires(const T& holder) {
  (*holder).named_parameters();
};

template <Module M>
NamedTensors tensors_of(const M& module) {
  if constexpr (!HasNamedTensors<M>) {
    return tensors_of(*module);
  } else {
    NamedTensors tensors;
    const auto add = [&](const auto& items) {
      for (const auto& item : items) {
        if constexpr (requires { item.key(); }) {
          tensors.push_back({item.key(), item.value()});
        } else {
          tensors.push_back({item.name, item.value});
        }
      }
    };
    add(module.named_parameters());
    add(module.named_buffers());
    std::erase_if(tensors, [](const NamedTensor& named) { return !named.tensor.defined(); });
    return tensors;
  }
}

std::optional<c10::Device> device_of(const NamedTensors& tensors);
std::vector<c10::Device> devices_of(const NamedTensors& tensors);
void restore(const NamedTensors& tensors);
// The second half of `restore`, for the tensors that had no original.
void materialize_rest(const NamedTensors& tensors);
void materialize(const NamedTensors& tensors, std::optional<c10::Device> device = std::nullopt);
void load_weights(const NamedTensors& tensors, const std::filesystem::path& path);

}  // namespace internal

bool is_fake(const at::Tensor& tensor);

// The one device of a module's tensors, or nothing if it has none. Throws if they differ.
template <internal::Module M>
std::optional<c10::Device> device_of(const M& module) {
  return internal::device_of(internal::tensors_of(module));
}

// Each device that holds one of a module's tensors: the CPU first, then by index.
template <internal::Module M>
std::vector<c10::Device> devices_of(const M& module) {
  return internal::devices_of(internal::tensors_of(module));
}

// Puts back the real tensors, and their gradients, that moves and casts inside a mode replaced.
// A tensor that was added inside a mode gets its real values. If they are unknown, this throws
// UnknownValueError after restoring the rest.
template <internal::Module M>
void restore(const M& module) {
  internal::restore(internal::tensors_of(module));
}

// A real CPU tensor with the values that this one stands for. Throws UnknownValueError if they are
// unknown, whatever the mode's policy. A real tensor is returned as it is.
at::Tensor materialize(const at::Tensor& tensor);
// The same on a real device.
at::Tensor materialize(const at::Tensor& tensor, c10::Device device);

// Makes a module's tensors real, in place and with their ties. If one is unknown, it throws and
// changes nothing. Gradients that are unknown are dropped. With a `device`, each tensor goes there
// before the next is computed.
template <internal::Module M>
void materialize(const M& module, std::optional<c10::Device> device = std::nullopt) {
  internal::materialize(internal::tensors_of(module), device);
}

// Copies into a module's tensors those of the same names in a .pt2 archive, a .safetensors file, or
// the files that a .safetensors.index.json lists. If a name is missing on either side or a size
// differs, it throws and changes nothing. In a mode the tensors must be fake, and refer to the
// file's.
template <internal::Module M>
void load_weights(const M& module, const std::filesystem::path& path) {
  internal::load_weights(internal::tensors_of(module), path);
}

}  // namespace fake_tensor
