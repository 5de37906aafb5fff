#include "dispatch/report/host_memory.h"

namespace fake_tensor::dispatch {

void HostMemoryLedger::on_call(const Event& event) {
  // Memory from `empty` takes no pages until it is written.
  if (event.plan.is_view || event.is_composite ||
      event.plan.traits.values == meta::Values::kUninitialized)
    return;
  for (const Operand& operand : event.operands) {
    if (operand.argument->read) add(*operand.tensor);
  }
  for (const at::Tensor* output : event.outputs) add(*output);
}

void HostMemoryLedger::add(const at::Tensor& tensor) {
  constexpr int64_t kSmallest = int64_t{256} << 10;
  if (!tensor.is_cpu() || !is_fake(tensor)) return;
  const c10::Storage& storage = tensor.storage();
  const int64_t bytes = storage.sym_nbytes().maybe_as_int().value_or(0);
  if (bytes < kSmallest) return;
  const std::lock_guard lock(lock_);
  if (!storages_.try_emplace(storage.unsafeGetStorageImpl(), storage.getWeakStorageImpl(), bytes)
           .second)
    return;
  total_ += bytes;
  if (total_ <= peak_) return;
  absl::erase_if(storages_, [&](const auto& entry) {
    const bool is_freed = entry.second.first.expired();
    total_ -= is_freed ? entry.second.second : 0;
    return is_freed;
  });
  peak_ = std::max(peak_.load(), total_);
}

}  // namespace fake_tensor::dispatch
