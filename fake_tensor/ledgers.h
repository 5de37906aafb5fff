// What happened on a mode's virtual machine.
//
//   for (const auto& transfer : mode.transfers()) std::cout << transfer << '\n';
//   std::cout << mode.memory(0).peak_allocated;
#pragma once

#include <c10/core/Device.h>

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
  };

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

namespace internal {

// Runs `code`, and gives what it added to the ledger of the calling thread's mode.
std::vector<Transfer> transfers_made_by(const std::function<void()>& code);

}  // namespace internal
}  // namespace fake_tensor
