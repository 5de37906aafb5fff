// The CUDA runtime. No kernel runs, so a copy to the host gives zeros.
#include <dlfcn.h>
#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "tests/cuda/null_driver/machine.h"

// The functions have CUDA's names, and shorter ones for their parameters.
// NOLINTBEGIN(readability-*,bugprone-reserved-identifier)
namespace null_driver {
namespace {

constexpr int kHost = -1;

struct Allocation {
  size_t bytes;
  int device;
};

struct Launch {
  dim3 grid;
  dim3 block;
  size_t shared = 0;
  void* stream = nullptr;
};

// Never destroyed: PyTorch frees memory while the process exits.
auto& allocations = *new std::map<const char*, Allocation>;
auto& allocations_mutex = *new std::mutex;
std::atomic<long> waits;
// Each capture has a number. All streams but the default one take part in it.
std::atomic<unsigned long long> captures;
std::atomic<bool> is_capturing;
thread_local int current_device = 0;
thread_local cudaError_t last_error = cudaSuccess;
thread_local Launch pending;

template <typename Out, typename Value>
cudaError_t give(Out* out, Value value) {
  *out = Out(value);
  return cudaSuccess;
}

cudaError_t fail(cudaError_t error) { return last_error = error; }

cudaError_t wait() {
  ++waits;
  return is_capturing ? fail(cudaErrorStreamCaptureUnsupported) : cudaSuccess;
}

cudaStreamCaptureStatus capture_status(cudaStream_t stream) {
  return is_capturing && stream != nullptr ? cudaStreamCaptureStatusActive
                                           : cudaStreamCaptureStatusNone;
}

cudaError_t allocate(void** out, size_t bytes, int device) {
  if (device != kHost && !take_memory(device, bytes)) return fail(cudaErrorMemoryAllocation);
  *out = map_addresses(bytes + 1);
  if (*out == nullptr) return fail(cudaErrorMemoryAllocation);
  const std::lock_guard lock(allocations_mutex);
  allocations[static_cast<char*>(*out)] = {bytes, device};
  return cudaSuccess;
}

cudaError_t release(void* pointer) {
  const std::lock_guard lock(allocations_mutex);
  if (const auto node = allocations.extract(static_cast<char*>(pointer))) {
    const auto [bytes, device] = node.mapped();
    munmap(pointer, bytes + 1);
    if (device != kHost) return_memory(device, bytes);
  }
  return cudaSuccess;
}

cudaError_t launch(dim3 grid, dim3 block) {
  const auto within = [](size_t count, size_t most) { return count >= 1 && count <= most; };
  const int* most = properties().maxGridSize;
  const bool valid = within(grid.x, most[0]) && within(grid.y, most[1]) &&
                     within(grid.z, most[2]) && within(size_t{block.x} * block.y * block.z, 1024);
  return valid ? cudaSuccess : fail(cudaErrorInvalidConfiguration);
}

int attribute_of(const cudaDeviceProp& gpu, cudaDeviceAttr attribute) {
  const std::map<cudaDeviceAttr, size_t> known = {
      {cudaDevAttrComputeCapabilityMajor, gpu.major},
      {cudaDevAttrComputeCapabilityMinor, gpu.minor},
      {cudaDevAttrMultiProcessorCount, gpu.multiProcessorCount},
      {cudaDevAttrClockRate, 1'500'000},
      {cudaDevAttrMaxThreadsPerBlock, gpu.maxThreadsPerBlock},
      {cudaDevAttrMaxThreadsPerMultiProcessor, gpu.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxGridDimX, gpu.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, gpu.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, gpu.maxGridSize[2]},
      {cudaDevAttrMaxSharedMemoryPerBlock, gpu.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, gpu.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, gpu.sharedMemPerMultiprocessor},
      {cudaDevAttrWarpSize, gpu.warpSize},
  };
  return known.contains(attribute) ? static_cast<int>(known.at(attribute)) : 1;
}

}  // namespace

extern "C" {

// How often the host has waited for a device.
long null_waits() { return waits; }

cudaError_t cudaGetDeviceCount(int* count) { return give(count, device_count()); }
cudaError_t cudaGetDevice(int* device) { return give(device, current_device); }
cudaError_t cudaSetDevice(int device) {
  return device < device_count() ? give(&current_device, device) : fail(cudaErrorInvalidDevice);
}
cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDART_VERSION); }
cudaError_t cudaRuntimeGetVersion(int* version) { return give(version, CUDART_VERSION); }
cudaError_t cudaPeekAtLastError() { return last_error; }
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* out, int) { return give(out, properties()); }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  return give(value, attribute_of(properties(), attribute));
}
cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) { return give(can, 1); }

