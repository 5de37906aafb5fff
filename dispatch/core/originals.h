// Keeps the real tensor that a move replaced, so that it can be put back.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

namespace fake_tensor::dispatch {

class FakeStorage;

// Module::to overwrites a parameter's TensorImpl, which leaves nowhere in it to keep the original.
// So originals stand in a table keyed on that TensorImpl. The fake storages made from one hold a
// handle to it; the entry goes with the last handle, unless its owner is alive and still fake.
class Original {
 public:
  struct Entry;

  // Call before `real` gets the fake storage, or is swapped with a tensor that has it.
  static void keep(const at::Tensor& real, FakeStorage& successor);

  Original(std::shared_ptr<Entry> entry, std::shared_ptr<Original> earlier);
  ~Original();
  Original(const Original&) = delete;
  Original& operator=(const Original&) = delete;

  // A moved parameter still shares its version counter with the original, so writes to the fake
  // would look like writes to the real data. It gets one of its own before its first use.
  void note_use(const at::Tensor& fake) {
    if (fake.unsafeGetTensorImpl() == sharing_owner_.load(std::memory_order_relaxed))
      separate(fake);
    if (earlier_ != nullptr) earlier_->note_use(fake);
  }

  const Entry& entry() const { return *entry_; }

 private:
  void separate(const at::Tensor& fake);

  std::shared_ptr<Entry> entry_;
  std::shared_ptr<Original> earlier_;  // of another tensor that got the same storage
  std::atomic<const c10::TensorImpl*> sharing_owner_;
};

// Call before `tensor.set_data(data)`, so that it loses no real data.
void before_set_data(const at::Tensor& tensor, const at::Tensor& data);

// Gives each tensor the real data and the gradient that it had, in place, if it had any.
void restore_originals(c10::ArrayRef<at::Tensor> tensors);

// Drops our weak reference to a tensor, as torch.utils.swap_tensors demands. The storages that were
// moved from it still know their original.
void disown(const at::Tensor& tensor);

// Frees the originals whose owners are gone.
void forget_orphans();

}  // namespace fake_tensor::dispatch
