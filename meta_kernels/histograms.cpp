// Counting into a fixed number of bins.
#include <cmath>

#include "meta_kernels/backends.h"
#include "meta_kernels/cuda/primitives.h"

namespace fake_tensor::meta {
namespace {

void check_range(const Call& call, double low, double high) {
  TORCH_CHECK(std::isfinite(low) && std::isfinite(high), call.name(), ": range of [", low, ", ",
              high, "] is not finite");
  TORCH_CHECK(low <= high, call.name(), ": max must be larger than min");
}

// `points` are the sizes of the input, less the dimension that holds each point's coordinates.
void check_points(const Call& call, ShapeRef points, size_t coordinates) {
  check_backend(call, c10::kCPU);
  check_dtype(call, call.self().scalar_type(), kFullFloats);
  check_same_dtype(call, "self", {"weight"});
  if (call.has("weight")) {
    const SymInt given = call.tensor("weight").sym_numel();
    TORCH_CHECK(given == product(points), call.name(), ": expected a weight for each of ", points,
                " points, but got size ", call.tensor("weight").sym_sizes());
  }
  if (!call.has("range")) return;
  const std::vector<double> range = call.reals("range");
  TORCH_CHECK(range.size() == 2 * coordinates, call.name(), ": range should have ", 2 * coordinates,
              " elements, but got ", range.size());
  for (size_t low = 0; low < range.size(); low += 2) check_range(call, range[low], range[low + 1]);
}

// The number of bins along each coordinate, from counts or from tensors of edges.
Shape bin_counts(const Call& call) {
  Shape counts;
  if (call.is_tensor("bins") || call.is_tensor_list("bins")) {
    for (const Tensor& edges : call.tensors("bins")) {
      TORCH_CHECK(edges.dim() == 1 && edges.scalar_type() == call.self().scalar_type(), call.name(),
                  ": bins tensors should have one dimension and the dtype of the input");
      counts.push_back(edges.sym_size(0) - 1);
    }
  } else {
    counts = call.sizes("bins");
  }
  for (const SymInt& count : counts) {
    TORCH_CHECK(count > 0, call.name(), ": bins must be > 0, but got ", count);
  }
  return counts;
}

Results histc(const Call& call) {
  const ScalarType dtype = call.self().scalar_type();
  check_dtype(call, dtype, {kFloats, kIntegers | kFullFloats});
  if (call.on_cuda() && c10::isFloatingType(dtype)) alert_nondeterministic(call);
  const double low = call.real("min");
  const double high = call.real("max");
  if (low != high) check_range(call, low, high);
  return dense(bin_counts(call), dtype);
}

Results histogram(const Call& call) {
  const Tensor& self = call.self();
  check_points(call, self.sym_sizes(), 1);
  const SymInt bins = bin_counts(call)[0];
  return {dense({bins}, self.scalar_type()), dense({bins + 1}, self.scalar_type())};
}

Shape bin_counts_per_coordinate(const Call& call) {
  const Tensor& self = call.self();
  TORCH_CHECK(self.dim() >= 2, call.name(), ": input tensor should have at least 2 dimensions");
  const Shape counts = bin_counts(call);
  TORCH_CHECK(self.sym_size(-1) == std::ssize(counts), call.name(),
              ": The size of bins must be equal to the innermost dimension of the input");
  check_points(call, without_dim(self, self.dim() - 1), counts.size());
  return counts;
}

Results histogramdd(const Call& call) {
  return dense(bin_counts_per_coordinate(call), call.self().scalar_type());
}

Results histogramdd_edges(const Call& call) {
  SpecList edges;
  for (const SymInt& bins : bin_counts_per_coordinate(call)) {
    edges.emplace_back(dense({bins + 1}, call.self().scalar_type()));
  }
  return {Result(std::move(edges))};
}

// Without a range, it reads the least and the greatest value.
void histc_scratch(const Call& call, Scratch& scratch) {
  const Geometry self = call.self();
  if (call.real("min") != call.real("max") || self.numel() == 0) return;
  const Temporary bounds = scratch.bytes({self.item_size(), self.item_size()});
  const Temporary copy = scratch.contiguous(self);
  cuda::reduce(call, scratch, {self.sizes, self.dtype}, {}, 2 * self.item_size());
  scratch.repeat(2, [&] { scratch.wait(self.item_size()); });
}

const Rules kHistogramsRules = {
    {"histc", histc, histc_scratch},
    {"histogram", histogram},
    {"_histogramdd_from_bin_cts _histogramdd_from_bin_tensors", histogramdd},
    {"_histogramdd_bin_edges", histogramdd_edges},
};

}  // namespace
}  // namespace fake_tensor::meta
