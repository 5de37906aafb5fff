// A record of one call whose inputs were known, kept so that its values can be computed on demand.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <atomic>
#include <vector>

#include "dispatch/core/tensor.h"
#include "dispatch/values/settings.h"
#include "dispatch/values/watch.h"

namespace fake_tensor::dispatch {

// Results up to this many elements are kept once computed, and are cheap enough to compute unasked.
inline constexpr int64_t kTinyElements = int64_t{1} << 16;
// Work on this many takes about a millisecond.
inline constexpr int64_t kCheapElements = int64_t{1} << 20;

// Real memory up to this size is copied, where it would be slow to watch or to hand on.
inline constexpr int64_t kSmallBytes = int64_t{64} << 10;

// Counts the elements of all large recipes that were made or run. Returns the count before these.
int64_t advance_work_clock(int64_t elements);

// How a tensor looks at its storage.
struct Geometry {
  explicit Geometry(const at::Tensor& tensor);
  // One dimension, over all of a storage.
  Geometry(int64_t elements, caffe2::TypeMeta of_dtype);

  int64_t numel() const { return c10::multiply_integers(sizes); }
  // From its first byte to its last.
  Span span() const;

  c10::DimVector sizes;
  c10::DimVector strides;
  int64_t offset;
  int64_t storage_bytes;
  c10::DispatchKeySet bits;
  caffe2::TypeMeta dtype;
  bool wrapped_number;
};

// The real bytes of a storage.
struct Bytes {
  c10::Storage storage;
  // One flag for each byte that no write has reached, and why. Undefined when there is none.
  at::Tensor missing{};
  Unknown why_missing{};
  // Memory that is the user's may change, so a result that is kept must have its own.
  enum class Owner : uint8_t { kRecipe, kUser, kUserAndHashed };
  Owner owner = Owner::kRecipe;
};

struct Recipe {
  struct Source {
    Contents contents;
    bool written = false;
    // The source is the real memory of its tensor, which the kernel writes to directly.
    bool in_place = false;
  };
  struct Input {
    Geometry geometry;
    uint32_t source;
    uint32_t index;  // within a list
    uint16_t position;
    bool is_list;
    bool read;
    bool written;
  };
  struct Output {
    Geometry geometry;
    uint32_t index;  // among all the tensors returned
  };

  static constexpr int64_t kNever = INT64_MAX;

  // Estimates of what computing it would take, with all that it depends on. Zero once it is kept.
  struct Cost {
    std::atomic<int64_t> depth = 0;
    std::atomic<int64_t> work = 0;
    std::atomic<int64_t> largest = 0;
    std::atomic<int64_t> begun = kNever;  // the work clock at the oldest part of that work
    std::atomic<int64_t> held_bytes = 0;  // of real tensors, except those that reclaim.cpp knows of
  };
  // A random draw starts from the generator that the draw before it left.
  struct Draw {
    std::shared_ptr<Recipe> previous;
    std::optional<at::Generator> generator_before;
    std::optional<at::Generator> generator_after;
    // The draws up to this one that have not been made yet, and their sizes.
    std::atomic<int64_t> pending = 0;
    std::atomic<int64_t> pending_drawn_elements = 0;
    std::atomic<int64_t> pending_replayed_elements = 0;  // of those that cannot be skipped
  };
  // What lies behind the values.
  struct Origin {
    // The host computes them, with no parameter and no GPU on the way. No bound applies to them.
    bool is_host_data = true;
    // A network ran, forward or backward.
    bool ran_layer = false;
    // They are assumed (assume/guesses.h).
    bool is_guess = false;
    // Only some of the storage was written, and the rest was unknown for this reason.
    std::optional<Unknown> rest_unknown;
  };
  struct Guess {
    // All elements of the result are equal, and only one is stored.
    bool is_uniform = false;
    // The guess rests only on assumed indices and on answers that were given.
    bool decides_sizes = false;
  };

  Recipe() = default;
  ~Recipe();
  Recipe(const Recipe&) = delete;
  Recipe& operator=(const Recipe&) = delete;

  // Once it has its results, or a failure.
  void forget_sources();

  // The call.
  const Plan* plan = nullptr;
  std::vector<c10::IValue> arguments;  // without their tensors
  std::vector<Source> sources;         // one for each distinct storage among the inputs
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  int64_t own_largest = 0;
  int64_t result_bytes = 0;
  Settings settings{};

  // What has come of it. There is a result for each output, and then one for each source, which is
  // filled if that was written. They are empty until computed.
  std::vector<Bytes> results;
  std::unique_ptr<Problem> failure;
  int times_computed = 0;

  // For a leaf, whose result is real memory. Either a watch notices changes there, or it is
  // exposed: NumPy or a raw pointer may write to it, and its tensor is to see that.
  std::unique_ptr<Watch> watch;
  bool is_exposed = false;

  // Too much work for a read, though a save or `materialize` does it (bounds.h).
  std::atomic<bool> is_past_bounds = false;
  Cost cost;
  Draw draw;
  Origin origin;
  Guess guess;
};

// Resizable memory on the CPU, uninitialized or with the bytes of `real`.
c10::Storage new_real_storage(size_t bytes);
c10::Storage copy_of_storage(const c10::Storage& real);

// Contents that refer to real memory which nobody else will write to.
Contents contents_of(c10::Storage real);
// Contents that follow the writes to this memory, as a tensor that shares it does.
Contents contents_of_exposed(c10::Storage real);

// The values of a real tensor as they are now: a copy, or a reference that notices a later write.
Contents contents_of(const at::Tensor& real, const Plan* reader);
// The same for all of its storage.
Contents storage_contents_of(const at::Tensor& real);

// The same for the contents of a fake storage, of which the reader needs these spans, or all.
Contents contents_for_reader(Contents contents, const Plan* reader,
                             std::optional<Spans> spans = std::nullopt);

// The memory that these contents follow, or null.
const c10::Storage* exposed_memory(const Contents& contents);

// The memory that the storage has for its own (raw_memory.h), or null.
const c10::Storage* memory_of(FakeStorage& storage);
// Whether it has such memory, and its values are there.
bool is_in_its_memory(FakeStorage& storage);

// A fake storage with these contents, and the size of a real one.
c10::Storage mirror(const c10::Storage& real, Contents contents, c10::Device device, Mode& mode);

}  // namespace fake_tensor::dispatch
