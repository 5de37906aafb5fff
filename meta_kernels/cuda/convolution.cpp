#include "meta_kernels/cuda/convolution.h"

#include <c10/util/accumulate.h>

#include <climits>

#include "meta_kernels/cuda/primitives.h"

namespace fake_tensor::meta::cuda {
namespace {

// A copy, unless the tensor lies as the backend wants it. A 1D convolution runs as a 2D one.
Temporary laid_out(Scratch& scratch, const Tensor& tensor, bool channels_last) {
  if (!channels_last) return scratch.contiguous(tensor);
  if (tensor.dim() == 3) return scratch.contiguous(Geometry(tensor).transposed(1, 2));
  return scratch.contiguous(
      tensor, tensor.dim() == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d);
}

Temporary laid_out_input(Scratch& scratch, const Convolution& conv, bool channels_last) {
  if (conv.rank() > 1) return laid_out(scratch, conv.input, channels_last);
  Temporary copies = scratch.contiguous(conv.input);
  if (channels_last) {
    copies +=
        scratch.contiguous(Geometry(conv.input.sizes(), conv.input.scalar_type()).transposed(1, 2));
  }
  return copies;
}

int64_t groups_of(const Convolution& conv) { return conv.groups.expect_int(); }

// PyTorch's own kernel is quicker than cuDNN's, except in float16 or with the channels last.
bool is_depthwise(const Convolution& conv, bool by_cudnn, bool channels_last) {
  return !conv.transposed && groups_of(conv) > 1 && conv.in_channels() == conv.groups &&
         !(by_cudnn && (channels_last || conv.input.scalar_type() == c10::kHalf));
}

// PyTorch's depthwise kernel counts in 32 bits. It leaves an input that is too large to cuDNN, but
// not a result. cuDNN also gets channels-last images, and float16 ones of some height.
void check_depthwise_size(const Convolution& conv, const Tensor& output, bool by_cudnn) {
  constexpr int64_t kLeastHeightForCudnn = 7;
  if (output.numel() <= INT_MAX || !is_depthwise(conv, /*by_cudnn=*/false, conv.channels_last))
    return;
  const bool suits_cudnn = conv.input.scalar_type() == c10::kHalf && conv.rank() == 2 &&
                           conv.input.size(2) >= kLeastHeightForCudnn;
  TORCH_CHECK(by_cudnn && (conv.input.numel() > INT_MAX || conv.channels_last || suits_cudnn),
              "convolution: Expected canUse32BitIndexMath(output) to be true for a depthwise "
              "convolution, but the result has size ",
              output.sizes(), ". Use channels_last.");
}

int64_t pixels_of(const Tensor& images) { return c10::multiply_integers(images.sizes().slice(2)); }

// Without cuDNN, each image of each group is unfolded into columns and multiplied.
struct Unfolded {
  Unfolded(const Convolution& conv, const Tensor& output)
      : batch(conv.input.size(0)),
        columns(conv.weight.numel() / conv.weight.size(0) * conv.input.element_size() *
                pixels_of(conv.transposed ? conv.input : output)) {}

  void multiply(Scratch& scratch, int64_t ones = 0) const {
    const Temporary buffers = scratch.bytes({columns, ones});
    scratch.repeat(batch * (ones > 0 ? 2 : 1), [&] { scratch.blas_workspace(); });
  }

