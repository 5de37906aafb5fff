// The fields of tensors and storages that libtorch has no plain setter for.
#pragma once

#include <c10/core/TensorImpl.h>

#include "dispatch/compat/version.h"

namespace fake_tensor::compat {

// libtorch takes a tensor's device from its storage, and ours say meta.
inline void set_device(c10::TensorImpl& tensor, c10::Device device) {
  struct Access : c10::TensorImpl {
    static constexpr auto field() { return &Access::device_opt_; }
  };
  tensor.*Access::field() = device;
}

inline void set_keys(c10::TensorImpl& tensor, c10::DispatchKeySet keys) {
  struct Access : c10::TensorImpl {
    static constexpr auto field() { return &Access::key_set_; }
  };
  tensor.*Access::field() = keys;
}

// A storage's Python object lives as long as it does, and is no owner while nobody else holds it.
inline size_t owners_of(const c10::Storage& storage) {
#if TORCH_VERSION_MINOR >= 10
  if (storage.unsafeGetStorageImpl()->pyobj_slot()->has_unique_reference()) {
    return storage.use_count() - 1;
  }
#endif
  return storage.use_count();
}

// Marks a storage for `hook_const_pointers` (symbols.h), until its materializer next changes.
#if TORCH_VERSION_MINOR >= 16
inline void mark_const_pointer(c10::StorageImpl& storage);
// An explicit instantiation may name a private member.
template <auto kFlag>
struct StorageAccess {
  friend void mark_const_pointer(c10::StorageImpl& storage) { storage.*kFlag = true; }
};
template struct StorageAccess<&c10::StorageImpl::has_immutable_data_ptr_check_>;
#else
inline void mark_const_pointer(c10::StorageImpl& /*storage*/) {}
#endif

// Where a storage keeps its pointer. The device guard is given only that, when a stream is
// recorded.
inline const c10::DataPtr* pointer_field(c10::StorageImpl& storage) {
  return &storage._mutable_data_ptr_no_checks();
}

}  // namespace fake_tensor::compat
