#include "tests/cuda/null_driver/machine.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace null_driver {
namespace {

struct Profile {
  std::string_view key;
  std::string_view name;
  int capability;
  size_t mebibytes;
  int multiprocessors;
  int threads;
  size_t shared_kibibytes;
};

// One for each architecture.
constexpr Profile kProfiles[] = {
    {"T4", "Tesla T4", 75, 14'930, 40, 1024, 64},
    {"A100", "NVIDIA A100-SXM4-80GB", 80, 81'150, 108, 2048, 164},
    {"A10G", "NVIDIA A10G", 86, 22'587, 80, 1536, 100},
    {"L40S", "NVIDIA L40S", 89, 45'589, 142, 1536, 100},
    {"H100", "NVIDIA H100 80GB HBM3", 90, 81'079, 132, 2048, 228},
    {"B200", "NVIDIA B200", 100, 182'631, 148, 2048, 228},
    {"RTX5090", "NVIDIA GeForce RTX 5090", 120, 32'120, 170, 1536, 100},
};

constexpr size_t kContextBytes = size_t{512} << 20;

std::array<std::atomic<size_t>, kDevices> taken;

const Profile& chosen_profile() {
  const char* key = std::getenv("NULL_GPU");
  const Profile* found = std::ranges::find(kProfiles, key != nullptr ? key : "A100", &Profile::key);
  if (found != std::end(kProfiles)) return *found;
  std::fprintf(stderr, "NULL_GPU: the null driver has no profile %s\n", key);
  std::_Exit(2);
}

cudaDeviceProp properties_of(const Profile& profile) {
  cudaDeviceProp gpu{};
  profile.name.copy(gpu.name, sizeof(gpu.name) - 1);
  gpu.major = profile.capability / 10;
  gpu.minor = profile.capability % 10;
  gpu.totalGlobalMem = profile.mebibytes << 20;
  gpu.multiProcessorCount = profile.multiprocessors;
  gpu.maxThreadsPerMultiProcessor = profile.threads;
  gpu.sharedMemPerMultiprocessor = profile.shared_kibibytes << 10;
  gpu.sharedMemPerBlockOptin = gpu.sharedMemPerMultiprocessor - (gpu.major >= 8 ? 1024 : 0);
  gpu.sharedMemPerBlock = 48 << 10;
  gpu.l2CacheSize = 40 << 20;
  gpu.warpSize = gpu.maxBlocksPerMultiProcessor = 32;
  gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65'536;
  gpu.unifiedAddressing = gpu.cooperativeLaunch = 1;
  gpu.maxThreadsPerBlock = gpu.maxThreadsDim[0] = gpu.maxThreadsDim[1] = 1024;
  gpu.maxThreadsDim[2] = 64;
  gpu.maxGridSize[0] = 2'147'483'647;
  gpu.maxGridSize[1] = gpu.maxGridSize[2] = 65'535;
  return gpu;
}

}  // namespace

const cudaDeviceProp& properties() {
  static const cudaDeviceProp gpu = properties_of(chosen_profile());
  return gpu;
}

size_t free_memory(int device) {
  return properties().totalGlobalMem - kContextBytes - taken.at(device);
}

bool take_memory(int device, size_t bytes) {
  if (bytes > free_memory(device)) return false;
  taken.at(device) += bytes;
  return true;
}

void return_memory(int device, size_t bytes) { taken.at(device) -= bytes; }

void* map_addresses(size_t bytes, void* near) {
  void* start =
      mmap(near, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return start == MAP_FAILED ? nullptr : start;
}

void* new_handle() {
  static std::atomic<size_t> last = 0x1000;
  return std::bit_cast<void*>(last += 16);
}

}  // namespace null_driver
