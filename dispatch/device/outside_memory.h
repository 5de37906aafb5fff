// The device memory that a process holds outside PyTorch's allocator. docs/reference/machine.md has
// the errors of these estimates.
#pragma once

#include <cstdint>
#include <span>

#include "fake_tensor/gpu.h"

namespace fake_tensor::dispatch {

// What the CUDA context and the loaded kernels take.
int64_t context_bytes(const Gpu& gpu);

// A group of ranks that has run a collective.
struct Communicator {
  int64_t group = 0;
  int ranks_in_node = 1;
  // Those of them that this rank has exchanged with directly, as in send or all_to_all.
  int peers = 0;
};

// What NCCL's buffers take for these, in the order in which they were made.
int64_t nccl_bytes(const Gpu& gpu, std::span<const Communicator> communicators);

}  // namespace fake_tensor::dispatch
