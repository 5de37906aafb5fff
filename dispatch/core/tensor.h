// How a fake tensor is represented.
//
// A fake tensor is a plain TensorImpl with a meta storage, its logical device, that device's
// backend key (so that autograd and autocast treat it as they would the real one), and our two
// keys. Module::to copies just those fields into a parameter's own TensorImpl, so a subclass with
// fields of its own would break, and so would the Meta backend key. All of our state hangs off the
// storage.
#pragma once

#include <ATen/core/Tensor.h>

#include <typeinfo>

#include "dispatch/core/contents.h"
#include "dispatch/core/locks.h"

namespace fake_tensor::dispatch {

struct Mode;
class Original;

// Sits above autograd and is switched off inside a mode. Outside, it resumes the mode of the
// operator's tensors, so that the factories which composite operators call on the way down are
// faked too.
inline constexpr c10::DispatchKey kResumeKey = c10::DispatchKey::DeferredInit;

inline constexpr c10::DispatchKeySet kOurKeys{c10::DispatchKey::Fake, kResumeKey};

// The bits that change how the bytes of a storage are read.
inline constexpr c10::DispatchKeySet kViewBits{
    c10::DispatchKey::Conjugate, c10::DispatchKey::Negative, c10::DispatchKey::ZeroTensor};

inline c10::DispatchKeySet backend_of(c10::Device device) {
  return c10::DispatchKeySet(device.is_cuda() ? c10::DispatchKey::CUDA : c10::DispatchKey::CPU);
}

// What a storage holds of its device's memory. Destroying it gives that back.
struct Allocation {
  std::unique_ptr<void, void (*)(void*)> block{nullptr, nullptr};
  int64_t bytes = 0;
};

// The real memory of a fake CPU storage (values/raw_memory.h).
struct HostMemory {
  // They follow that memory, and are the storage's own unless it has become unknown.
  Contents contents;
  // Pages that have an address and no values yet (values/addresses.h).
  c10::Storage reserved;
  // From before a resize or a move. A pointer may be used for as long as the storage lives.
  std::vector<c10::Storage> earlier;
  bool is_shared = false;
  // What the arrays from `numpy()` hold.
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> lent;
};

class FakeStorage final : public c10::StorageImpl {
 public:
  FakeStorage(c10::SymInt bytes, c10::Device logical_device, std::shared_ptr<Mode> mode,
              const Unknown& unknown);

  // Null unless `storage` is one of ours.
  static FakeStorage* of(const c10::StorageImpl* storage) {
    // Comparing the types themselves would compare their names whenever they differ.
    const bool ours = storage != nullptr && &typeid(*storage) == &typeid(FakeStorage);
    return ours ? static_cast<FakeStorage*>(const_cast<c10::StorageImpl*>(storage)) : nullptr;
  }
  static FakeStorage* of(const c10::Storage& storage) { return of(storage.unsafeGetStorageImpl()); }

  c10::Device logical_device() const { return logical_device_; }
  const std::shared_ptr<Mode>& mode() const { return mode_; }
  Allocation& allocation() { return allocation_; }

  Contents contents();
  void set_contents(Contents contents);
  // Cheaper than `contents`. When true, it fills in the reason.
  bool is_unknown(Unknown& reason);
  bool has_guess() const { return has_guess_.load(std::memory_order_relaxed); }

  // Lets C++ fill this fresh storage through data_ptr, as torch::tensor(std::vector) does, until an
  // operator first uses it.
  void open_for_filling();
  bool is_open() const { return pointer_ == Pointer::kOpen; }

  // Makes data_ptr give this real memory, which `contents` refer to, until they are next set.
  void point_to(void* memory, Contents contents);
  bool has_pointer() const { return pointer_ == Pointer::kReal; }

  void release_resources() override;

  // Null until the storage gets an address.
  HostMemory* memory_if_any() { return memory_.get(); }
  HostMemory& memory() { return *(memory_ ? memory_ : memory_ = std::make_unique<HostMemory>()); }

  bool pinned = false;
  bool just_filled = false;  // by the latest operator that returned it, as by `zeros`
  // The real tensor that this one was moved from.
  std::shared_ptr<Original> original;

 private:
  enum class Pointer : uint8_t { kNull, kOpen, kReal };

  void guard_pointer();
  void close_pointer();

  c10::Device logical_device_;
  std::atomic<Pointer> pointer_ = Pointer::kNull;
  std::atomic<bool> has_guess_ = false;
  SpinLock contents_lock_;
  Contents contents_;
  std::unique_ptr<HostMemory> memory_;
  std::shared_ptr<Mode> mode_;
  Allocation allocation_;  // goes before the mode, which has the ledger
};

inline FakeStorage* fake_storage(const at::TensorBase& tensor) {
  return FakeStorage::of(tensor.unsafeGetTensorImpl()->unsafe_storage());
}

inline bool is_fake(const at::TensorBase& tensor) {
  return tensor.key_set().has(c10::DispatchKey::Fake) && fake_storage(tensor) != nullptr;
}

c10::Storage new_fake_storage(c10::SymInt bytes, c10::Device device, Mode& mode,
                              const Unknown& unknown = {});

// Plain host memory, for what libtorch pins with our keys switched off, such as a literal.
c10::Allocator* pinned_allocator();
inline bool is_pinned(const at::Tensor& tensor) {
  const FakeStorage* fake = fake_storage(tensor);
  if (fake != nullptr) return fake->pinned;
  return tensor.has_storage() && tensor.storage().allocator() == pinned_allocator();
}

// These two leave the sizes and strides for the caller to set.
at::Tensor fake_over(c10::Storage storage, caffe2::TypeMeta dtype, c10::DispatchKeySet bits = {});
at::Tensor fake_view_of(const at::Tensor& base, caffe2::TypeMeta dtype, c10::DispatchKeySet bits);

// A tensor like `model` in dtype, sizes, strides, offset and bits, over a fake storage.
at::Tensor fake_like(const at::Tensor& model, c10::Storage storage);

// The same as a plain meta tensor. It shares a fake tensor's storage.
at::Tensor as_meta(const at::Tensor& tensor);

void copy_geometry(const at::Tensor& from, const at::Tensor& to);

// The bytes that a storage needs for this geometry. Throws when that overflows.
c10::SymInt bytes_for(c10::SymIntArrayRef sizes, c10::SymIntArrayRef strides, size_t item_size,
                      const c10::SymInt& offset);
int64_t bytes_for(c10::IntArrayRef sizes, c10::IntArrayRef strides, size_t item_size,
                  int64_t offset);

// libtorch's view kernels take the device from the storage, which says meta.
void restore_device(const at::Tensor& tensor, const FakeStorage& storage);

}  // namespace fake_tensor::dispatch
