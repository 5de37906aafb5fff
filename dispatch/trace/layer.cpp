#include "dispatch/trace/layer.h"

#include <absl/cleanup/cleanup.h>

#include "dispatch/compat/kernels.h"
#include "dispatch/core/mode.h"

namespace fake_tensor::trace {
namespace {

// The only key above autocast that PyTorch leaves without a fallback.
constexpr c10::DispatchKey kKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

thread_local Layer* first_layer = nullptr;
// The next call has been through the layers already.
thread_local bool already_seen = false;

bool is_faking() {
  return dispatch::current_mode() != nullptr &&
         !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::Fake);
}

void on_key(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  if (std::exchange(already_seen, false) || first_layer == nullptr || !is_faking()) {
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey), stack);
    return;
  }
  BoxedCall call{dispatch::plan_for(op), *stack};
  first_layer->on_call(call);
}

c10::DispatchKey registered_key() {
  [[maybe_unused]] static const auto& library =
      compat::new_library("_", kKey).fallback(torch::CppFunction::makeFromBoxedFunction<&on_key>());
  return kKey;
}

}  // namespace

Layer::Layer() : next_(first_layer), key_(registered_key()) { first_layer = this; }

Layer::~Layer() { first_layer = next_; }

void Layer::pass(BoxedCall& call) const { next_ != nullptr ? next_->on_call(call) : run(call); }

void Layer::pass_operator(BoxedCall& call) {
  in_operator_ = true;
  const absl::Cleanup leave = [this] { in_operator_ = false; };
  pass(call);
}

// From the top, since a layer may have changed the tensors, and with them the keys.
void Layer::run(BoxedCall& call) {
  already_seen = true;
  call.plan.op.callBoxed(call.stack);
}

SkipLayers::SkipLayers() : ExcludeDispatchKeyGuard(kKey) {}

void replace_tensors(std::span<c10::IValue> values,
                     c10::function_ref<at::Tensor(const at::Tensor&)> replace) {
  for (c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().defined()) {
      value = replace(value.toTensor());
    } else if (value.isList() && std::ranges::any_of(value.toListRef(), &c10::IValue::isTensor)) {
      std::vector<c10::IValue> items = value.toListRef().vec();
      replace_tensors(items, replace);
      c10::impl::GenericList list(value.toList().elementType());
      for (c10::IValue& item : items) list.push_back(std::move(item));
      value = list;
    }
  }
}

}  // namespace fake_tensor::trace
