// Keeps the real tensor that a move replaced, so that it can be put back.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

namespace fake_tensor::dispatch {

// Module::to overwrites a parameter's TensorImpl, which leaves nowhere in it to keep the original.
// So originals stand in a table keyed on that TensorImpl. The fake storages made from one hold a
// handle to it; the entry goes with the last handle, unless its owner is alive and still fake.
class Original {
 public:
  struct Entry;

  // Call before `real` is replaced by its fake copy.
  static std::shared_ptr<Original> keep(const at::Tensor& real);

  explicit Original(std::shared_ptr<Entry> entry);
  ~Original();
  Original(const Original&) = delete;
  Original& operator=(const Original&) = delete;

  // A moved parameter still shares its version counter with the original, so writes to the fake
  // would look like writes to the real data. It gets one of its own before its first use.
  void note_use(const at::Tensor& fake) {
    if (fake.unsafeGetTensorImpl() == sharing_owner_.load(std::memory_order_relaxed))
      separate(fake);
  }

  const Entry& entry() const { return *entry_; }

 private:
  void separate(const at::Tensor& fake);

  std::shared_ptr<Entry> entry_;
  std::atomic<const c10::TensorImpl*> sharing_owner_;
};

// Makes a fake tensor real again, in place, with the gradient it had. False if it has no original.
bool restore_original(const at::Tensor& tensor);

// Drops our weak reference to a tensor, as torch.utils.swap_tensors demands. The storages that were
// moved from it still know their original.
void disown(const at::Tensor& tensor);

// Frees the originals whose owners are gone.
void forget_orphans();

}  // namespace fake_tensor::dispatch
