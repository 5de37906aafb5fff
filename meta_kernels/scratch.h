// How a row states what its CUDA kernel allocates besides its results, and where it waits.
//
//   void softmax_scratch(const Call& call, Scratch& scratch) {
//     const Temporary input = scratch.contiguous(call.self());  // freed when it goes out of scope
//     scratch.results();
//     scratch.bytes(1024);  // not kept, so freed at once
//   }
//
// A scratch function runs after the rule, on plain sizes, and the cache keeps what it states. A
// result that it does not place is allocated before everything else. `python -m tests.cuda --calls`
// prints the true sequence beside ours.
#pragma once

#include <c10/util/FunctionRef.h>

#include <functional>

#include "meta_kernels/call.h"
#include "meta_kernels/step.h"

namespace fake_tensor::meta {

// The metadata of an argument, or of a tensor that exists only inside a kernel.
struct Geometry {
  Geometry(const Tensor& tensor);  // NOLINT(google-explicit-constructor)
  // A contiguous one.
  Geometry(c10::IntArrayRef sizes, ScalarType dtype);

  int64_t dim() const { return std::ssize(sizes); }
  int64_t numel() const;
  int64_t item_size() const { return static_cast<int64_t>(c10::elementSize(dtype)); }
  int64_t bytes() const { return numel() * item_size(); }
  bool is_contiguous() const;
  // What `transpose` and `to` give. Converting closes any gaps.
  Geometry transposed(int64_t a, int64_t b) const;
  Geometry to(ScalarType other) const;

  c10::DimVector sizes;
  c10::DimVector strides;
  ScalarType dtype;
  int64_t offset = 0;
};

class Scratch;

// Blocks that are freed, the last one first, when this is destroyed or reset.
class Temporary {
 public:
  Temporary() = default;
  Temporary(Temporary&& other) noexcept { *this += std::move(other); }
  Temporary& operator=(Temporary&& other) noexcept;
  ~Temporary() { reset(); }

  Temporary& operator+=(Temporary&& later);
  void reset();

 private:
  friend class Scratch;
  Scratch* scratch_ = nullptr;
  c10::SmallVector<int64_t, 4> allocations_;  // positions among the steps
};

class Scratch {
 public:
  // `results` has each output in the order of the schema, with lists flattened.
  Scratch(const Call& call, c10::ArrayRef<const Tensor*> results, Steps& steps)
      : call_(call), results_(results), steps_(steps) {}
  // Puts the results that were not placed in front.
  void finish();

  Temporary bytes(int64_t count);
  Temporary bytes(std::initializer_list<int64_t> counts);
  Temporary like(const Geometry& tensor) { return bytes(tensor.bytes()); }
  // These allocate only where the method of that name would. A tensor may be undefined.
  Temporary contiguous(const Tensor& tensor, MemoryFormat format = MemoryFormat::Contiguous);
  Temporary contiguous(const Geometry& tensor);
  Temporary contiguous(std::string_view arguments, MemoryFormat format = MemoryFormat::Contiguous);
  Temporary to(const Geometry& tensor, ScalarType dtype);

  const Tensor& output(size_t index = 0) const { return *results_[index]; }
  // Allocates these results here, or all that are left.
  void results(std::initializer_list<size_t> indices);
  void results();
  // For a result that is resized to less, and keeps its larger storage.
  void oversized_result(size_t index, int64_t bytes);

  void blas_workspace() { add(Step::Kind::kWorkspace, 0); }
  void blas_lt_workspace() { add(Step::Kind::kWorkspace, 1); }
  void wait(int64_t bytes_read = 0) { add(Step::Kind::kWait, bytes_read); }
  // A copy of `bytes` from the host, into new memory.
  Temporary upload(int64_t bytes, bool blocking = true);

  // For a loop in the kernel. Past a thousand turns, no peak changes any more.
  void repeat(int64_t times, c10::function_ref<void()> turn);

 private:
  friend class Temporary;
  void add(Step::Kind kind, int64_t number);
  void free(int64_t allocation);
  void place(size_t index);

  const Call& call_;
  c10::ArrayRef<const Tensor*> results_;
  Steps& steps_;
  c10::SmallVector<size_t, 4> placed_;
};

using ScratchRule = std::function<void(const Call&, Scratch&)>;

// For kernels that only make some arguments contiguous, after or before they allocate results.
ScratchRule copies(std::string_view arguments);
ScratchRule copies_first(std::string_view arguments);
// For kernels that read a tensor argument on the host, if it is on the GPU.
ScratchRule reads(std::string_view arguments);

inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t align_up(int64_t a, int64_t multiple) { return divide_up(a, multiple) * multiple; }

}  // namespace fake_tensor::meta
