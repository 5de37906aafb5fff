// A record of one call whose inputs were known, kept so that its values can be computed on demand.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <atomic>
#include <vector>

#include "dispatch/core/tensor.h"

namespace fake_tensor::dispatch {

// Results up to this many elements are kept once computed, and are cheap enough to compute unasked.
inline constexpr int64_t kTinyElements = int64_t{1} << 16;
// Work on this many takes about a millisecond.
inline constexpr int64_t kCheapElements = int64_t{1} << 20;

// Counts the elements of all large recipes that were made or run. Returns the count before these.
int64_t advance_work_clock(int64_t elements);

// How a tensor looks at its storage.
struct Geometry {
  explicit Geometry(const at::Tensor& tensor);

  int64_t numel() const { return c10::multiply_integers(sizes); }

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
};

struct Recipe {
  struct Source {
    Contents contents;
    bool written = false;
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
  // A real storage that its owner may still write to.
  class Watch {
   public:
    Watch(c10::VariableVersion counter, const c10::Storage& storage, bool sampled);
    bool holds(const c10::Storage& storage) const;

   private:
    c10::VariableVersion counter_;
    uint32_t version_;
    // Of a few bytes. It catches most writes that the counter misses, as through `.data`.
    std::optional<size_t> fingerprint_;
  };

  static constexpr int64_t kNever = INT64_MAX;

  Recipe() = default;
  ~Recipe();
  Recipe(const Recipe&) = delete;
  Recipe& operator=(const Recipe&) = delete;

  const Plan* plan = nullptr;
  std::vector<c10::IValue> arguments;  // without their tensors
  std::vector<Source> sources;         // one for each distinct storage among the inputs
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  int64_t own_largest = 0;
  c10::ScalarType default_dtype = c10::get_default_dtype_as_scalartype();

  // The slots: one for each output, then one for each source, filled if that was written.
  // Empty until computed.
  std::vector<Bytes> results;
  std::optional<Watch> watch;
  // The result is memory that NumPy or a raw pointer may write to, which its tensor is to see.
  bool is_exposed = false;

  // A random draw starts from the generator that the draw before it left.
  std::shared_ptr<Recipe> previous_draw;
  std::optional<at::Generator> generator_before;
  std::optional<at::Generator> generator_after;

  // Estimates of what computing this would take, with all that it depends on. Zero once it is kept.
  std::atomic<int64_t> depth = 0;
  std::atomic<int64_t> work = 0;
  std::atomic<int64_t> largest = 0;
  std::atomic<int64_t> begun = kNever;  // the work clock at the oldest part of that work
  std::atomic<int64_t> pending_draws = 0;
  std::atomic<int64_t> pending_drawn_elements = 0;
};

// Resizable memory on the CPU, uninitialized or with the bytes of `real`.
c10::Storage new_real_storage(size_t bytes);
c10::Storage copy_of_storage(const c10::Storage& real);

// Contents that refer to real memory. With a tensor, a later write to it is noticed.
Contents contents_of(c10::Storage real);
Contents contents_of(const at::Tensor& real, const Plan* reader);
Contents contents_of_exposed(c10::Storage real);

// A fake storage with the bytes of a real one, by reference.
c10::Storage mirror(const c10::Storage& real, c10::Device device, Mode& mode);

// The contents of a fake storage as they are now, whatever is later written to exposed memory.
Contents contents_for_reader(Contents contents, const Plan* reader);

}  // namespace fake_tensor::dispatch
