// The machine that the null driver presents: eight GPUs of the kind that NULL_GPU names.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdlib>
#include <string>

namespace null_driver {

inline constexpr int kDevices = 8;

// NULL_GPU_COUNT makes it fewer.
inline int device_count() {
  const char* count = std::getenv("NULL_GPU_COUNT");
  return count == nullptr ? kDevices : std::stoi(count);
}

const cudaDeviceProp& properties();

// Books memory on a device. False when it has no room.
bool take_memory(int device, size_t bytes);
void return_memory(int device, size_t bytes);
size_t free_memory(int device);

// Addresses that take no memory until they are written. Null when there are none left.
void* map_addresses(size_t bytes, void* near = nullptr);

// A handle that differs from every earlier one.
void* new_handle();

}  // namespace null_driver