  int64_t batch;
  int64_t columns;
};

// A group's channels are contiguous only in a batch of one.
Temporary one_group(Scratch& scratch, const Tensor& images, int64_t groups) {
  const bool is_copied = groups > 1 && images.size(0) > 1;
  return scratch.bytes(is_copied ? Geometry(images).bytes() / groups : 0);
}

void unfolded_forward(const Call& call, Scratch& scratch, const Convolution& conv) {
  const Tensor& output = scratch.output();
  const Unfolded unfolded(conv, output);
  const int64_t groups = groups_of(conv);
  const int64_t ones =
      conv.transposed && call.has("bias") ? pixels_of(output) * output.element_size() : 0;
  Temporary parts;
  scratch.repeat(groups, [&] {
    const Temporary input = one_group(scratch, conv.input, groups);
    if (groups > 1) parts += scratch.bytes(Geometry(output).bytes() / groups);
    if (groups == 1) scratch.results();
    unfolded.multiply(scratch, ones);
  });
  scratch.results();
}

void unfolded_backward(const Call& call, Scratch& scratch, const Convolution& conv) {
  const Tensor& gradient = call.tensor("grad_output");
  const Unfolded unfolded(conv, gradient);
  const int64_t groups = groups_of(conv);
  Temporary parts;
  const auto allocate = [&](size_t index) {
    const Tensor& result = scratch.output(index);
    if (groups > 1 && result.defined()) parts += scratch.bytes(Geometry(result).bytes() / groups);
    if (groups == 1) scratch.results({index});
  };
  scratch.repeat(groups, [&] {
    Temporary inputs = one_group(scratch, gradient, groups);
    inputs += one_group(scratch, conv.input, groups);
    allocate(0);
    if (scratch.output(0).defined()) unfolded.multiply(scratch);
    allocate(1);
    allocate(2);
    if (scratch.output(1).defined()) unfolded.multiply(scratch);
  });
  scratch.results();
}

}  // namespace

void convolution(const Call& call, Scratch& scratch, const Convolution& conv, bool by_cudnn) {
  check_depthwise_size(conv, scratch.output(), by_cudnn);
  const Temporary input = laid_out_input(scratch, conv, conv.channels_last);
  if (!by_cudnn && !is_depthwise(conv, by_cudnn, conv.channels_last)) {
    const Temporary weight = scratch.contiguous(conv.weight);
    return unfolded_forward(call, scratch, conv);
  }
  scratch.results();
  laid_out(scratch, conv.weight, conv.channels_last);
}

void convolution_backward(const Call& call, Scratch& scratch, const Convolution& conv,
                          bool by_cudnn) {
  const Tensor& gradient = call.tensor("grad_output");
  const bool last = conv.channels_last;
  const bool depthwise = is_depthwise(conv, by_cudnn, last);
  const bool reads_input = scratch.output(1).defined() || conv.rank() == 1 || !by_cudnn;
  Temporary input = reads_input ? laid_out_input(scratch, conv, last) : Temporary();
  // A gradient that suggests the right layout, as an expanded one may, is copied for each kernel.
  const bool follows_suggestion = by_cudnn && !depthwise && conv.rank() > 1;
  if (follows_suggestion &&
      (gradient.suggest_memory_format() != MemoryFormat::Contiguous) == last) {
    scratch.results({0});
    if (scratch.output(0).defined()) {
      const Temporary copy = laid_out(scratch, gradient, last);
      laid_out(scratch, conv.weight, last);
    }
    const Temporary copy =
        scratch.output(1).defined() ? laid_out(scratch, gradient, last) : Temporary();
    scratch.results({1});
  } else {
    const Temporary laid_out_gradient =
        follows_suggestion ? scratch.like(gradient) : laid_out(scratch, gradient, last);
    if (!by_cudnn && !depthwise) {
      const Temporary weight = scratch.contiguous(conv.weight);
      return unfolded_backward(call, scratch, conv);
    }
    if (depthwise) scratch.results({1});
    scratch.results({0});
    if (scratch.output(0).defined()) laid_out(scratch, conv.weight, last);
    scratch.results({1});
  }
  if (conv.rank() > 1) input.reset();
  scratch.results();
  c10::DimVector dims = row_major_order(gradient.dim());
  dims.erase(dims.begin() + 1);
  if (scratch.output(2).defined()) sum(call, scratch, gradient, dims);
}

}  // namespace fake_tensor::meta::cuda
