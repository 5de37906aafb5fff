// How operators on sparse and quantized tensors come down to operators on their components.
#pragma once

#include <span>

#include "dispatch/core/call.h"
#include "dispatch/core/components.h"

namespace fake_tensor::dispatch {

struct ComponentRule {
  enum class Use : uint8_t {
    kAlways,
    // The real kernel gives the exact errors and bits, so it goes first for small known values.
    kUnlessCheap,
    kUnlessKnown,  // likewise, at any size
  };

  std::string_view names;  // without the overload, or the underscore of an in-place operator
  // Gives an undefined tensor for a call that it does not cover. Null where libtorch's own kernel
  // calls only other operators.
  at::Tensor (*run)(const Call& call);
  Use use = Use::kAlways;
};

std::span<const ComponentRule> sparse_rules();
std::span<const ComponentRule> quantized_rules();

// _to_copy, which moves each component.
at::Tensor move_components(const Call& call);

// Makes `target` consist of the components of `source`, and returns it.
at::Tensor take_components(const at::Tensor& target, const at::Tensor& source);

}  // namespace fake_tensor::dispatch
