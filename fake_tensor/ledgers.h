// What happened on a mode's virtual machine.
//
//   for (const auto& transfer : mode.transfers()) std::cout << transfer << '\n';
//   std::cout << mode.memory(0).peak_allocated;
#pragma once

#include <c10/core/Device.h>

#include <array>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <string>
#include <vector>

namespace fake_tensor {

// The copies between devices, or the waits for one, that an operator made in one place.
struct Transfer {
  enum class Kind : uint8_t {
    kHostToDevice,
    kDeviceToHost,
    kPeer,
    kSynchronization,  // the host needs a value or a size, as in item() and nonzero()
    kCollective,       // what this rank sends to the others, or receives from one
  };
  static constexpr std::array kKindNames{"host_to_device", "device_to_host", "peer",
                                         "synchronization", "collective"};

  Kind kind = Kind::kSynchronization;
  std::string op;        // such as "aten::_to_copy"
  std::string location;  // the user's "file:line" under Python, else empty
  c10::Device source = c10::kCPU;
  c10::Device destination = c10::kCPU;
  bool blocking = true;  // whether the host waits for the device
  int64_t bytes = 0;     // over all `count` times
  int64_t count = 1;
};

std::ostream& operator<<(std::ostream& stream, const Transfer& transfer);

// The bytes in use on one device. The peaks are those of the mode's whole life.
struct MemoryUsage {
  int64_t allocated = 0;  // by tensors, rounded as PyTorch's caching allocator does
  int64_t peak_allocated = 0;
  int64_t reserved = 0;  // by the allocator, its cache included
  int64_t peak_reserved = 0;
};

// What held a device's memory when the most was allocated. Only Python knows lines.
struct PeakMemory {
  enum Category : uint8_t {
    kParameters,
    kGradients,
    kOptimizer,
    kActivations,
    kTemporaries,
    kOther
  };
  static constexpr std::array kCategoryNames{"parameters",  "gradients",   "optimizer",
                                             "activations", "temporaries", "other"};
  using Categories = std::array<int64_t, kCategoryNames.size()>;

  int64_t allocated = 0;
  Categories categories{};                                 // they add up to `allocated`
  std::vector<std::pair<std::string, int64_t>> modules{};  // the largest first
  std::vector<std::pair<std::string, int64_t>> lines{};    // that allocated them, likewise
  std::string op{};                                        // the operator that was running
  std::string location{};                                  // and the user's "file:line"
};

std::ostream& operator<<(std::ostream& stream, const PeakMemory& peak);

// How long the GPUs would have taken so far. docs/reference/time.md says how far off it may be.
struct TimeEstimate {
  // The last three are when the GPU stands idle: for a collective, another rank, or a launch.
  enum Part : uint8_t { kForward, kBackward, kOptimizer, kCommunication, kBubbles, kHost };
  static constexpr std::array kPartNames{"forward",       "backward", "optimizer",
                                         "communication", "bubbles",  "host"};
  using Parts = std::array<double, kPartNames.size()>;

  double seconds = 0;
  double flops = 0;                // of matrix products, convolutions and attention
  int64_t bytes_communicated = 0;  // between GPUs
  std::vector<std::pair<std::string, double>> modules{};  // their own seconds, the largest first
  Parts parts{};                                          // they add up to `seconds`
  double seconds_at_peak = 0;  // that the FLOPs would take at the data sheet's rate
};

// docs/reference/command.md describes the three forms, and docs/reference/verdict.md the verdict.
struct Report {
  std::string verdict;  // "fits", "tight", "unknown" or "does not fit"
  std::string reason;
  std::string text;  // one screen
  std::string json;
  std::string html;  // one page, with memory over time
};

namespace internal {

// Runs `code`, and gives the highest peak that a device of the calling thread's mode had meanwhile.
PeakMemory peak_memory_of(const std::function<void()>& code);

// Runs `code`, and gives what it added to the ledger of the calling thread's mode.
std::vector<Transfer> transfers_made_by(const std::function<void()>& code);

}  // namespace internal
}  // namespace fake_tensor
