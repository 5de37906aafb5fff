// The ways in which libtorch reaches CUDA without the dispatcher.
#pragma once

#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/native/DispatchStub.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <bit>
#include <map>
#include <new>

#include "dispatch/compat/version.h"

namespace fake_tensor::compat {

// libtorch reads its registry of hooks once, before we are loaded, and keeps the object for ever.
// The only way in is to construct ours where that one stands. Both are a bare vtable pointer.
template <typename Hooks>
void replace_cuda_hooks() {
  static_assert(sizeof(Hooks) == sizeof(void*));  // and so is its base, which cannot be larger
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) Hooks();
}

// CUDA's hooks, with the methods that only some releases have.
struct CudaHooks : at::CUDAHooksInterface {
  // Those that this build of libtorch came with.
  virtual const CUDAHooksInterface& built_in() const = 0;

#if TORCH_VERSION_MINOR >= 10
  bool supportsBFloat16RNNWithCuDNN() const override {
    return hasCuDNN() ? supportsBFloat16ConvolutionWithCuDNNv8()
                      : built_in().supportsBFloat16RNNWithCuDNN();
  }
#endif
#if TORCH_VERSION_MINOR >= 11
  long versionHipBLASLt() const override { return built_in().versionHipBLASLt(); }
#endif
};

// Its name differs between releases, and its bit does not.
inline bool enables_timing(c10::EventFlag flag) { return (static_cast<int>(flag) & 1) != 0; }

// A device guard with the methods that only some releases have.
struct DeviceGuard : c10::impl::DeviceGuardImplInterface {
  // The guard that answers in this one's place at the moment, or null.
  virtual const DeviceGuardImplInterface* real() const = 0;
  virtual bool is_capturing() const = 0;

#if TORCH_VERSION_MINOR >= 16
  void waitStream(const c10::Stream& waiter, const c10::Stream& source) const override {
    if (real() != nullptr) return real()->waitStream(waiter, source);
    void* event = nullptr;
    record(&event, source, source.device_index(), c10::EventFlag::PYTORCH_DEFAULT);
    block(event, waiter);
    destroyEvent(event, source.device_index());
  }
  uint64_t getStreamCaptureId(const c10::Stream& stream) const override {
    return real() != nullptr ? real()->getStreamCaptureId(stream) : 0;
  }
#endif
#if TORCH_VERSION_MINOR >= 12
  bool isStreamCapturing(const c10::Stream& stream) const override {
    return real() != nullptr ? real()->isStreamCapturing(stream)
                             : is_capturing() && stream.id() != 0;
  }
#endif
#if TORCH_VERSION_MINOR >= 11
  void* getStreamNativeHandle(const c10::Stream stream) const override {
    return real() != nullptr ? real()->getStreamNativeHandle(stream)
                             : std::bit_cast<void*>(stream.id());
  }
#endif
#if TORCH_VERSION_MINOR >= 10
  c10::DeviceCapability getDeviceCapability(c10::Device device) const override {
    return real() != nullptr ? real()->getDeviceCapability(device) : c10::DeviceCapability();
  }
#endif
};

// The same for a device's allocator.
struct DeviceAllocator : c10::DeviceAllocator {
  virtual c10::DeviceAllocator& real() const = 0;
  // The free and the total bytes, or nothing if the real one is to answer.
  virtual std::optional<std::pair<size_t, size_t>> memory_info(c10::DeviceIndex index) = 0;

#if TORCH_VERSION_MINOR >= 10
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    const auto own = memory_info(index);
    return own ? *own : real().getMemoryInfo(index);
  }
#endif
};

// The bytes that each private pool has reserved, or null in a release that does not count them.
#if TORCH_VERSION_MINOR >= 13
inline auto* private_pools_in(c10::CachingDeviceAllocator::DeviceStats& stats) {
  return &stats.reserved_bytes_by_private_pools;
}
#else
inline std::map<c10::MempoolId_t, c10::CachingAllocator::StatArray>* private_pools_in(
    c10::CachingDeviceAllocator::DeviceStats& /*stats*/) {
  return nullptr;
}
#endif

inline void replace_cuda_guard(const DeviceGuard* guard) {
  auto& registered = c10::impl::device_guard_impl_registry[static_cast<size_t>(c10::kCUDA)];
  if (registered.load(std::memory_order_relaxed) != guard) registered.store(guard);
}

// Null in a build without CUDA, where asking is an error.
inline c10::DeviceAllocator* cuda_allocator() try {
  return c10::getDeviceAllocator(c10::kCUDA);
} catch (const c10::Error&) {
  return nullptr;
}

// A device stub's CUDA function, or null. It has a setter but no getter.
template <typename Function, typename Stub>
Function cuda_function_of(at::native::DispatchStub<Function, Stub>& stub) {
  using Pointers = at::native::DispatchStubImpl;  // its only member
  static_assert(std::is_standard_layout_v<Stub> && sizeof(Stub) == sizeof(Pointers));
  return reinterpret_cast<Function>(reinterpret_cast<Pointers&>(stub).cuda_dispatch_ptr);
}

}  // namespace fake_tensor::compat
