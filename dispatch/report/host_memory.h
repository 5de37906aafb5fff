// The host memory that a real run's CPU tensors would take. Small ones are left out.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "dispatch/core/observer.h"

namespace fake_tensor::dispatch {

class HostMemoryLedger {
 public:
  void on_call(const Event& event);
  int64_t peak() const { return peak_; }

 private:
  void add(const at::Tensor& tensor);

  std::atomic<int64_t> peak_ = 0;
  SpinLock lock_;  // protects the members below
  using Entry = std::pair<c10::weak_intrusive_ptr<c10::StorageImpl>, int64_t>;
  absl::flat_hash_map<const c10::StorageImpl*, Entry> storages_;
  int64_t total_ = 0;  // with those that were freed since the last look
};

}  // namespace fake_tensor::dispatch
