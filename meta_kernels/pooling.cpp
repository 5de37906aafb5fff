#include "meta_kernels/backends.h"
#include "meta_kernels/spatial.h"

namespace fake_tensor::meta {
namespace {

// Where a kernel keeps the channels-last layout of a batched input.
enum class ChannelsLast : uint8_t { kDropped, kKeptOnCpu, kKept };

MemoryFormat output_format(const Call& call, const Tensor& input, ChannelsLast policy) {
  const bool kept =
      policy == ChannelsLast::kKept || (policy == ChannelsLast::kKeptOnCpu && !call.on_cuda());
  if (!kept || input.dim() != spatial_rank(call) + 2) return MemoryFormat::Contiguous;
  return input.suggest_memory_format();
}

// The spatial sizes of the output.
using Extents = Shape (*)(const Call&, int64_t rank);

struct Pool {
  Extents extents;
  Support dtypes;
  ChannelsLast layout;
  void (*check_input)(const Call&, const char* argument, int64_t rank) = check_image;
};

Shape sliding_extents(const Call& call, int64_t rank) {
  const Shape kernel = per_dimension(call, "kernel_size", rank, 1);
  const Shape stride =
      call.sizes("stride").empty() ? kernel : per_dimension(call, "stride", rank, 1);
  const Shape padding = per_dimension(call, "padding", rank, 0);
  const Shape dilation =
      call.has("dilation") ? per_dimension(call, "dilation", rank, 1) : Shape(rank, 1);
  TORCH_CHECK(!call.has("divisor_override") || call.integer("divisor_override") != 0, call.name(),
              ": divisor must be not zero");
  Shape extents;
  for (const SymInt& size : spatial_sizes(call.tensor("self"), rank)) {
    const size_t dim = extents.size();
    TORCH_CHECK(padding[dim] <= kernel[dim] / 2, call.name(),
                ": pad should be at most half of effective kernel size, but got padding ",
                ShapeRef(padding), " and kernel_size ", ShapeRef(kernel));
    SymInt slack = size + 2 * padding[dim] - dilation[dim] * (kernel[dim] - 1) - 1;
    if (call.flag("ceil_mode")) slack += stride[dim] - 1;
    TORCH_CHECK(slack >= 0, call.name(), ": Output size is too small for input of size ",
                call.tensor("self").sym_sizes(), " and kernel_size ", ShapeRef(kernel));
    // No window starts in the padding at the end.
    if (call.flag("ceil_mode")) slack = slack.min(size + padding[dim] - 1);
    extents.push_back(slack / stride[dim] + 1);
  }
  return extents;
}

// avg_pool3d alone refuses a kernel that fits only with the padding.
Shape unpadded_sliding_extents(const Call& call, int64_t rank) {
  const Shape kernel = per_dimension(call, "kernel_size", rank, 1);
  const ShapeRef sizes = spatial_sizes(call.tensor("self"), rank);
  for (int64_t dim = 0; dim < rank; ++dim) {
    TORCH_CHECK(sizes[dim] >= kernel[dim], call.name(), ": input image ", sizes,
                " smaller than kernel size ", ShapeRef(kernel));
  }
  return sliding_extents(call, rank);
}

// Adaptive kernels let the first dimension be empty, even where it holds the channels.
void check_adaptive_image(const Call& call, const char* argument, int64_t rank) {
  const Tensor& image = check_rank(call, argument, rank + 1, rank + 2);
  const int64_t checked = call.name().ends_with("avg_pool2d") ? rank : image.dim() - 1;
  TORCH_CHECK(product(spatial_sizes(image, checked)) > 0, call.name(), ": expected ", argument,
              " to have non-zero size for non-batch dimensions, but got size ", image.sym_sizes());
}

Shape adaptive_extents(const Call& call, int64_t rank) {
  if (call.has("output_size")) return per_dimension(call, "output_size", rank, 0);
  check_adaptive_image(call, "grad_output", rank);
  return shape_of(spatial_sizes(call.tensor("grad_output"), rank));
}

Shape fractional_extents(const Call& call, int64_t rank) {
  const Tensor& self = call.tensor("self");
  const Shape kernel = per_dimension(call, "kernel_size", rank, 1);
  Shape extents = per_dimension(call, "output_size", rank, 0);
  for (int64_t dim = 0; dim < rank; ++dim) {
    // In 3D the windows must leave an element over.
    const SymInt needed = extents[dim] + kernel[dim] - (rank == 2 ? 1 : 0);
    TORCH_CHECK(needed <= spatial_sizes(self, rank)[dim], call.name(), ": kernel_size ",
                ShapeRef(kernel), " and output_size ", ShapeRef(extents),
                " too large relative to input of size ", self.sym_sizes());
  }
  if (call.has("random_samples")) {
    check_same_dtype(call, "self", {"random_samples"});
    const Tensor& samples = check_rank(call, "random_samples", 3);
    const SymInt batch = self.dim() == rank + 2 ? self.sym_size(0) : 1;
    check_sizes(call, "random_samples",
                {samples.sym_size(0).max(batch), self.sym_size(-rank - 1), rank});
  }
  return extents;
}

// Of inputs with no batch, only CUDA's max_pool3d keeps the channels innermost.
Spec in_layout_of_unbatched(const Call& call, Spec spec) {
  constexpr std::array<int64_t, 4> kChannelsLast = {1, 2, 3, 0};
  const Tensor& self = call.tensor("self");
  const bool is_kept =
      call.on_cuda() && call.name().starts_with("max_pool3d") && self.dim() == 4 &&
      !self.is_contiguous() &&
      self.sym_strides() == ShapeRef(permuted(self.sym_sizes(), spec.dtype, kChannelsLast).strides);
  return is_kept ? permuted(spec.sizes, spec.dtype, kChannelsLast) : std::move(spec);
}

Spec pooled(const Call& call, const Pool& pool) {
  const Tensor& self = call.tensor("self");
  const int64_t rank = spatial_rank(call);
  pool.check_input(call, "self", rank);
  check_dtype(call, self.scalar_type(), pool.dtypes);
  TORCH_CHECK(call.on_cuda() || rank == 2 || pool.layout == ChannelsLast::kDropped ||
                  self.suggest_memory_format() != MemoryFormat::ChannelsLast,
              call.name(), ": Unsupported memory format. Supports only ChannelsLast3d, Contiguous");
  const Shape sizes = with_spatial_sizes(self, pool.extents(call, rank));
  return in_layout_of_unbatched(
      call, dense(sizes, self.scalar_type(), output_format(call, self, pool.layout)));
}

Rule average(Pool pool) {
  return [pool](const Call& call) -> Results { return pooled(call, pool); };
}

Rule maximum(Pool pool) {
  return [pool](const Call& call) -> Results {
    const Spec values = pooled(call, pool);
    return {values, strided(values.sizes, values.strides, c10::kLong)};
  };
}

void check_indices(const Call& call, ShapeRef sizes) {
  check_sizes(call, "indices", sizes);
  const ScalarType dtype = call.tensor("indices").scalar_type();
  TORCH_CHECK(dtype == c10::kLong, call.name(),
              ": elements in indices should be type int64 but got: ", dtype);
}

Rule backward(Pool pool) {
  return [pool](const Call& call) -> Results {
    const Spec output = pooled(call, pool);
    check_gradient(call, output.sizes);
    if (call.has("indices")) {
      check_indices(call, output.sizes);
      check_dtype(call, output.dtype, kFloats);
    }
    return like(call.tensor("self"), {}, output_format(call, call.tensor("self"), pool.layout));
  };
}

Results max_unpool(const Call& call) {
  const Tensor& self = call.self();
  const int64_t rank = spatial_rank(call);
  alert_nondeterministic(call);
  check_image(call, "self", rank);
  check_dtype_unless_empty(call, self, {kFloats, kReals});
  check_indices(call, self.sym_sizes());
  if (call.has("stride")) per_dimension(call, "stride", rank, 1);
  const ChannelsLast layout = rank == 2 ? ChannelsLast::kKeptOnCpu : ChannelsLast::kDropped;
  return dense(with_spatial_sizes(self, per_dimension(call, "output_size", rank, 0)),
               self.scalar_type(), output_format(call, self, layout));
}

using enum ChannelsLast;

constexpr Pool kMaxPool = {sliding_extents, {kReals, kFloats}, kKept};
constexpr Pool kAverage2d = {sliding_extents, {kFloats | c10::kLong, kFloats}, kKept};
constexpr Pool kAverage3d = {
    unpadded_sliding_extents, {kFullFloats | c10::kLong, kFloats}, kDropped};
constexpr Pool kAdaptive2d = {adaptive_extents, kFloats, kKept, check_adaptive_image};
constexpr Pool kAdaptive3d = {adaptive_extents, kFloats, kDropped, check_adaptive_image};
constexpr Pool kFractional = {fractional_extents, kFloats, kDropped};

// These kernels take only contiguous tensors, and copy into results of another layout.
void pools_contiguous(const Call& call, Scratch& scratch) {
  const bool is_backward = call.has("grad_output");
  Temporary kept = scratch.contiguous(is_backward ? "grad_output indices" : "");
  kept += scratch.contiguous(scratch.output(0));
  if (is_backward) return;
  kept += scratch.contiguous(scratch.output(1));
  if (call.self().dim() == 4) kept += scratch.contiguous(call.self());
}

// Their inputs are made contiguous in the layout that `self` suggests.
void in_pooled_format(const Call& call, Scratch& scratch) {
  scratch.contiguous("self grad_output", output_format(call, call.tensor("self"), kKept));
}

void adaptive_average_scratch(const Call& call, Scratch& scratch) {
  const bool copies = call.tensor("self").dim() == 4 &&
                      output_format(call, call.tensor("self"), kKept) == MemoryFormat::Contiguous;
  const Temporary input = copies ? scratch.contiguous(call.self()) : Temporary();
  scratch.results();
}

const LayerRulesOf<Work::kPooling> kPoolingRules = {
    {"max_pool2d_with_indices max_pool3d_with_indices", maximum(kMaxPool), in_pooled_format},
    {"max_pool2d_with_indices_backward", backward(kMaxPool), in_pooled_format},
    {"max_pool3d_with_indices_backward", nondeterministic_on_cuda(backward(kMaxPool)),
     [](const Call& call, Scratch& scratch) {
       scratch.contiguous("grad_output", output_format(call, call.tensor("self"), kKept));
     }},
    {"avg_pool2d", average(kAverage2d), in_pooled_format},
    {"avg_pool2d_backward", backward(kAverage2d), in_pooled_format},
    {"avg_pool3d", average(kAverage3d), copies("self")},
    {"avg_pool3d_backward", nondeterministic_on_cuda(backward(kAverage3d)), copies("grad_output")},
    {"_adaptive_avg_pool2d adaptive_avg_pool2d.out", average(kAdaptive2d),
     adaptive_average_scratch},
    {"adaptive_max_pool2d", maximum(kAdaptive2d), pools_contiguous},
    {"_adaptive_avg_pool2d_backward", nondeterministic_on_cuda(backward(kAdaptive2d)),
     adaptive_average_scratch},
    {"adaptive_max_pool2d_backward", nondeterministic_on_cuda(backward(kAdaptive2d)),
     pools_contiguous},
    {"_adaptive_avg_pool3d adaptive_avg_pool3d.out", average(kAdaptive3d), copies_first("self")},
    {"adaptive_max_pool3d", maximum(kAdaptive3d),
     [](const Call& call, Scratch& scratch) {
       scratch.contiguous(call.self().dim() == 5 ? "self" : "");
     }},
    {"_adaptive_avg_pool3d_backward adaptive_avg_pool3d_backward",
     nondeterministic_on_cuda(backward(kAdaptive3d)), copies("grad_output")},
    {"adaptive_max_pool3d_backward", backward(kAdaptive3d), copies("grad_output indices")},
    {"fractional_max_pool2d fractional_max_pool3d", maximum(kFractional)},
    {"fractional_max_pool2d_backward fractional_max_pool3d_backward",
     nondeterministic_on_cuda(backward(kFractional)), copies("grad_output")},
    {"max_unpool2d max_unpool3d", max_unpool, copies_first("self indices")},
};

}  // namespace
}  // namespace fake_tensor::meta
