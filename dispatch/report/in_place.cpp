#include "dispatch/report/in_place.h"

#include <ATen/ops/_scaled_dot_product_attention_math_native.h>
#include <ATen/ops/linear_native.h>
#include <absl/cleanup/cleanup.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include "dispatch/compat/autograd.h"
#include "dispatch/compat/redirect.h"

namespace fake_tensor::dispatch {
namespace {

using at::Tensor;

// Whether the `add` that this thread is about to run would be an `add_` on plain tensors.
thread_local bool adds_in_place = false;

template <typename Result, typename... Arguments>
Result adding_in_place(Result (*original)(Arguments...), Arguments... arguments) {
  const absl::Cleanup put_back = [before = std::exchange(adds_in_place, true)] {
    adds_in_place = before;
  };
  return original(std::forward<Arguments>(arguments)...);
}

using Bias = const std::optional<Tensor>&;

// `linear` adds the bias afterwards when the input is not contiguous.
Tensor linear(decltype(&at::native::linear) original, const Tensor& input, const Tensor& weight,
              Bias bias) {
  if (!is_fake(input)) return original(input, weight, bias);
  return adding_in_place<Tensor, const Tensor&, const Tensor&, Bias>(original, input, weight, bias);
}

// The engine sums the gradients of a tensor that was used twice into the first, if it owns that.
using Stream = const std::optional<c10::Stream>&;
using AddGradient = void (*)(void*, size_t, Tensor&&, Stream, Stream, void*);
void add_gradient(AddGradient original, void* buffer, size_t position, Tensor&& gradient,
                  Stream producer, Stream consumer, void* node) {
  const Tensor& sum = compat::gradient_in(buffer, position);
  const bool owns = sum.defined() && is_fake(sum) && !c10::GradMode::is_enabled() &&
                    sum.is_non_overlapping_and_dense() && compat::is_only_owner(sum);
  if (!owns) return original(buffer, position, std::move(gradient), producer, consumer, node);
  adding_in_place<void, void*, size_t, Tensor&&, Stream, Stream, void*>(
      original, buffer, position, std::move(gradient), producer, consumer, node);
}

template <typename Result, typename... Arguments>
constexpr auto handler_for(Result (* /*function*/)(Arguments...)) {
  return &adding_in_place<Result, Arguments...>;
}

const BeforeMode kInstallInPlace([] {
  constexpr auto kMath = &at::native::_scaled_dot_product_attention_math;  // adds the mask
  compat::redirect<handler_for(kMath)>(kMath);
  compat::redirect<&linear>(&at::native::linear);
  compat::redirect<&add_gradient>(compat::kAddGradient);
});

// The formulas for gather, indexing, max, topk and the like scatter into zeros that they have made.
bool scatters_into_new_zeros(const Operand& self) {
  return self.storage->just_filled && Caller::innermost() == nullptr && compat::in_backward() &&
         (compat::python_object_of(*self.tensor) == nullptr);
}

}  // namespace

void reuse_spared_temporary(const Event& event) {
  const Operand& self = event.operands[0];
  if (event.plan.writes || self.storage == nullptr) return;
  if (!(event.plan.pointwise ? adds_in_place : scatters_into_new_zeros(self))) return;
  FakeStorage* result = fake_storage(*event.outputs[0]);
  // Under a TorchDispatchMode or a subclass, a GPU makes the new tensor too.
  if (result == nullptr || c10::impl::dispatch_mode_enabled() ||
      result->sym_nbytes().maybe_as_int() != self.storage->allocation().bytes) {
    return;
  }
  std::swap(result->allocation(), self.storage->allocation());
}

}  // namespace fake_tensor::dispatch
