#include "meta_kernels/convolution.h"

#include "dispatch/compat/version.h"
#include "meta_kernels/backends.h"
#include "meta_kernels/cuda/convolution.h"
#include "meta_kernels/elementwise.h"
#include "meta_kernels/spatial.h"

namespace fake_tensor::meta {
namespace {

constexpr Support kConvolutionDtypes = {kFloats | c10::kLong, kFloats};

enum class Batch : bool { kRequired, kOptional };

Shape optional_per_dimension(const Call& call, const char* argument, int64_t rank, int64_t least) {
  return call.has(argument) ? per_dimension(call, argument, rank, least) : Shape(rank, least);
}

SymInt groups_of(const Call& call, const Tensor& input) {
  if (call.has("groups")) return call.size("groups");
  const bool depthwise = call.name().find("depthwise") != std::string::npos;
  return depthwise ? input.sym_size(-spatial_rank(call) - 1) : 1;
}

void check_channels(const Call& call, const Convolution& conv) {
  const ShapeRef weight = conv.weight.sym_sizes();
  TORCH_CHECK(conv.groups > 0, call.name(), ": non-positive groups is not supported");
  TORCH_CHECK(weight[0] >= conv.groups && weight[0] % conv.groups == 0, call.name(),
              ": Given groups=", conv.groups, ", expected weight to be at least ", conv.groups,
              " and divisible by ", conv.groups, " at dimension 0, but got weight of size ",
              weight);
  const SymInt expected = conv.transposed ? weight[0] : weight[1] * conv.groups;
  TORCH_CHECK(conv.in_channels() == expected, call.name(), ": Given ",
              conv.transposed ? "transposed=1" : c10::str("groups=", conv.groups),
              ", weight of size ", weight, ", expected input", conv.input.sym_sizes(), " to have ",
              expected, " channels, but got ", conv.in_channels(), " channels instead");
  if (call.has("bias")) check_sizes(call, "bias", {conv.out_channels()});
}

Convolution convolution_in(const Call& call, Batch batch) {
  const Tensor& input = call.tensor(call.has("input") ? "input" : "self");
  const Tensor& weight = check_rank(call, "weight", 3, 5);
  TORCH_CHECK(
      input.dim() == weight.dim() || (batch == Batch::kOptional && input.dim() == weight.dim() - 1),
      call.name(), ": Expected ", weight.dim(), "-dimensional input for ", weight.dim(),
      "-dimensional weight ", weight.sym_sizes(), ", but got input of size ", input.sym_sizes());
  const int64_t rank = weight.dim() - 2;
  Convolution conv{
      .input = input,
      .weight = weight,
      .transposed = call.has("transposed") ? call.flag("transposed") : call.has("output_padding"),
      .groups = groups_of(call, input),
      .stride = per_dimension(call, "stride", rank, 1),
      .padding = per_dimension(call, "padding", rank, 0),
      .dilation = optional_per_dimension(call, "dilation", rank, 1),
      .output_padding = optional_per_dimension(call, "output_padding", rank, 0)};
  check_channels(call, conv);
  return conv;
}

// No backend runs on an empty batch, so less is checked.
bool has_no_work(const Convolution& conv) {
  return conv.input.sym_size(0) == 0 || conv.in_channels() == 0;
}

void check_operands(const Call& call, const Convolution& conv) {
  TORCH_CHECK(conv.input.sym_numel() != 0 || has_no_work(conv), call.name(),
              ": Only zero batch or zero channel inputs are supported, but got input shape: ",
              conv.input.sym_sizes());
  for (const char* name : {"weight", "bias", "grad_output"}) {
    const Tensor& other = call.tensor(name);
    TORCH_CHECK(!other.defined() || other.scalar_type() == conv.input.scalar_type(), call.name(),
                ": Input type (", conv.input.toString(), ") and ", name, " type (",
                other.toString(), ") should be the same");
  }
  check_dtype(call, conv.input.scalar_type(), kConvolutionDtypes);
}

SymInt output_extent(const Call& call, const Convolution& conv, int64_t dim) {
  const SymInt& size = spatial_sizes(conv.input, conv.rank())[dim];
  const SymInt& taps = spatial_sizes(conv.weight, conv.rank())[dim];
  const SymInt kernel = conv.dilation[dim] * (taps - 1) + 1;
  TORCH_CHECK(taps > 0 || has_no_work(conv), call.name(),
              ": kernel size should be greater than zero, but got weight of size ",
              conv.weight.sym_sizes());
  if (!conv.transposed) {
    const SymInt padded = size + 2 * conv.padding[dim];
    TORCH_CHECK(padded >= kernel, call.name(),
                ": Kernel size can't be greater than actual input size, but spatial dimension ",
                dim, " has padded size ", padded, " and kernel size ", kernel);
    return (padded - kernel) / conv.stride[dim] + 1;
  }
  const SymInt& extra = conv.output_padding[dim];
  TORCH_CHECK(extra < conv.stride[dim] || extra < conv.dilation[dim] || has_no_work(conv),
              call.name(), ": output padding must be smaller than either stride or dilation, got ",
              ShapeRef(conv.output_padding));
  SymInt extent = (size - 1) * conv.stride[dim] - 2 * conv.padding[dim] + kernel + extra;
  TORCH_CHECK(extent > 0 || (extent == 0 && has_no_work(conv)), call.name(),
              ": Output size is too small: ", extent, " for input of size ",
              conv.input.sym_sizes());
  return extent;
}

Shape output_sizes(const Call& call, const Convolution& conv) {
  Shape sizes;
  if (conv.batched()) sizes.push_back(conv.input.sym_size(0));
  sizes.push_back(conv.in_channels() == 0 ? 0 : conv.out_channels());
  for (int64_t dim = 0; dim < conv.rank(); ++dim) sizes.push_back(output_extent(call, conv, dim));
  return sizes;
}

// A 1D convolution runs as a 2D one of height 1.
bool row_is_channels_last(const Tensor& row) {
  return suggested_format(unsqueezed(spec_of(row), 2)) == MemoryFormat::ChannelsLast;
}

bool suggests_channels_last(const Convolution& conv) {
  if (!conv.batched()) return false;
  if (conv.rank() > 1) {
    return conv.input.suggest_memory_format() != MemoryFormat::Contiguous ||
           conv.weight.suggest_memory_format() != MemoryFormat::Contiguous;
  }
  // The input is made contiguous first, which leaves the strides of sizes of one as they are.
  return row_is_channels_last(conv.weight) ||
         (conv.input.is_contiguous() && row_is_channels_last(conv.input));
}

ConvolutionLayouts cudnn_layouts(const Call& /*call*/, const Convolution& conv) {
  return ConvolutionLayouts(conv.input.scalar_type() != c10::kDouble &&
                            suggests_channels_last(conv));
}

bool cudnn_accepts(const Call& call, const Convolution& conv) {
  for (int64_t dim = 0; dim < conv.rank(); ++dim) {
    if (conv.output_padding[dim] >= conv.stride[dim]) return false;
  }
  if (!compat::kCudnnTakesHalfVolumes && conv.rank() == 3 && conv.input.element_size() == 2 &&
      conv.weight.sym_numel() > conv.weight.sym_size(0) * conv.weight.sym_size(1) &&
      !suggests_channels_last(conv)) {
    return false;
  }
  return cudnn_enabled(call) &&
         (conv.input.scalar_type() != c10::kBFloat16 || call.capability() >= 80);
}

ConvolutionLayouts chosen_backend_layouts(const Call& call, const Convolution& conv) {
  if (call.on_cuda()) {
    return cudnn_accepts(call, conv) ? cudnn_layouts(call, conv) : ConvolutionLayouts(false);
  }
  if (!suggests_channels_last(conv)) return ConvolutionLayouts(false);
  return cpu_convolution_layouts(conv, output_sizes(call, conv));
}

ConvolutionLayouts native_kernel_layouts(const Call& call, const Convolution& conv) {
  return ConvolutionLayouts(!call.on_cuda() && conv.rank() == 2 && suggests_channels_last(conv));
}

using LayoutChoice = ConvolutionLayouts (*)(const Call&, const Convolution&);

Spec in_format(ShapeRef sizes, const Convolution& conv, bool channels_last) {
  const ScalarType dtype = conv.input.scalar_type();
  if (!channels_last) return dense(sizes, dtype);
  if (conv.rank() == 1) return permuted(sizes, dtype, {0, 2, 1});
  return dense(sizes, dtype,
               conv.rank() == 2 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d);
}

Spec output(const Call& call, const Convolution& conv, LayoutChoice choice) {
  check_operands(call, conv);
  const Shape sizes = output_sizes(call, conv);
  return in_format(sizes, conv, choice(call, conv).output);
}

Results convolution_gradients(const Call& call, const Convolution& conv, LayoutChoice choice) {
  check_operands(call, conv);
  check_sizes(call, "grad_output", output_sizes(call, conv));
  const ConvolutionLayouts layouts = choice(call, conv);
  std::vector<bool> wanted = call.flags("output_mask");
  wanted.resize(3, true);
  return {when(wanted[0], in_format(conv.input.sym_sizes(), conv, layouts.input_gradient)),
          when(wanted[1], in_format(conv.weight.sym_sizes(), conv, layouts.weight_gradient)),
          when(wanted[2], dense({conv.out_channels()}, conv.input.scalar_type()))};
}

Results convolution(const Call& call) {
  const Convolution conv = convolution_in(call, Batch::kRequired);
  if (!has_no_work(conv)) return output(call, conv, chosen_backend_layouts);
  // libtorch scales the empty input by a weight, and views the product with the output's sizes.
  const Shape sizes = output_sizes(call, conv);
  if (conv.in_channels() == 0) return dense(sizes, result_type({conv.input, conv.weight}));
  const Spec factor = dense({}, conv.weight.scalar_type());
  const Spec scaled = elementwise(call, {conv.input, factor}, result_type({conv.input, factor}));
  return scaled.sizes == sizes ? scaled : dense(sizes, scaled.dtype);
}

Results convolution_backward(const Call& call) {
  const Convolution conv = convolution_in(call, Batch::kRequired);
  if (!has_no_work(conv)) return convolution_gradients(call, conv, chosen_backend_layouts);
  std::vector<bool> wanted = call.flags("output_mask");
  wanted.resize(3);
  return {when(wanted[0], like(conv.input)), when(wanted[1], like(conv.weight)),
          when(wanted[2], dense(call.sizes("bias_sizes"), conv.weight.scalar_type()))};
}

Results cudnn_convolution(const Call& call) {
  Spec result = output(call, convolution_in(call, Batch::kRequired), cudnn_layouts);
  if (call.has("z")) check_sizes(call, "z", result.sizes);
  return result;
}

Convolution native_convolution_in(const Call& call, Batch batch) {
  const int64_t rank = spatial_rank(call);
  check_rank(call, "weight", rank + 2);
  Convolution conv = convolution_in(call, batch);
  const Shape kernel = per_dimension(call, "kernel_size", rank, 1);
  TORCH_CHECK(spatial_sizes(conv.weight, rank) == ShapeRef(kernel), call.name(), ": kernel_size ",
              ShapeRef(kernel), " does not match weight of size ", conv.weight.sym_sizes());
  return conv;
}

Rule native_convolution(Batch batch) {
  return [batch](const Call& call) -> Results {
    return output(call, native_convolution_in(call, batch), native_kernel_layouts);
  };
}

Results slow_conv2d_backward(const Call& call) {
  return convolution_gradients(call, native_convolution_in(call, Batch::kRequired),
                               native_kernel_layouts);
}

// The number of places that a window takes in an image of these sizes.
SymInt count_windows(const Call& call, ShapeRef sizes) {
  const Shape kernel = per_dimension(call, "kernel_size", 2, 1);
  const Shape dilation = per_dimension(call, "dilation", 2, 1);
  const Shape padding = per_dimension(call, "padding", 2, 0);
  const Shape stride = per_dimension(call, "stride", 2, 1);
  SymInt count = 1;
  for (const int dim : {0, 1}) {
    const SymInt slack = sizes[dim] + 2 * padding[dim] - dilation[dim] * (kernel[dim] - 1) - 1;
    TORCH_CHECK(slack >= 0, call.name(), ": no sliding block of kernel_size ", ShapeRef(kernel),
                " and dilation ", ShapeRef(dilation), " fits in spatial size ", sizes,
                " with padding ", ShapeRef(padding));
    count *= slack / stride[dim] + 1;
  }
  return count;
}

constexpr Dtypes kColumnDtypes = kInexact | c10::kBool;

Results im2col(const Call& call) {
  const Tensor& self = call.self();
  check_image(call, "self", 2);
  check_dtype(call, self.scalar_type(), kColumnDtypes);
  Shape sizes = shape_of(self.sym_sizes().slice(0, self.dim() - 2));
  sizes.back() *= product(per_dimension(call, "kernel_size", 2, 1));
  sizes.push_back(count_windows(call, spatial_sizes(self, 2)));
  return dense(sizes, self.scalar_type());
}

Results col2im(const Call& call) {
  const Tensor& self = call.self();
  check_image(call, "self", 1);
  check_dtype(call, self.scalar_type(), kColumnDtypes);
  const Shape image = per_dimension(call, "output_size", 2, 1);
  const SymInt taps = product(per_dimension(call, "kernel_size", 2, 1));
  TORCH_CHECK(self.sym_size(-2) % taps == 0, call.name(),
              ": Expected size of input's dimension 1 to be divisible by the product of "
              "kernel_size, but got ",
              self.sym_size(-2), " and ", taps);
  const SymInt windows = count_windows(call, image);
  TORCH_CHECK(self.sym_size(-1) == windows, call.name(),
              ": expected size of input's dimension 2 to match the calculated number of sliding "
              "blocks ",
              windows, ", but got ", self.sym_size(-1));
  const ShapeRef batch = self.sym_sizes().slice(0, self.dim() - 2);
  return dense(joined(batch, {self.sym_size(-2) / taps, image[0], image[1]}), self.scalar_type());
}

template <auto kScratch>
void with_backend(const Call& call, Scratch& scratch) {
  Convolution conv = convolution_in(call, Batch::kRequired);
  if (has_no_work(conv)) return;
  conv.channels_last = chosen_backend_layouts(call, conv).output;
  kScratch(call, scratch, conv, cudnn_accepts(call, conv));
}

// The kernel works on a copy of a batch.
void im2col_scratch(const Call& call, Scratch& scratch) {
  Temporary copies = scratch.contiguous(call.self());
  copies += scratch.like(call.self());
  scratch.results();
}

// The result starts out as large as the input.
void col2im_scratch(const Call& call, Scratch& scratch) {
  const Temporary copy = scratch.contiguous(call.self());
  scratch.oversized_result(0, Geometry(call.self()).bytes());
}

const RulesOf<Work::kConvolution> kConvolutionRules = {
    {"convolution _convolution", convolution, with_backend<cuda::convolution>},
    {"convolution_backward", convolution_backward, with_backend<cuda::convolution_backward>},
    {"cudnn_convolution cudnn_convolution_transpose cudnn_convolution_relu "
     "cudnn_convolution_add_relu",
     cudnn_convolution,
     [](const Call& /*call*/, Scratch& scratch) {
       scratch.contiguous("self weight", scratch.output().suggest_memory_format());
     }},
    {"_slow_conv2d_forward slow_conv3d_forward _conv_depthwise2d",
     native_convolution(Batch::kRequired)},
    {"slow_conv_dilated2d slow_conv_dilated3d slow_conv_transpose2d slow_conv_transpose3d "
     "conv_depthwise3d",
     native_convolution(Batch::kOptional)},
    {"_slow_conv2d_backward", slow_conv2d_backward},
};

const Rules kUnfoldingRules = {
    {"im2col", im2col, im2col_scratch},
    {"col2im", col2im, col2im_scratch},
};

}  // namespace
}  // namespace fake_tensor::meta
