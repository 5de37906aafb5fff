// Answers the commonest kind of call before its arguments are boxed: one that is in the cache, on
// fake tensors whose values are unknown.
#pragma once

#include <ATen/core/IListRef.h>

#include "dispatch/core/observer.h"
#include "dispatch/engine/cache.h"

namespace fake_tensor::dispatch {

// The user's mode. Null outside one, on the meta device, and while PyTorch's own fake mode runs on
// top of it.
Mode* mode_for_fast_path(c10::DispatchKeySet keys);

// Notes that `tensor` is used. Null unless it is one of ours, with plain sizes.
FakeStorage* ordinary_storage(const at::Tensor& tensor);

// One attempt. It takes the arguments in their C++ types, and builds the key of their boxed forms.
class FastPath {
 public:
  FastPath(const Plan& plan, Mode& mode) : plan_(plan), mode_(mode), key_(plan, mode) {}

  void add(const at::Tensor& tensor) {
    add_operand(tensor, 0);
    ++argument_;
  }
  void add(const std::optional<at::Tensor>& tensor) { tensor ? add(*tensor) : add(at::Tensor()); }
  void add(at::TensorList list) { add(at::ITensorListRef(list)); }
  void add(const at::ITensorListRef& list);
  template <typename Item>
  void add(c10::ArrayRef<Item> list) {
    key_.add_length(list.size());
    for (const Item& item : list) add(item);
  }
  template <typename Value>
  void add(const std::optional<Value>& value) {
    value.has_value() ? add(*value) : key_.add(std::nullopt);
  }
  template <typename Item>
  void add(const c10::OptionalArrayRef<Item>& list) {
    list.has_value() ? add(*list) : key_.add(std::nullopt);
  }
  void add(const c10::Scalar& number) { key_.add(number); }
  template <typename Value>
  void add(const Value& value) {
    if constexpr (std::is_enum_v<Value>) {
      key_.add(static_cast<int64_t>(value));
    } else {
      key_.add(value);
    }
  }

  // Whether each tensor is a number or one of ours with plain sizes, and none that is read shares a
  // storage with the one written. The functions below require that.
  bool is_ordinary() const { return ordinary_; }

  // Whether `next_output` can answer the call.
  bool look_up();
  at::Tensor next_output() { return lookup_->next_tensor(unknown_); }

  // The event of a call that `next_output` or `remember_view` has answered.
  void notify(std::span<const at::Tensor* const> outputs, decltype(Event::arguments) arguments) {
    dispatch::notify(
        {plan_, operands_, outputs, mode_, outputs[0]->device(), arguments, lookup_->steps()});
  }

  // The rest is for after a `look_up` that failed.

  // Whether libtorch's composite kernel is all that the call needs, as for most views.
  bool is_new_view() const;
  at::Tensor remember_view(at::Tensor view);

  // Takes all the steps of a call. False, with nothing done, if it is not one to fake.
  bool run_in_full(c10::ArrayRef<c10::IValue> arguments, Outputs& outputs);

 private:
  void add_operand(const at::Tensor& tensor, uint32_t index);
  bool find_unknown();

  const Plan& plan_;
  Mode& mode_;
  CacheKey key_;
  const TensorArgument* argument_ = plan_.tensors.data();  // the next one to be added
  absl::InlinedVector<Operand, 6> operands_;
  bool ordinary_ = true;
  bool has_guess_ = false;
  Unknown unknown_;
  std::optional<Lookup> lookup_;
};

}  // namespace fake_tensor::dispatch
