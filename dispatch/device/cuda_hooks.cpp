// Makes libtorch's queries about CUDA answer for the mode, and outside one as they did before.
#include <c10/core/CPUAllocator.h>

#include "dispatch/compat/cuda.h"
#include "dispatch/device/machine.h"
#include "dispatch/device/virtual_device.h"

namespace fake_tensor::dispatch {
namespace {

using c10::DeviceIndex;
using Hooks = at::CUDAHooksInterface;

constexpr long kCudnnVersion = 92800;
constexpr long kCudartVersion = 13000;

// A second instance of the hooks that this build of libtorch came with.
const Hooks& before() {
  static const Hooks* const hooks = [] {
    auto built_in = at::CUDAHooksRegistry()->Create("CUDAHooks", at::CUDAHooksArgs{});
    return built_in != nullptr ? built_in.release() : new Hooks();
  }();
  return *hooks;
}

DeviceIndex current_index() {
  return c10::impl::getDeviceGuardImpl(c10::kCUDA)->getDevice().index();
}

#define FAKE_TENSOR_ANSWER(Type, method, in_mode) \
  Type method() const override { return is_faking() ? (in_mode) : before().method(); }
#define FAKE_TENSOR_FORWARD(Type, method) \
  Type method() const override { return before().method(); }
#define FAKE_TENSOR_FORWARD_WITH(Type, method, Argument) \
  Type method(Argument argument) const override { return before().method(argument); }

struct VirtualHooks final : compat::CudaHooks {
  const Hooks& built_in() const override { return before(); }

  // Autograd asks this for each node.
  bool isBuilt() const override { return is_built || is_faking(); }
  static inline bool is_built = false;
  VirtualHooks() { is_built = before().isBuilt(); }

  FAKE_TENSOR_ANSWER(bool, isAvailable, true)
  FAKE_TENSOR_ANSWER(bool, hasCUDA, true)
  FAKE_TENSOR_ANSWER(bool, hasCUDART, true)
  FAKE_TENSOR_ANSWER(bool, hasCuDNN, true)
  FAKE_TENSOR_ANSWER(bool, hasCuSOLVER, true)
  FAKE_TENSOR_ANSWER(bool, hasCuBLASLt, true)
  FAKE_TENSOR_ANSWER(bool, compiledWithCuDNN, true)
  FAKE_TENSOR_ANSWER(bool, supportsDilatedConvolutionWithCuDNN, true)
  FAKE_TENSOR_ANSWER(bool, supportsDepthwiseConvolutionWithCuDNN, true)
  FAKE_TENSOR_ANSWER(bool, supportsBFloat16ConvolutionWithCuDNNv8,
                     current_mode()->gpu.capability >= 80)
  FAKE_TENSOR_ANSWER(long, versionCuDNN, kCudnnVersion)
  FAKE_TENSOR_ANSWER(long, versionRuntimeCuDNN, kCudnnVersion)
  FAKE_TENSOR_ANSWER(long, versionCUDART, kCudartVersion)
  FAKE_TENSOR_ANSWER(double, batchnormMinEpsilonCuDNN, 0.0)
  FAKE_TENSOR_ANSWER(int, getNumGPUs, current_mode()->options.devices)
  FAKE_TENSOR_ANSWER(DeviceIndex, deviceCount, static_cast<DeviceIndex>(getNumGPUs()))
  FAKE_TENSOR_ANSWER(DeviceIndex, current_device, current_index())
  FAKE_TENSOR_ANSWER(DeviceIndex, getCurrentDevice, current_index())
  FAKE_TENSOR_ANSWER(std::string, showConfig, "  - CUDA is emulated by fake_tensor\n")
  FAKE_TENSOR_ANSWER(c10::Allocator*, getPinnedMemoryAllocator, pinned_allocator())

  FAKE_TENSOR_FORWARD(bool, hasMAGMA)
  FAKE_TENSOR_FORWARD(bool, hasROCM)
  FAKE_TENSOR_FORWARD(bool, hasCKSDPA)
  FAKE_TENSOR_FORWARD(bool, hasCKGEMM)
  FAKE_TENSOR_FORWARD(bool, compiledWithMIOpen)
  FAKE_TENSOR_FORWARD(long, versionCuDNNFrontend)
  FAKE_TENSOR_FORWARD(long, versionMIOpen)
  FAKE_TENSOR_FORWARD(const at::cuda::NVRTC&, nvrtc)
  FAKE_TENSOR_FORWARD(c10::Allocator*, getCUDADeviceAllocator)
  FAKE_TENSOR_FORWARD_WITH(bool, isPinnedPtr, const void*)
  FAKE_TENSOR_FORWARD_WITH(c10::Device, getDeviceFromPtr, void*)
  FAKE_TENSOR_FORWARD_WITH(int64_t, cuFFTGetPlanCacheMaxSize, DeviceIndex)
  FAKE_TENSOR_FORWARD_WITH(int64_t, cuFFTGetPlanCacheSize, DeviceIndex)
  FAKE_TENSOR_FORWARD_WITH(void, cuFFTClearPlanCache, DeviceIndex)

  // libtorch asks only once, so a real GPU must not miss it. No context is made.
  void init() const override {
    if (!is_faking() || has_working_gpu()) before().init();
  }
  bool hasPrimaryContext(DeviceIndex index) const override {
    return is_faking() || before().hasPrimaryContext(index);
  }
  void deviceSynchronize(DeviceIndex index) const override {
    is_faking() ? c10::impl::getDeviceGuardImpl(c10::kCUDA)->synchronizeDevice(index)
                : before().deviceSynchronize(index);
  }
  const at::Generator& getDefaultGenerator(DeviceIndex index) const override {
    if (!is_faking()) return before().getDefaultGenerator(index);
    return machine_of(*current_mode()).generator(resolve_cuda_device(index, *current_mode()));
  }
  at::Generator getNewGenerator(DeviceIndex index) const override {
    return is_faking() ? new_virtual_generator({c10::kCUDA, index})
                       : before().getNewGenerator(index);
  }
  void cuFFTSetPlanCacheMaxSize(DeviceIndex index, int64_t size) const override {
    before().cuFFTSetPlanCacheMaxSize(index, size);
  }
};

#undef FAKE_TENSOR_ANSWER
#undef FAKE_TENSOR_FORWARD
#undef FAKE_TENSOR_FORWARD_WITH

const BeforeMode kInstallCudaHooks(&compat::replace_cuda_hooks<VirtualHooks>);

}  // namespace

bool has_working_gpu() {
  static const bool found = before().hasCUDA();
  return found;
}

}  // namespace fake_tensor::dispatch