cudaError_t cudaMalloc(void** out, size_t bytes) { return allocate(out, bytes, current_device); }
cudaError_t cudaHostAlloc(void** out, size_t bytes, unsigned) {
  return allocate(out, bytes, kHost);
}
cudaError_t cudaMallocHost(void** out, size_t bytes) { return allocate(out, bytes, kHost); }
cudaError_t cudaFree(void* pointer) { return release(pointer); }
cudaError_t cudaFreeHost(void* pointer) { return release(pointer); }
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = free_memory(current_device);
  return give(total, properties().totalGlobalMem);
}
cudaError_t cudaMemcpyAsync(void* to, const void*, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t) {
  if (kind == cudaMemcpyDeviceToHost) std::memset(to, 0, bytes);
  return cudaSuccess;
}
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  return wait();
}
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* out, const void* pointer) {
  *out = {};
  const std::lock_guard lock(allocations_mutex);
  const auto after = allocations.upper_bound(static_cast<const char*>(pointer));
  if (after == allocations.begin()) return cudaSuccess;
  const auto& [start, allocation] = *std::prev(after);
  if (start + allocation.bytes < pointer) return cudaSuccess;
  out->type = allocation.device == kHost ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
  return give(&out->device, std::max(allocation.device, 0));
}

cudaError_t cudaStreamSynchronize(cudaStream_t) { return wait(); }
cudaError_t cudaDeviceSynchronize() { return wait(); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* out, unsigned, int) {
  return give(out, new_handle());
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* out, unsigned) { return give(out, new_handle()); }
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) {
  return give(milliseconds, 1);
}
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  return give(greatest, -5);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) {
  ++captures;
  is_capturing = true;
  return cudaSuccess;
}
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* out) {
  is_capturing = false;
  return give(out, new_handle());
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return give(status, capture_status(stream));
}
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t**, const cudaGraphEdgeData**, size_t*) {
  if (id != nullptr) *id = captures;
  if (graph != nullptr) give(graph, new_handle());
  return give(status, capture_status(stream));
}
cudaError_t cudaGraphGetNodes(cudaGraph_t, cudaGraphNode_t*, size_t* count) {
  return give(count, 1);
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* out, cudaGraph_t, unsigned long long) {
  return give(out, new_handle());
}

// CUB chooses its tile sizes by the version, and the grid of a reduction by the occupancy.
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* out, const void*) {
  *out = {};
  out->maxThreadsPerBlock = 1024;
  out->numRegs = 32;
  out->maxDynamicSharedSizeBytes = 48 << 10;
  const int capability = 10 * properties().major + properties().minor;
  out->ptxVersion = out->binaryVersion = capability == 89 ? 86 : capability;  // as torch is built
  return cudaSuccess;
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int, size_t) {
  return give(blocks, 2);
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int,
                                                                   size_t, unsigned) {
  return give(blocks, 2);
}

// What nvcc makes of `kernel<<<grid, block>>>(...)`.
void** __cudaRegisterFatBinary(void*) {
  static void* binary = nullptr;
  return &binary;
}
cudaError_t __cudaGetKernel(cudaKernel_t* out, void* function) { return give(out, function); }
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void* stream) {
  pending = {grid, block, shared, stream};
  return 0;
}
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void** stream) {
  *grid = pending.grid;
  *block = pending.block;
  *shared = pending.shared;
  return give(stream, pending.stream);
}
cudaError_t __cudaLaunchKernel(cudaKernel_t, dim3 grid, dim3 block, void**, size_t, cudaStream_t) {
  return launch(grid, block);
}
cudaError_t cudaLaunchKernel(const void*, dim3 grid, dim3 block, void**, size_t, cudaStream_t) {
  return launch(grid, block);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** out, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  *out = dlsym(RTLD_DEFAULT, name);
  if (*out == nullptr) *out = reinterpret_cast<void*>(+[] { return 0; });
  return status != nullptr ? give(status, cudaDriverEntryPointSuccess) : cudaSuccess;
}

}  // extern "C"
}  // namespace null_driver
// NOLINTEND(readability-*,bugprone-reserved-identifier)
