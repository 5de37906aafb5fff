#include "dispatch/device/cuda_graph.h"

#include "dispatch/compat/accelerator_graph.h"
#include "dispatch/device/machine.h"

namespace fake_tensor::dispatch {
namespace {

// The second keeps the first alive. Every call reads the first, which needs no initialization.
thread_local CudaGraph* capturing = nullptr;
thread_local std::shared_ptr<CudaGraph> owner;

void forget_values(FakeStorage& storage, const Plan* writer) {
  storage.set_contents({nullptr, 0, {writer, nullptr, Unknown::Reason::kCudaGraph}});
}

// A replay would read or write the host's memory long after the call.
void check_host_is_pinned(const Event& event) {
  const auto is_pageable = [](const at::Tensor* tensor) {
    return tensor->is_cpu() && !is_pinned(*tensor);
  };
  TORCH_CHECK(std::ranges::none_of(event.operands, is_pageable, &Operand::tensor),
              "Cannot copy between CPU and CUDA tensors during CUDA graph capture unless the CPU "
              "tensor is pinned.");
}

const BeforeMode kInstallGraphs([] {
  compat::serve_accelerator_graphs<CudaGraph>(
      [] { return is_faking() ? std::make_shared<CudaGraph>() : nullptr; });
});

}  // namespace

void CudaGraph::begin_capture(c10::MempoolId_t pool) {
  TORCH_CHECK(is_faking(), "a CUDA graph that was made in a FakeTensorMode captures only in one");
  TORCH_CHECK(mode_ == nullptr, "This CUDAGraph instance already owns a captured graph.");
  device_ = current_device().device;
  TORCH_CHECK(current_device().streams.at(device_) != 0,
              "CUDA graphs must be captured on a non-default stream.");
  TORCH_CHECK(capturing == nullptr, "this thread is already capturing a CUDA graph");
  if (pool_number(pool) == 0) pool = new_pool_id(/*of_graph=*/true);
  Machine& machine = machine_of(*current_mode());
  machine.allocator(device_).hold_pool(pool, 1);
  mode_ = machine.shared_from_this();
  pools_ = {pool};
  owner = shared_from_this();
  capturing = this;
  machine.allocator(device_).enter_pool(pool);
  machine.allocator(device_).begin_capture();
  // Nobody knows yet whether a replay will be timed.
  machine.start_clock();
  machine.clock.begin_graph();
}

void CudaGraph::end_capture() {
  TORCH_CHECK(capturing == this, "this thread is not capturing the CUDA graph");
  capturing = nullptr;
  Machine& machine = machine_of(*mode_);
  time_ = machine.clock.end_graph();
  machine.allocator(device_).leave_pool(pools_[0]);
  machine.allocator(device_).end_capture();
  absl::erase_if(writes_, [](const auto& entry) { return entry.second.storage.expired(); });
  owner.reset();
}

const std::vector<c10::MempoolId_t>& CudaGraph::pools() const {
  TORCH_CHECK(mode_ != nullptr, "Called CUDAGraph without a preceding successful capture.");
  return pools_;
}

void CudaGraph::retain_pool(c10::MempoolId_t pool) {
  if (std::ranges::count(pools(), pool) > 0) return;
  machine_of(*mode_).allocator(device_).hold_pool(pool, 1);
  pools_.push_back(pool);
}

void CudaGraph::release_pools() {
  for (const c10::MempoolId_t& pool : std::exchange(pools_, {})) {
    machine_of(*mode_).allocator(device_).hold_pool(pool, -1);
  }
}

void CudaGraph::reset() {
  if (capturing == this) end_capture();
  release_pools();
  kernels_.clear();
  writes_.clear();
  mode_.reset();
}

CudaGraph* CudaGraph::being_captured() { return capturing; }

void CudaGraph::replay() {
  TORCH_CHECK(mode_ != nullptr, "Called CUDAGraph::replay without a preceding successful capture.");
  if (Mode* mode = current_mode()) {
    machine_of(*mode).clock.replay(time_, {c10::kCUDA, current_device().device});
  }
  for (const auto& kernel : kernels_) {
    capturing != nullptr ? capturing->add(kernel) : kernel();
  }
  for (const auto& [address, write] : writes_) {
    if (const auto alive = write.storage.lock()) {
      forget_values(*FakeStorage::of(alive.get()), write.writer);
    }
  }
}

void GraphCapture::on_call(const Event& event) {
  if (capturing == nullptr || event.plan.is_view || event.plan.traits.changes_metadata) return;
  const auto is_on_gpu = [](const Operand& operand) { return operand.tensor->is_cuda(); };
  if (!event.device.is_cuda() && std::ranges::none_of(event.operands, is_on_gpu)) return;
  if (event.plan.traits.transfers) check_host_is_pinned(event);
  if (event.mode.computes) return;

  const auto add = [&](const at::Tensor& tensor) {
    FakeStorage* storage = fake_storage(tensor);
    if (storage == nullptr) return;
    forget_values(*storage, &event.plan);
    capturing->writes_.insert_or_assign(
        storage, CudaGraph::Write{tensor.storage().getWeakStorageImpl(), &event.plan});
  };
  for (const Operand& operand : event.operands) {
    if (operand.written) add(*operand.tensor);
  }
  for (const at::Tensor* output : event.outputs) {
    if (std::ranges::count(event.operands, fake_storage(*output), &Operand::storage) == 0) {
      add(*output);
    }
  }
}

void check_not_capturing(std::string_view wait) {
  if (capturing == nullptr) return;
  constexpr int kCudaErrorStreamCaptureUnsupported = 900;
  throw c10::AcceleratorError(
      {__func__, __FILE__, __LINE__}, kCudaErrorStreamCaptureUnsupported,
      c10::str("CUDA error: operation not permitted when stream is capturing\n", wait,
               ", and a CUDA graph cannot make the host wait. Move this out of the capture."));
}

}  // namespace fake_tensor::dispatch
