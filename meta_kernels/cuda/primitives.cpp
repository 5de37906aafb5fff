#include "meta_kernels/cuda/primitives.h"

#include <ATen/OpMathType.h>

#include <bit>

namespace fake_tensor::meta::cuda {
namespace {

// Reductions.

struct Axis {
  int64_t size;
  int64_t stride;
};
using Axes = c10::SmallVector<Axis, 5>;

// The kernel sees the input as a few reduced axes and a few kept ones, each the innermost first.
struct Reduction {
  Axes reduced;
  Axes kept;
};

int64_t count_of(const Axes& axes) {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

void merge_neighbours(Axes& axes) {
  for (size_t at = 1; at < axes.size();) {
    if (axes[at - 1].size * axes[at - 1].stride == axes[at].stride) {
      axes[at - 1].size *= axes[at].size;
      axes.erase(axes.begin() + at);
    } else {
      ++at;
    }
  }
}

Reduction reduction_of(const Geometry& input, c10::IntArrayRef dims) {
  Reduction split;
  for (int64_t dim = input.dim() - 1; dim >= 0; --dim) {
    const auto is_it = [&](int64_t given) { return given == dim || given == dim - input.dim(); };
    Axes& axes = dims.empty() || std::ranges::any_of(dims, is_it) ? split.reduced : split.kept;
    if (input.sizes[dim] != 1) axes.push_back({input.sizes[dim], input.strides[dim]});
  }
  std::ranges::stable_sort(split.reduced, {}, &Axis::stride);
  merge_neighbours(split.reduced);
  merge_neighbours(split.kept);
  return split;
}

// A launch has 32-bit offsets, so a larger input is halved until it fits. Gives whether it was.
bool keep_one_part(Reduction& split, int64_t item_size) {
  constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
  for (bool halved = false;; halved = true) {
    Axis* widest = split.reduced.data();
    int64_t extent = 0;
    const auto width = [](const Axis& axis) { return (axis.size - 1) * axis.stride; };
    for (Axes* axes : {&split.reduced, &split.kept}) {
      for (Axis& axis : *axes) {
        extent += width(axis);
        if (std::pair(width(axis), axis.size) > std::pair(width(*widest), widest->size)) {
          widest = &axis;
        }
      }
    }
    const bool too_many = count_of(split.reduced) * count_of(split.kept) > kLargest;
    if ((extent < kLargest / item_size && !too_many) || widest->size == 1) return halved;
    widest->size /= 2;
  }
}

// A thread may make up to four neighbouring outputs, if all addresses allow it.
int64_t outputs_per_thread(const Reduction& split, int64_t offset) {
  int64_t combined = 4 | offset | split.kept[0].size;
  for (const Axis& axis : split.reduced) combined |= axis.stride;
  for (size_t at = 1; at < split.kept.size(); ++at) combined |= split.kept[at].stride;
  return combined & -combined;
}

int64_t floor_power_of_two(int64_t number, int64_t most) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(number, 1, most)));
}

// CUB.

constexpr int64_t kAlignment = 256;

// CUB joins its buffers in one allocation, and has room to align the first.
void joined_buffers(Scratch& scratch, std::initializer_list<int64_t> sizes) {
  int64_t total = kAlignment - 1;
  for (const int64_t size : sizes) total += align_up(size, kAlignment);
  scratch.bytes(total);
}

// A single pass keeps a word of state for each tile, and for a warp's worth before the first.
void tile_states(Scratch& scratch, int64_t count, int64_t tile, int64_t word) {
  joined_buffers(scratch, {(divide_up(count, tile) + 32) * word, 1});
}

// How many items a thread block takes. CUB is tuned for each architecture, and these were read off
// what it allocates on the null driver.
struct Tiles {
  int first_capability;
  std::array<int64_t, 4> sort;  // by the key's size, with 8-byte values. Zero for an older sort.
  int64_t sort_of_ints;
  int64_t sort_by_row;
  std::array<int64_t, 2> unique;  // for keys of 4 and 8 bytes
  int64_t select;
};
constexpr Tiles kNewestFirst[] = {
    {100, {3456, 5632, 5376, 4608}, 6528, 5760, {7168, 4928}, 3520},
    {90, {3456, 5632, 5376, 4608}, 6528, 5760, {7168, 4928}, 4224},
    {80, {0, 0, 3072, 3840}, 6528, 3840, {2816, 1344}, 2304},
    {0, {0, 0, 2816, 2816}, 11776, 2816, {704, 320}, 640},
};

const Tiles& tiles_of(const Call& call) {
  return *std::ranges::find_if(
      kNewestFirst, [&](const Tiles& each) { return each.first_capability <= call.capability(); });
}

// The most thread blocks that CUB launches for a pass that goes through the input in a loop.
int64_t largest_grid(const Call& call) { return 10 * int64_t{call.target().multiprocessors}; }

void sort_in_passes(Scratch& scratch, int64_t count, int64_t tile, int bits, int64_t key_size,
                    int64_t value_size) {
  constexpr int64_t kDigits = 256;
  const int64_t passes = divide_up(bits, 8);
  const int64_t spare = passes > 1 ? count : 0;
  joined_buffers(scratch, {passes * kDigits * 8, divide_up(count, tile) * kDigits * 4,
                           spare * key_size, spare * value_size, passes * 4});
}

}  // namespace

