#include "meta_kernels/cuda/sorting.h"

#include "dispatch/compat/version.h"
#include "meta_kernels/cuda/primitives.h"

namespace fake_tensor::meta::cuda {
namespace {

// Rows up to this length are sorted in shared memory.
constexpr int64_t kShortRow = 4096;

// What sorting rows takes beyond the values and the indices, if those lie row after row.
void sort_rows(const Call& call, Scratch& scratch, int64_t rows, int64_t length, int64_t key_size) {
  if (rows * length == 0) return;
  if (length <= kShortRow) return static_cast<void>(scratch.bytes(8 * length));
  if (rows == 1 || length >= 1'000'000) {
    const Temporary positions = scratch.bytes(8 * length);
    return scratch.repeat(rows, [&] { radix_sort(call, scratch, length, key_size, 8); });
  }
  const int64_t count = std::min(rows, std::numeric_limits<int32_t>::max() / length) * length;
  const Temporary positions = scratch.bytes(8 * count);
  if (count >= 128 * length) {
    scratch.bytes(align_up(count * key_size, 256) + align_up(count * 8, 256) + 255);
    return;
  }
  // A few rows are sorted as one, and then by the row that each element came from.
  const Temporary sorted_positions = scratch.bytes(8 * count);
  {
    const Temporary sorted_keys = scratch.bytes(count * key_size);
    radix_sort(call, scratch, count, key_size, 8);
  }
  sort_by_row(call, scratch, count);
}

// What `topk` takes beyond its results, for a contiguous input.
void select_top(const Call& call, Scratch& scratch, int64_t rows, int64_t length, int64_t k,
                int64_t item_size, bool sorted) {
  // The length from which several thread blocks share a row, for up to so many rows.
  constexpr std::pair<int64_t, int64_t> kShared[] = {{20, 20'000}, {40, 10'000}, {80, 8000},
                                                     {199, 5000},  {799, 3000},  {4000, 800}};
  const auto* limit = std::ranges::lower_bound(kShared, rows, {}, [](auto at) { return at.first; });
  if (rows * k == 0) return;
  if (length >= (limit != std::end(kShared) ? limit->second : 400)) {
    const int64_t threads = int64_t{call.target().multiprocessors} * 6 * 256;
    const int64_t per_thread = std::clamp<int64_t>(divide_up(rows * length, threads), 4, 64);
    const int64_t blocks = rows * divide_up(length, per_thread * 256);
    const Temporary counts =
        scratch.bytes({rows * item_size, rows * 8, rows * 2 * std::max<int64_t>(item_size, 4),
                       blocks * 512, rows * 1024, blocks * 4, blocks * 4});
    scratch.repeat(2, [&] { scan(scratch, blocks / 2 + 1, 8); });
  }
  if (!sorted || k <= kShortRow) return;
  const Temporary order = scratch.bytes({rows * k * 8, rows * k * item_size});
  sort_rows(call, scratch, rows, k, item_size);
  scratch.bytes(rows * k * 8);
}

int64_t length_along(const Tensor& tensor, int64_t dim) {
  return tensor.dim() == 0 ? 1 : tensor.size(dim);
}

// Each probability is checked on the GPU, and so is the sum of each row.
Temporary check_probabilities(const Call& call, Scratch& scratch, const Geometry& weights) {
  const int64_t rows = weights.dim() == 1 ? 1 : weights.sizes[0];
  Temporary kept = scratch.bytes({weights.item_size(), weights.item_size()});
  {
    const Temporary copy = scratch.contiguous(weights);
    reduce(call, scratch, {weights.sizes, weights.dtype}, {}, 2 * weights.item_size());
  }
  Temporary comparisons = scratch.bytes({1, 1});
  kept += scratch.bytes(1);
  comparisons.reset();
  Temporary sums = scratch.bytes(rows * weights.item_size());
  sum(call, scratch, weights, {-1});
  if (weights.dim() == 1) {
    kept += scratch.bytes(rows);
  } else {
    const Temporary zero = scratch.bytes(rows);
    kept += any(call, scratch, {rows});
  }
  sums.reset();
  scratch.bytes(1);
  return kept;
}

}  // namespace

void sort(const Call& call, Scratch& scratch) {
  const Tensor& self = call.self();
  if (self.dim() == 0 || self.numel() == 0) return;
  const int64_t dim = dim_of_self(call);
  const int64_t length = self.size(dim);
  Temporary in_rows;
  if (length > kShortRow) {
    const auto lies_in_rows = [&](const Tensor& tensor) {
      return tensor.is_non_overlapping_and_dense() && tensor.stride(dim) == 1;
    };
    for (const Tensor* tensor : {&self, &scratch.output(0), &scratch.output(1)}) {
      if (!lies_in_rows(*tensor)) in_rows += scratch.like(*tensor);
    }
  }
  sort_rows(call, scratch, self.numel() / length, length, self.element_size());
}

void topk(const Call& call, Scratch& scratch) {
  const Tensor& self = call.self();
  const int64_t length = length_along(self, call.integer("dim"));
  if (scratch.output().numel() == 0) return;
  const Temporary input = scratch.contiguous(self);
  select_top(call, scratch, self.numel() / length, length, call.integer("k"), self.element_size(),
             call.flag("sorted"));
}

void median(const Call& call, Scratch& scratch) {
  if (call.has("dim")) return copies_first("self")(call, scratch);
  const Geometry self = call.self();
  const int64_t count = self.numel();
  if (count == 0) return;
  Temporary flat = scratch.contiguous(self);
  const Temporary sorted = scratch.like(self);
  {
    const Temporary indices = scratch.bytes(8 * count);
    sort_rows(call, scratch, 1, count, self.item_size());
  }
  flat.reset();
  Temporary choice;
  if (call.name() == "median") {
    choice = scratch.bytes(1);
  } else {
    // The middle is found among the numbers, so NaNs are counted first.
    const Temporary is_nan = scratch.bytes({count, 8});
    {
      const Temporary as_integers = scratch.bytes(8 * count);
      sum(call, scratch, Geometry({count}, c10::kLong));
    }
    const Temporary middle = scratch.bytes({8, 4});
    choice = scratch.bytes(8);
  }
  scratch.results();
}

void mode(const Call& call, Scratch& scratch) {
  const Geometry self = call.self();
  if (self.dim() == 0 || self.sizes[dim_of_self(call)] == 1) return;
  scratch.contiguous(self.transposed(dim_of_self(call), self.dim() - 1));
}

void searchsorted(const Call& call, Scratch& scratch) {
  const Tensor& sorted = call.tensor(call.has("boundaries") ? "boundaries" : "sorted_sequence");
  if (!call.is_tensor("self")) {
    const Temporary number = scratch.bytes(8);
    scratch.results();
    scratch.bytes(sorted.element_size() == 8 ? 0 : sorted.element_size());
    return;
  }
  const Tensor& values = call.tensor("self");
  if (values.numel() == 0) return;
  const ScalarType dtype = c10::promoteTypes(values.scalar_type(), sorted.scalar_type());
  Temporary inputs = scratch.contiguous(values);
  inputs += scratch.contiguous(sorted);
  inputs += scratch.contiguous("sorter");
  inputs += scratch.to(values, dtype);
  inputs += scratch.to(sorted, dtype);
}

void multinomial(const Call& call, Scratch& scratch) {
  const Geometry weights = call.self();
  if (weights.numel() == 0) return;
  const int64_t length = weights.sizes.back();
  const int64_t rows = weights.numel() / length;
  const int64_t samples = call.integer("num_samples");
  if (call.flag("replacement") && samples > 1) {
    const int64_t size = std::max<int64_t>(weights.item_size(), 4);
    const Temporary copy = scratch.bytes(compat::kMultinomialCopiesWeights ? weights.bytes() : 0);
    const Temporary normalized_and_summed =
        scratch.bytes({weights.numel() * size, weights.numel() * size});
    if (rows == 1) scan(scratch, length, size);
    return;
  }
  // The kernel takes the largest of the weights, each divided by an exponential draw.
  const Temporary checks = check_probabilities(call, scratch, weights);
  const Temporary ratios = scratch.like(weights);
  if (samples == 1) return reduce(call, scratch, weights, {-1}, 16);
  const Temporary largest = scratch.bytes(rows * samples * weights.item_size());
  const Temporary in_rows = scratch.contiguous(weights);
  select_top(call, scratch, rows, length, samples, weights.item_size(), /*sorted=*/true);
}

// The kernel sorts a range by random keys, with enough bits for ties to be rare.
void randperm(const Call& call, Scratch& scratch) {
  const Geometry result = scratch.output();
  const int64_t count = result.numel();
  if (count == 0) return;
  scratch.bytes(result.item_size());
  const double ties = 12 * std::log(0.9);
  const auto n = static_cast<double>(count);
  const int bits = std::min(64, static_cast<int>(std::ceil(std::log2(n - (6 * n * n + 1) / ties))));
  const int64_t key_size = bits <= 32 ? 4 : 8;
  const Temporary range_and_keys =
      scratch.bytes({result.bytes(), count * key_size, count * key_size});
  radix_sort(call, scratch, count, key_size, result.item_size(), bits);
}

void unique(const Call& call, Scratch& scratch) {
  const Geometry self = call.self();
  const int64_t count = self.numel();
  if (count == 0) return;
  const bool inverts = call.flag("return_inverse");
  Temporary kept = scratch.contiguous(self);
  if (call.name().find("consecutive") == std::string::npos) {
    kept += scratch.bytes({self.bytes(), inverts ? 8 * count : 0});
    const Temporary range = scratch.bytes(inverts ? 8 * count : 0);
    radix_sort(call, scratch, count, self.item_size(), inverts ? 8 : 0);
  }
  if (inverts) {
    Temporary differences = scratch.bytes(8 * count);
    scratch.results({1});
    scan(scratch, count, 4);
  }
  // The results have room for every element until their number is known.
  scratch.oversized_result(0, self.bytes());
  kept += scratch.bytes(8);
  if (call.flag("return_counts")) scratch.oversized_result(2, 8 * count);
  select(call, scratch, count);
  scratch.wait();
}

// Few test elements are compared with every element. Else both are made unique and sorted together,
// which is stated here for the case that nothing repeats.
void isin(const Call& call, Scratch& scratch) {
  const Geometry elements = call.self();
  const int64_t count = elements.numel();
  const int64_t tests = call.tensor(1).numel();
  if (count == 0) return;
  if (tests < static_cast<int64_t>(10 * std::pow(count, 0.145))) {
    return static_cast<void>(scratch.bytes({count * tests, count}));
  }
  const int64_t both = (count + tests) * elements.item_size();
  Temporary kept;
  if (!call.flag("assume_unique")) {
    kept = scratch.bytes({8 * count, elements.bytes(), both - elements.bytes()});
    scratch.repeat(2, [&] { scratch.wait(); });
  }
  kept += scratch.bytes({both, both, 8 * (count + tests)});
  sort_rows(call, scratch, 1, count + tests, elements.item_size());
}

}  // namespace fake_tensor::meta::cuda
