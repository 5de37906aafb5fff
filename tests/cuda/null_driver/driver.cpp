// CUDA's driver API, which PyTorch uses for kernels that it compiles and for expandable segments.
#include <cuda.h>
#include <sys/mman.h>

#include <atomic>
#include <bit>
#include <cstdlib>
#include <memory>

#include "tests/cuda/null_driver/machine.h"

// The functions have CUDA's names, and shorter ones for their parameters.
// NOLINTBEGIN(readability-*)
namespace null_driver {
namespace {

struct PhysicalMemory {
  int device;
  size_t bytes;
};

// Segments that other processes may map would need NVML.
const int kNoIpc = setenv("TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC", "0", /*replace=*/1);

template <typename Out, typename Value>
CUresult give(Out* out, Value value) {
  *out = Out(value);
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuDeviceGet(CUdevice* out, int index) { return give(out, index); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  if (attribute == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED) return give(value, 0);
  return CUresult(cudaDeviceGetAttribute(value, cudaDeviceAttr(attribute), 0));
}
CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* active) {
  *flags = 0;
  return give(active, 1);
}
CUresult cuCtxGetCurrent(CUcontext* out) {
  static void* const context = new_handle();
  return give(out, context);
}
// NVRTC would call into the table.
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuModuleLoad(CUmodule* out, const char*) { return give(out, new_handle()); }
CUresult cuModuleLoadData(CUmodule* out, const void*) { return give(out, new_handle()); }
CUresult cuModuleGetFunction(CUfunction* out, CUmodule, const char*) {
  return give(out, new_handle());
}
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) return give(value, 1024);
  return give(value, attribute == CU_FUNC_ATTRIBUTE_NUM_REGS ? 32 : 0);
}

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp*,
                                       CUmemAllocationGranularity_flags) {
  return give(bytes, 2 << 20);
}
CUresult cuMemAddressReserve(CUdeviceptr* out, size_t bytes, size_t, CUdeviceptr,
                             unsigned long long) {
  // Of two ranges with room, PyTorch takes the one at the lower address. Here that is the older.
  static std::atomic<size_t> next = size_t{1} << 40;
  void* start = map_addresses(bytes, std::bit_cast<void*>(next.fetch_add(bytes)));
  return start != nullptr ? give(out, start) : CUDA_ERROR_OUT_OF_MEMORY;
}
CUresult cuMemAddressFree(CUdeviceptr start, size_t bytes) {
  munmap(std::bit_cast<void*>(start), bytes);
  return CUDA_SUCCESS;
}
CUresult cuMemCreate(CUmemGenericAllocationHandle* out, size_t bytes,
                     const CUmemAllocationProp* options, unsigned long long) {
  if (!take_memory(options->location.id, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  return give(out, new PhysicalMemory{options->location.id, bytes});
}
CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  const std::unique_ptr<PhysicalMemory> memory(std::bit_cast<PhysicalMemory*>(handle));
  return_memory(memory->device, memory->bytes);
  return CUDA_SUCCESS;
}

}  // extern "C"
}  // namespace null_driver
// NOLINTEND(readability-*)