void reduce(const Call& call, Scratch& scratch, const Geometry& input, c10::IntArrayRef dims,
            int64_t accumulator_size) {
  constexpr int64_t kMostPerThread = 256;
  constexpr int64_t kFewestPerThread = 16;
  if (input.numel() < kMostPerThread) return;
  Reduction split = reduction_of(input, dims);
  if (split.reduced.empty()) return;
  const int64_t all_outputs = count_of(split.kept);
  const bool in_parts = keep_one_part(split, input.item_size());
  const bool fits_output = accumulator_size <= std::max<int64_t>(input.item_size(), 1);
  const Temporary sums =
      scratch.bytes(in_parts && !fits_output ? all_outputs * accumulator_size : 0);

  // The threads of a block's row go along whichever is closer in memory: inputs, or outputs.
  const int64_t inputs = count_of(split.reduced);
  const int64_t outputs = count_of(split.kept);
  const bool along_inputs = split.kept.empty() || split.reduced[0].stride < split.kept[0].stride;
  const int64_t vector =
      !along_inputs && split.kept[0].stride == 1 ? outputs_per_thread(split, input.offset) : 1;
  const int64_t most_threads = (input.dtype == c10::kComplexDouble ? 256 : 512) / vector;
  const int64_t across = floor_power_of_two(along_inputs ? inputs : outputs / vector, most_threads);
  const int64_t height = floor_power_of_two(along_inputs ? outputs : inputs,
                                            most_threads / std::min<int64_t>(across, 32));
  const int64_t width = std::min(across, most_threads / height);

  const int64_t per_thread = divide_up(inputs, (along_inputs ? width : 1) * height);
  const int64_t columns = divide_up(outputs / vector, along_inputs ? 1 : width);
  const int64_t resident = int64_t{call.target().multiprocessors} *
                           (call.target().threads_per_multiprocessor / (width * height));
  if (per_thread < kMostPerThread || columns > resident) return;
  const int64_t blocks =
      std::clamp(divide_up(resident, columns), divide_up(per_thread, kMostPerThread),
                 divide_up(per_thread, kFewestPerThread));
  if (blocks == 1) return;
  scratch.bytes(
      {accumulator_size * outputs * blocks * (along_inputs ? 1 : width * vector), 4 * columns});
}

void sum(const Call& call, Scratch& scratch, const Geometry& input, c10::IntArrayRef dims) {
  const auto accumulator = static_cast<int64_t>(c10::elementSize(at::toOpMathType(input.dtype)));
  reduce(call, scratch, input, dims, accumulator);
}

Temporary extremum(const Call& call, Scratch& scratch, const Geometry& input) {
  Temporary result = scratch.bytes(input.item_size());
  const Temporary copy = scratch.contiguous(input);
  reduce(call, scratch, {input.sizes, input.dtype}, {}, input.item_size());
  return result;
}

Temporary any(const Call& call, Scratch& scratch, c10::IntArrayRef sizes) {
  Temporary result = scratch.bytes(1);
  const Geometry mask(sizes, c10::kBool);
  reduce(call, scratch, mask, {}, 1);
  return result;
}

void scan(Scratch& scratch, int64_t count, int64_t item_size) {
  if (item_size > 4) return tile_states(scratch, count, 896, 16);
  tile_states(scratch, count, item_size == 4 ? 1920 : 3840, item_size == 2 ? 16 : 8);
}

void radix_sort(const Call& call, Scratch& scratch, int64_t count, int64_t key_size,
                int64_t value_size, std::optional<int> bits) {
  const bool of_ints = key_size <= 4 && value_size <= 4;
  if (count <= (of_ints ? 4864 : 2304)) return static_cast<void>(scratch.bytes(1));
  const Tiles& tiles = tiles_of(call);
  const int64_t tile =
      of_ints ? tiles.sort_of_ints : tiles.sort.at(std::countr_zero<uint64_t>(key_size));
  if (tile > 0) {
    return sort_in_passes(scratch, count, tile, bits.value_or(8 * key_size), key_size, value_size);
  }
  const int64_t digits = key_size == 1 ? 32 : 128;
  joined_buffers(scratch,
                 {(largest_grid(call) * digits + 5632) * 8, count * key_size, count * value_size});
}

void sort_by_row(const Call& call, Scratch& scratch, int64_t count) {
  sort_in_passes(scratch, count, tiles_of(call).sort_by_row, /*bits=*/8, 0, 0);
}

void unique_by_key(const Call& call, Scratch& scratch, int64_t count, int64_t key_size) {
  tile_states(scratch, count, tiles_of(call).unique.at(key_size == 8 ? 1 : 0), 16);
}

void select(const Call& call, Scratch& scratch, int64_t count) {
  tile_states(scratch, count, tiles_of(call).select, 8);
}

void nonzero(const Call& call, Scratch& scratch, const Geometry& input,
             c10::function_ref<void()> allocate_result) {
  if (input.numel() == 0) {
    scratch.bytes({4, 767});
    return scratch.wait();
  }
  const Temporary copy = scratch.contiguous(input);
  const Temporary count = scratch.bytes(4);
  if (input.numel() < 4096) {
    scratch.bytes(1);
  } else {
    joined_buffers(scratch, {4 * largest_grid(call)});
  }
  scratch.wait();
  allocate_result();
  if (input.dim() > 0) select(call, scratch, input.numel());
}

Temporary for_blas(Scratch& scratch, const Geometry& matrix) {
  const int64_t last = matrix.dim() - 1;
  const auto runs_along = [&](int64_t fast, int64_t slow) {
    return matrix.strides[fast] == 1 &&
           matrix.strides[slow] >= std::max<int64_t>(1, matrix.sizes[fast]);
  };
  const bool usable = runs_along(last, last - 1) || runs_along(last - 1, last) ||
                      matrix.is_contiguous() ||
                      (last == 1 && matrix.transposed(0, 1).is_contiguous());
  return scratch.bytes(usable ? 0 : matrix.bytes());
}

}  // namespace fake_tensor::meta::cuda
