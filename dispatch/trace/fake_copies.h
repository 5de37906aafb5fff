// Runs code on fake copies of the tensors that it brings along, so that it leaves no trace on them.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "dispatch/core/mode.h"
#include "dispatch/trace/layer.h"
#include "fake_tensor/module_state.h"

namespace fake_tensor::trace {

using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

// The module and the inputs of output inference or an export. They decide the machine and where
// meta tensors are taken to be.
struct Subject {
  internal::NamedTensors state;
  std::vector<at::Tensor> inputs;
  std::vector<c10::Device> other_devices{};

  // Those of the thread's mode, else of the mode that made one of the tensors.
  Options options() const;

  // The module's first device, else the inputs', a GPU if there is one. Nothing if all are meta.
  std::optional<c10::Device> default_device() const;
};

// Each operator gets a fake copy for every tensor from outside the thread's mode: real, meta, or
// fake from another mode. The module is never touched, and a callable need not list its tensors.
class FakeCopies final : public Layer {
 public:
  explicit FakeCopies(c10::Device default_device);
  ~FakeCopies() override;

  // Always the same one for a tensor, with its values and its aliasing.
  at::Tensor of(const at::Tensor& tensor);

  // Whether the tensor that this one stands for is still alive.
  bool has_original(const at::Tensor& fake_copy) const;

  // Whether it stands for one that has gone, other than a mere window such as from_blob makes.
  bool original_was_freed(const at::Tensor& fake_copy) const;

  // Whether an operator was given a tensor that really is on the CPU.
  bool met_cpu_tensor() const { return met_cpu_tensor_; }

  // Whether code assigned to the data of a tensor from outside, which is undone at the end.
  bool undoes_assignment() const { return !assigned_.empty(); }

 private:
  struct Entry {
    WeakTensor original;  // keeps the address from being reused
    at::Tensor fake_copy;
    bool owns_memory;
  };
  struct Assigned {
    at::Tensor tensor;
    c10::intrusive_ptr<c10::TensorImpl> before;
    at::Tensor gradient;
  };

  void on_call(BoxedCall& call) override;
  bool is_outside(const at::Tensor& tensor) const;
  c10::Storage storage_for(const at::Tensor& tensor);
  void replace_options(BoxedCall& call);
  void keep_before_assignment(const at::Tensor& tensor);

  c10::Device default_device_;
  std::shared_ptr<dispatch::Mode> mode_;
  absl::flat_hash_map<const c10::TensorImpl*, Entry> entries_;
  // The first of each pair keeps its address from being reused.
  absl::flat_hash_map<const c10::StorageImpl*, std::pair<c10::Storage, c10::Storage>> storages_;
  absl::flat_hash_map<const c10::TensorImpl*, Assigned> assigned_;
  std::vector<std::pair<at::Generator, at::Generator>> generators_;
  bool met_cpu_tensor_ = false;
};

}  // namespace fake_tensor::trace
