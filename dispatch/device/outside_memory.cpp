#include "dispatch/device/outside_memory.h"

#include "dispatch/device/profiles.h"

namespace fake_tensor::dispatch {

// The driver reserves local memory for each thread that the GPU can hold at once. The two constants
// are fitted to published out-of-memory messages. A GPU under 2 GiB is a test's, and has no
// context.
int64_t context_bytes(const Gpu& gpu) {
  if (gpu.memory < int64_t{2} << 30) return 0;
  const int64_t threads = int64_t{gpu.multiprocessors} * multiprocessor_of(gpu).threads;
  return (int64_t{80} << 20) + threads * 2048;
}

// The sizes are from the sources of NCCL 2.30: init.cc, transport/p2p.cc and transport/nvls.cc.
int64_t nccl_bytes(const Gpu& gpu, std::span<const Communicator> communicators) {
  // On one channel, to send to a rank and to receive from one. These are the buffers of three
  // protocols, each end rounded up to 2 MiB.
  constexpr int64_t kConnection = int64_t{12} << 20;
  // 16 channels of two buffers of 1 MiB, for each rank that the switch sums.
  constexpr int64_t kSwitchForEachRank = int64_t{32} << 20;
  if (context_bytes(gpu) == 0) return 0;
  const bool has_nvlink = profile_of(gpu).rates.link_gigabytes > 50;
  const int64_t channels = !has_nvlink ? 2 : gpu.capability < 80 ? 12 : 24;
  const int64_t channels_for_peer = !has_nvlink || gpu.capability < 80 ? 2 : 32;
  int64_t bytes = 0;
  for (const Communicator& one : communicators) {
    // Each has a ring. The first is taken to have used the tree too, which has two more
    // connections.
    const bool is_first = &one == communicators.data();
    bytes += kConnection * (channels * (is_first ? 3 : 1) + channels_for_peer * one.peers);
    if (has_nvlink && gpu.capability >= 90 && one.ranks_in_node > 2) {
      bytes += kSwitchForEachRank * one.ranks_in_node;
    }
  }
  return bytes;
}

}  // namespace fake_tensor::dispatch
