#include "dispatch/device/cuda_graph.h"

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

}  // namespace

void CudaGraph::begin_capture() {
  TORCH_CHECK(capturing == nullptr, "this thread is already capturing a CUDA graph");
  owner = shared_from_this();
  capturing = this;
  if (!is_faking()) return;
  capturing_in_ = current_mode()->shared_from_this();
  // Nobody knows yet whether a replay will be timed.
  machine_of(*capturing_in_).start_clock();
  machine_of(*capturing_in_).clock.begin_graph();
}

void CudaGraph::end_capture() {
  TORCH_CHECK(capturing == this, "this thread is not capturing the CUDA graph");
  capturing = nullptr;
  if (const auto mode = std::exchange(capturing_in_, nullptr))
    time_ = machine_of(*mode).clock.end_graph();
  absl::erase_if(writes_, [](const auto& entry) { return entry.second.storage.expired(); });
  owner.reset();
}

CudaGraph* CudaGraph::being_captured() { return capturing; }

void CudaGraph::replay() {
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
