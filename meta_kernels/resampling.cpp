// Operators that read an image at other places: upsampling, padding, grid sampling and shuffles.

#include "meta_kernels/backends.h"
#include "meta_kernels/pointwise.h"
#include "meta_kernels/spatial.h"

namespace fake_tensor::meta {
namespace {

// Checks the dtype of the first argument, and leaves the rest to libtorch's meta kernel. Its CPU
// and CUDA kernels must take their outputs from that one.
Rule libtorch_rule_for(Support support) {
  return [support](const Call& call) {
    check_dtype(call, call.self().scalar_type(), support);
    return Results::from_libtorch();
  };
}

// CUDA runs its contiguous kernels on images with few channels, but then copies the result into an
// output that is laid out as on the CPU.
Rule upsample(Support dtypes) {
  return [dtypes](const Call& call) -> Results {
    const Tensor& self = call.self();
    check_dtype(call, self.scalar_type(), dtypes);
    // libtorch has further layouts for the 8-bit images that it resizes on the CPU.
    if (self.scalar_type() == c10::kByte && !call.on_cuda()) return Results::from_libtorch();
    const int64_t rank = spatial_rank(call);
    check_rank(call, "self", rank + 2);
    check_image(call, "self", rank);
    TORCH_CHECK(std::ssize(call.sizes("output_size")) == rank, call.name(), ": expected ", rank,
                " values in output_size");
    return dense(with_spatial_sizes(self, per_dimension(call, "output_size", rank, 1)),
                 self.scalar_type(), self.suggest_memory_format());
  };
}

Shape padded_sizes(const Call& call) {
  const Tensor& self = call.tensor("self");
  const int64_t rank = spatial_rank(call);
  const Shape padding = call.sizes("padding");
  TORCH_CHECK(std::ssize(padding) == 2 * rank, call.name(), ": padding size is expected to be ",
              2 * rank, ", but got: ", padding.size());
  check_image(call, "self", rank);
  check_dtype(call, self.scalar_type(), kNumbers);
  const bool reflects = call.name().starts_with("reflection");
  Shape sizes = shape_of(self);
  for (int64_t back = 0; back < rank; ++back) {
    SymInt& size = sizes[sizes.size() - 1 - back];
    const SymInt& before = padding[2 * back];
    const SymInt& after = padding[2 * back + 1];
    TORCH_CHECK(!reflects || (before < size && after < size), call.name(),
                ": Padding size should be less than the corresponding input dimension, but got ",
                ShapeRef(padding), " for input of size ", self.sym_sizes());
    size += before + after;
    TORCH_CHECK(size > 0, call.name(), ": input of size ", self.sym_sizes(),
                " is too small for padding ", ShapeRef(padding));
  }
  return sizes;
}

// The CPU's 3D kernels take an unbatched volume for a batch of images when they choose its layout.
MemoryFormat padded_format(const Call& call) {
  return call.on_cuda() ? MemoryFormat::Contiguous : call.tensor("self").suggest_memory_format();
}

Results pad(const Call& call) {
  const Shape sizes = padded_sizes(call);
  return dense(sizes, call.self().scalar_type(), padded_format(call));
}

Results pad_backward(const Call& call) {
  const Tensor& self = call.tensor("self");
  check_gradient(call, padded_sizes(call));
  check_dtype(call, self.scalar_type(), kInexact);
  return like(self, {}, padded_format(call));
}

Results constant_pad(const Call& call) {
  const Tensor& self = call.self();
  const Shape padding = call.sizes("pad");
  // Without anything to add, the result is a copy of a slice.
  const auto only_removes = [](const SymInt& amount) {
    return !amount.is_symbolic() && amount <= 0;
  };
  if (std::ranges::all_of(padding, only_removes)) return Results::from_libtorch();
  TORCH_CHECK(padding.size() % 2 == 0 && std::ssize(padding) <= 2 * self.dim(), call.name(),
              ": Length of pad must be even and no more than twice the number of dimensions, but "
              "got ",
              ShapeRef(padding), " for input of size ", self.sym_sizes());
  Shape sizes = shape_of(self);
  for (size_t back = 0; back < padding.size() / 2; ++back) {
    SymInt& size = sizes[sizes.size() - 1 - back];
    const SymInt& before = padding[2 * back];
    const SymInt& after = padding[2 * back + 1];
    TORCH_CHECK(size + before.min(0) + after.min(0) >= 0, call.name(), ": negative padding ",
                ShapeRef(padding), " removes more than the input of size ", self.sym_sizes(),
                " has");
    size += before + after;
  }
  check_fill_value(call, call.scalar("value"), sizes, self.scalar_type());
  return dense(sizes, self.scalar_type(), self.suggest_memory_format());
}

const char* sampled_argument(const Call& call) { return call.has("input") ? "input" : "self"; }

Spec sampled(const Call& call) {
  const char* name = sampled_argument(call);
  const int64_t rank = call.name().starts_with("cudnn") ? 2 : spatial_rank(call);
  const Tensor& input = check_rank(call, name, rank + 2);
  const Tensor& grid = check_rank(call, "grid", rank + 2);
  TORCH_CHECK(grid.sym_size(0) == input.sym_size(0) && grid.sym_size(-1) == rank, call.name(),
              ": expected grid and input to have same batch size, and grid to have size ", rank,
              " in last dimension, but got ", grid.sym_sizes(), " and ", input.sym_sizes());
  TORCH_CHECK(product(spatial_sizes(input, rank)) > 0, call.name(),
              ": expected input to have non-empty spatial dimensions, but got ", input.sym_sizes());
  check_same_dtype(call, name, {"grid", "grad_output"});
  check_dtype(call, input.scalar_type(), call.name().starts_with('_') ? c10::kFloat : kFloats);
  return dense(with_spatial_sizes(input, grid.sym_sizes().slice(1, rank)), input.scalar_type());
}

Results grid_sampler_backward(const Call& call) {
  check_sizes(call, "grad_output", sampled(call).sizes);
  const bool input_wanted = !call.has("output_mask") || call.flags("output_mask").at(0);
  return {when(input_wanted, contiguous_like(call.tensor(sampled_argument(call)))),
          contiguous_like(call.tensor("grid"))};
}

Results cudnn_affine_grid(const Call& call) {
  check_sizes(call, "theta", {call.size("N"), 2, 3});
  return dense({call.size("N"), call.size("H"), call.size("W"), 2}, call.self().scalar_type());
}

Results cudnn_affine_grid_backward(const Call& call) {
  check_sizes(call, "grad", {call.size("N"), call.size("H"), call.size("W"), 2});
  return dense({call.size("N"), 2, 3}, call.self().scalar_type());
}

int64_t checked_factor(const Call& call) {
  constexpr int64_t kLargestSquareRoot = 3037000499;
  const int64_t factor = call.integer(1);
  TORCH_CHECK(call.self().dim() >= 3, call.name(),
              " expects input to have at least 3 dimensions, but got input with ",
              call.self().dim(), " dimension(s)");
  TORCH_CHECK(factor > 0, call.name(), " expects a positive factor, but got ", factor);
  TORCH_CHECK_VALUE(factor <= kLargestSquareRoot, call.name(), ": the square of the factor ",
                    factor, " overflows");
  return factor;
}

Spec shuffled(const Call& call, ShapeRef image) {
  const Tensor& self = call.self();
  return dense(with_spatial_sizes(self, image), self.scalar_type(),
               call.on_cuda() ? MemoryFormat::Contiguous : self.suggest_memory_format());
}

Results pixel_shuffle(const Call& call) {
  const int64_t factor = checked_factor(call);
  const ShapeRef image = spatial_sizes(call.self(), 3);
  TORCH_CHECK(image[0] % (factor * factor) == 0, call.name(),
              " expects its input's 'channel' dimension to be divisible by the square of "
              "upscale_factor, but got ",
              image[0], " and ", factor);
  return shuffled(call, {image[0] / (factor * factor), image[1] * factor, image[2] * factor});
}

Results pixel_unshuffle(const Call& call) {
  const int64_t factor = checked_factor(call);
  const ShapeRef image = spatial_sizes(call.self(), 3);
  TORCH_CHECK(image[1] % factor == 0 && image[2] % factor == 0, call.name(),
              " expects height and width to be divisible by downscale_factor, but got ",
              image.slice(1), " and ", factor);
  if (!call.on_cuda() && call.self().sym_numel() == 0) return like(call.self());
  TORCH_CHECK(call.on_cuda() || call.self().suggest_memory_format() != MemoryFormat::ChannelsLast3d,
              call.name(), ": Unsupported memory format. Supports only ChannelsLast, Contiguous");
  return shuffled(call, {image[0] * (factor * factor), image[1] / factor, image[2] / factor});
}

Results channel_shuffle(const Call& call) {
  const Tensor& self = call.self();
  const SymInt groups = call.size("groups");
  TORCH_CHECK(self.dim() > 2, call.name(),
              " expects input with > 2 dims, but got input with sizes ", self.sym_sizes());
  TORCH_CHECK(groups > 0 && self.sym_size(1) % groups == 0, call.name(),
              ": Number of channels must be divisible by a positive number of groups, but got ",
              self.sym_size(1), " channels and ", groups, " groups");
  if (self.sym_numel() == 0) return {self.tensor_data()};
  return like(self, {}, call.on_cuda() ? MemoryFormat::Contiguous : self.suggest_memory_format());
}

constexpr Dtypes kPixels = kFloats | c10::kByte;

void contiguous_kernel(const Call& call, Scratch& scratch) {
  const Temporary output = scratch.contiguous(scratch.output());
  scratch.contiguous(call.self());
}

// Only the 2D kernels take the channels last, and only if there are enough of them.
void nearest_scratch(const Call& call, Scratch& scratch) {
  const Tensor& input = call.self();
  const Tensor& result = scratch.output();
  if (input.sizes() == result.sizes()) return;
  const bool keeps_layout = input.dim() == 4 && input.size(1) >= 4 &&
                            input.suggest_memory_format() == MemoryFormat::ChannelsLast &&
                            result.is_contiguous(MemoryFormat::ChannelsLast);
  if (keeps_layout) return static_cast<void>(scratch.contiguous(input, MemoryFormat::ChannelsLast));
  contiguous_kernel(call, scratch);
}

void pad_scratch(const Call& call, Scratch& scratch) {
  if (call.name().starts_with("reflection")) scratch.contiguous(call.self());
}

const Rules kResamplingRules = {
    {"upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d "
     "_upsample_nearest_exact2d _upsample_nearest_exact3d",
     upsample(kPixels), nearest_scratch},
    {"upsample_linear1d upsample_trilinear3d", upsample(kFloats)},
    {"upsample_bilinear2d upsample_bicubic2d", upsample({kPixels, kFloats})},
    {"_upsample_bilinear2d_aa _upsample_bicubic2d_aa", upsample({kPixels - kHalves, kFloats}),
     contiguous_kernel},
    {"_upsample_lanczos2d_aa _upsample_inter_area2d", libtorch_rule_for({kPixels - kHalves, {}})},
    {"upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward "
     "_upsample_nearest_exact1d_backward _upsample_nearest_exact2d_backward "
     "_upsample_nearest_exact3d_backward",
     libtorch_rule_for({kFloats, kPixels}), nearest_scratch},
    {"upsample_bilinear2d_backward", libtorch_rule_for(kFloats), nearest_scratch},
    {"upsample_linear1d_backward upsample_bicubic2d_backward upsample_trilinear3d_backward",
     nondeterministic_on_cuda(libtorch_rule_for(kFloats)), copies("grad_output")},
    {"_upsample_bilinear2d_aa_backward _upsample_bicubic2d_aa_backward",
     nondeterministic_on_cuda(libtorch_rule_for({kFullFloats, kFloats})), copies("grad_output")},
    {"_upsample_lanczos2d_aa_backward", libtorch_rule_for({kFullFloats, {}})},
    {"replication_pad1d replication_pad3d", pad},
    {"reflection_pad1d reflection_pad2d reflection_pad3d replication_pad2d", pad, pad_scratch},
    {"reflection_pad2d_backward", pad_backward, copies("grad_output")},
    {"replication_pad1d_backward", nondeterministic_on_cuda(pad_backward)},
    {"reflection_pad1d_backward reflection_pad3d_backward replication_pad2d_backward "
     "replication_pad3d_backward",
     nondeterministic_on_cuda(pad_backward), pad_scratch},
    {"constant_pad_nd", constant_pad},
    {"grid_sampler_2d grid_sampler_3d cudnn_grid_sampler _grid_sampler_2d_cpu_fallback", sampled},
    {"grid_sampler_2d_backward grid_sampler_3d_backward cudnn_grid_sampler_backward "
     "_grid_sampler_2d_cpu_fallback_backward",
     nondeterministic_on_cuda(grid_sampler_backward)},
    {"cudnn_affine_grid_generator", cudnn_affine_grid},
    {"cudnn_affine_grid_generator_backward", cudnn_affine_grid_backward},
    {"pixel_shuffle", pixel_shuffle},
    {"pixel_unshuffle", pixel_unshuffle},
    {"channel_shuffle native_channel_shuffle.default", channel_shuffle},
};

}  // namespace
}  // namespace fake_tensor::meta
