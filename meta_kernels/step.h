// One thing that the host code of a CUDA kernel does on the way to its results.
#pragma once

#include <c10/util/SmallVector.h>

#include <cstdint>

namespace fake_tensor::meta {

// A step is one word, so that the cache can keep a call's steps in its array of words.
struct Step {
  enum class Kind : uint8_t {
    kAllocate,     // `number` bytes
    kFree,         // what the step at position `number` allocated
    kBorrow,       // allocates `number` bytes, and frees them at once
    kResult,       // allocates the call's defined output at position `number`
    kWorkspace,    // of cuBLAS, or of cuBLASLt if `number` is 1
    kWait,         // for the device, to read `number` bytes
    kUpload,       // of `number` bytes, which the host waits for
    kAsyncUpload,  // likewise, without waiting
  };

  static Step of(Kind kind, int64_t number) { return {number * 8 + static_cast<int64_t>(kind)}; }
  Kind kind() const { return static_cast<Kind>(word & 7); }
  int64_t number() const { return word >> 3; }

  int64_t word;
};

using Steps = c10::SmallVector<Step, 8>;

}  // namespace fake_tensor::meta
