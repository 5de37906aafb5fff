#include "meta_kernels/cuda/indexing.h"

#include <ATen/Context.h>
#include <ATen/OpMathType.h>

#include <bit>

#include "meta_kernels/cuda/primitives.h"

namespace fake_tensor::meta::cuda {
namespace {

int bits_for(int64_t largest) {
  return std::max(1, static_cast<int>(std::bit_width<uint64_t>(largest)));
}

Geometry expanded(const Geometry& tensor, c10::IntArrayRef sizes) {
  Geometry result(sizes, tensor.dtype);
  for (int64_t back = 1; back <= result.dim(); ++back) {
    const int64_t own = tensor.dim() - back;
    const bool kept = own >= 0 && tensor.sizes[own] == sizes[result.dim() - back];
    result.strides[result.dim() - back] = kept ? tensor.strides[own] : 0;
  }
  return result;
}

c10::DimVector broadcast_sizes(c10::IntArrayRef a, c10::IntArrayRef b) {
  const Shape sizes = broadcast(c10::fromIntArrayRefSlow(a), c10::fromIntArrayRefSlow(b));
  return c10::DimVector(c10::asIntArrayRefUnchecked(sizes));
}

// Where a mask's values are unknown, all of it counts.
int64_t count_true(const Call& call, const Tensor& mask) {
  return mask.numel() == 0 ? 0 : call.data().count_nonzero(mask).value_or(mask.numel());
}

// The indices of `self[indices]`, with each mask turned into positions on the GPU.
struct Positions {
  Positions(const Call& call, Scratch& scratch) {
    int64_t dim = 0;
    for (const Tensor& index : call.tensors("indices")) {
      const bool is_mask = index.defined() && index.element_size() == 1;
      const int64_t used = is_mask ? index.dim() : 1;
      for (int64_t each = 0; index.defined() && each < used; ++each) dims.push_back(dim + each);
      dim += used;
      if (is_mask) {
        add_mask(call, scratch, index);
      } else if (index.defined()) {
        indices.emplace_back(index, index.is_cpu());
      }
    }
    // An assumed count need not match the other indices.
    for (const auto& [index, on_cpu] : indices) {
      if (sizes.size() < index.sizes.size())
        sizes.insert(sizes.begin(), index.dim() - sizes.size(), 1);
      for (int64_t back = 1; back <= index.dim(); ++back) {
        int64_t& size = sizes[sizes.size() - back];
        if (size == 1) size = index.sizes[index.dim() - back];
      }
    }
  }

  void add_mask(const Call& call, Scratch& scratch, const Tensor& mask) {
    const int64_t count = count_true(call, mask);
    const int64_t bytes = 8 * count * mask.dim();
    if (mask.is_cpu()) {
      memory += scratch.upload(bytes, /*blocking=*/false);
    } else {
      nonzero(call, scratch, mask, [&] { memory += scratch.bytes(bytes); });
    }
    indices.insert(indices.end(), mask.dim(), {Geometry({count}, c10::kLong), false});
  }

  // The elementwise kernels want 64-bit indices of one layout.
  void prepare_for_kernel(Scratch& scratch) {
    for (auto& [index, on_cpu] : indices) {
      index = expanded(index, sizes);
      if (on_cpu) memory += scratch.upload(index.bytes());
      if (on_cpu) index = Geometry(sizes, index.dtype);
    }
    for (auto& [index, on_cpu] : indices) {
      memory += scratch.to(index, c10::kLong);
      index = index.to(c10::kLong);
    }
    const auto differs = [&](const auto& each) {
      return each.first.strides != indices[0].first.strides;
    };
    if (std::ranges::none_of(indices, differs)) return;
    for (const auto& [index, on_cpu] : indices) memory += scratch.contiguous(index);
  }

