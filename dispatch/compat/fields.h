// The fields of tensors and storages that libtorch has no plain setter for.
#pragma once

#include <c10/core/TensorImpl.h>

namespace fake_tensor::compat {

// libtorch takes a tensor's device from its storage, and ours say meta.
inline void set_device(c10::TensorImpl& tensor, c10::Device device) {
  struct Access : c10::TensorImpl {
    static constexpr auto field() { return &Access::device_opt_; }
  };
  tensor.*Access::field() = device;
}

// The public setter would first run the storage's own hook.
inline void set_pointer(c10::StorageImpl& storage, void* data) {
  storage._mutable_data_ptr_no_checks() = c10::DataPtr(data, c10::kMeta);
}

}  // namespace fake_tensor::compat
