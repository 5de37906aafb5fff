// A hook that runs before a storage's writable pointer is taken. libtorch drops it when it returns.
#pragma once

#include <c10/core/StorageImpl.h>
#include <c10/core/impl/COWDeleter.h>

#include "dispatch/compat/version.h"

namespace fake_tensor::compat {

// The one hook of all storages that have any.
inline void (*pointer_hook)(c10::StorageImpl* storage) = nullptr;

#if TORCH_VERSION_MINOR >= 13
inline bool has_pointer_hook(c10::StorageImpl& storage) { return storage.has_materializer(); }
inline void add_pointer_hook(c10::StorageImpl& storage) { storage.set_materializer(pointer_hook); }
#else
// The only hook is that of copy-on-write storages, which libtorch knows by their deleter. Ours have
// no context, so that deleter never runs, and `install_pointer_hook` takes over their copying.
inline bool has_pointer_hook(c10::StorageImpl& storage) {
  const c10::DataPtr& pointer = storage._mutable_data_ptr_no_checks();
  return pointer.get_deleter() == &c10::impl::cow::cow_deleter && pointer.get_context() == nullptr;
}
inline void add_pointer_hook(c10::StorageImpl& storage) {
  void* data = storage._mutable_data_ptr_no_checks().get();
  storage.set_data_ptr_noswap({data, nullptr, &c10::impl::cow::cow_deleter, c10::kMeta});
}
#endif

void install_pointer_hook(void (*hook)(c10::StorageImpl* storage));

// The public setters would run the hook, or drop it.
inline void set_pointer(c10::StorageImpl& storage, void* data) {
  c10::DataPtr& pointer = storage._mutable_data_ptr_no_checks();
  pointer = c10::DataPtr(data, nullptr, has_pointer_hook(storage) ? pointer.get_deleter() : nullptr,
                         c10::kMeta);
}

}  // namespace fake_tensor::compat