  std::vector<std::pair<Geometry, bool>> indices;  // each with whether it is on the CPU
  c10::DimVector dims;
  c10::DimVector sizes;
  Temporary memory;
};

// Repeated indices are added up in order, so the kernel makes flat offsets and sorts them.
void put_in_sorted_order(const Call& call, Scratch& scratch) {
  const Tensor& self = call.self();
  const Tensor& values = call.tensor("values");
  Temporary kept = scratch.contiguous(self);
  Positions positions(call, scratch);
  const Geometry flat(positions.sizes, c10::kLong);
  Temporary widened;
  for (const auto& [index, on_cpu] : positions.indices) {
    widened += on_cpu ? scratch.upload(8 * index.numel()) : scratch.to(index, c10::kLong);
  }
  Temporary offsets;
  for (const auto& [index, on_cpu] : positions.indices) {
    if (flat.numel() != 0 && !call.flag("unsafe")) {
      const Temporary bounds = scratch.bytes({8, 8});
      Temporary copy = scratch.contiguous(expanded(index.to(c10::kLong), flat.sizes));
      reduce(call, scratch, flat, {}, 16);
      copy.reset();
      scratch.repeat(2, [&] { scratch.bytes(1); });
    }
    const Temporary wrapped = scratch.like(flat);
    Temporary scaled = scratch.like(flat);
    if (&index == &positions.indices[0].first) offsets = std::move(scaled);
  }
  widened.reset();
  positions.memory.reset();
  int64_t slices = 1;
  for (const int64_t dim : positions.dims) slices *= self.size(dim);
  if (flat.numel() == 0 || self.numel() == 0) return;
  if (positions.dims.back() - positions.dims.front() >= std::ssize(positions.dims)) {
    offsets += scratch.like(self);
  }
  const int64_t written = flat.numel() * (self.numel() / slices);
  if (values.numel() != written || !values.is_contiguous()) {
    offsets += scratch.bytes(written * values.element_size());
  }
  offsets += scratch.bytes({flat.bytes(), flat.bytes(), flat.bytes()});
  radix_sort(call, scratch, flat.numel(), 8, 8, bits_for(slices - 1));
}

// Sorts the indices, and adds up each row's gradients in parts of ten and then the parts.
void sum_rows_by_index(const Call& call, Scratch& scratch, bool in_bags) {
  const Tensor& indices = call.tensor("indices");
  const int64_t count = indices.numel();
  const int64_t index_size = indices.element_size();
  const int64_t bytes = count * index_size;
  const int64_t rows = call.integer("num_weights");
  Temporary kept = scratch.bytes({bytes, bytes});
  {
    const Temporary range = scratch.bytes(bytes);
    radix_sort(call, scratch, count, index_size, index_size, bits_for(rows));
  }
  if (call.flag("scale_grad_by_freq")) {
    kept += scratch.bytes(bytes);
    scratch.repeat(2, [&] { unique_by_key(call, scratch, count, index_size); });
  }
  scratch.results();
  kept += scratch.bytes({bytes, 8});
  {
    const Temporary unique_rows = scratch.bytes(bytes);
    unique_by_key(call, scratch, count, index_size);
  }
  const int64_t used_rows = std::min(count, rows);
  kept += scratch.bytes({used_rows * index_size, used_rows * index_size});
  scan(scratch, used_rows, index_size);
  const int64_t parts = count / 10 + used_rows;
  kept += scratch.bytes({8, parts * index_size});
  const Geometry table = scratch.output();
  const ScalarType sums = at::toOpMathType(table.dtype);
  // With few rows to keep the GPU busy, the parts go straight into the table.
  const int64_t width = align_up(table.sizes[1], 32);
  const bool is_direct = !in_bags && !at::globalContext().deterministicAlgorithms() &&
                         used_rows * width < int64_t{4} * call.target().multiprocessors *
                                                 std::min<int64_t>(width, 1024) &&
                         parts > 4 * used_rows;
  if (!is_direct) return static_cast<void>(scratch.like({{parts, table.sizes[1]}, sums}));
  kept += scratch.bytes(parts * index_size);
  scratch.to(table, sums);
}

// `masked_select(self, mask)`. `allocate_result` gets the number of elements.
void select_masked(const Call& call, Scratch& scratch, const Tensor& self,
                   c10::function_ref<void(int64_t)> allocate_result) {
  const Tensor& mask = call.tensor("mask");
  c10::DimVector sizes = broadcast_sizes(self.sizes(), mask.sizes());
  if (sizes.empty()) sizes.push_back(1);
  const Geometry whole = expanded(mask, sizes);
  const int64_t count =
      count_true(call, mask) * (whole.numel() / std::max<int64_t>(mask.numel(), 1));
  Temporary positions;
  nonzero(call, scratch, whole, [&] { positions = scratch.bytes(8 * count * whole.dim()); });
  allocate_result(count);
}

}  // namespace

void index(const Call& call, Scratch& scratch) {
  Positions positions(call, scratch);
  positions.prepare_for_kernel(scratch);
  scratch.results();
}

void index_put(const Call& call, Scratch& scratch) {
  const Tensor& values = call.tensor("values");
  const bool accumulates = call.flag("accumulate");
  std::vector<Tensor> indices = call.tensors("indices");
  std::erase_if(indices, [](const Tensor& index) { return !index.defined(); });
  // `self[mask] = number` runs as masked_fill_.
  if (!accumulates && values.is_cpu() && values.numel() == 1 && indices.size() == 1 &&
      indices[0].is_cuda() && indices[0].element_size() == 1) {
    return;
  }
  const Temporary value = scratch.upload(values.is_cpu() ? values.element_size() : 0);
  if (accumulates || at::globalContext().deterministicAlgorithms()) {
    return put_in_sorted_order(call, scratch);
  }
  Positions(call, scratch).prepare_for_kernel(scratch);
}

void masked_select(const Call& call, Scratch& scratch) {
  select_masked(call, scratch, call.self(), [&](int64_t /*count*/) { scratch.results(); });
}

// Each true element finds its place in the source by a running sum of the mask.
void masked_scatter(const Call& call, Scratch& scratch) {
  const Tensor& result = scratch.output();
  if (result.numel() == 0) return;
  Temporary kept = scratch.bytes(8 * result.numel());
  kept += scratch.contiguous(expanded(call.tensor("mask"), result.sizes()));
  scan(scratch, result.numel(), 8);
  kept += scratch.contiguous("source");
}

// The selected gradients, with zeros after them if the source was longer.
void masked_scatter_backward(const Call& call, Scratch& scratch) {
  const Geometry result = scratch.output();
  Temporary selected;
  int64_t missing = result.numel();
  select_masked(call, scratch, call.self(), [&](int64_t count) {
    missing -= count;
    if (missing > 0) selected = scratch.bytes(count * result.item_size());
    if (missing <= 0) scratch.results();
  });
  selected += scratch.bytes(missing * result.item_size());
  scratch.results();
}

void mean_by_index(const Call& call, Scratch& scratch) {
  if (call.text("reduce") != "mean") return;
  const Geometry result = scratch.output();
  Temporary ones = scratch.like(call.tensor(call.has("src") ? "src" : "source"));
  const Temporary counts = scratch.like(result);
  if (!call.has("src")) ones.reset();
  scratch.bytes(result.numel());
}

void embedding_backward(const Call& call, Scratch& scratch) {
  const Temporary inputs = scratch.contiguous("indices grad_output");
  const bool few = call.tensor("indices").numel() <= 3072 && !call.flag("scale_grad_by_freq");
  few ? scratch.results() : sum_rows_by_index(call, scratch, /*in_bags=*/false);
}

void embedding_bag_backward(const Call& call, Scratch& scratch) {
  constexpr int64_t kMax = 2;
  const Temporary inputs = scratch.contiguous("indices grad");
  const bool sorts = call.integer("mode") != kMax && call.tensor("indices").numel() > 0;
  sorts ? sum_rows_by_index(call, scratch, /*in_bags=*/true) : scratch.results();
}

}  // namespace fake_tensor::meta::cuda
