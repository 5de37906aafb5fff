#include "meta_kernels/cuda/normalization.h"

#include <ATen/OpMathType.h>
#include <c10/util/accumulate.h>

#include <bit>

#include "meta_kernels/cuda/primitives.h"

namespace fake_tensor::meta::cuda {
namespace {

int64_t accumulator_size(const Call& call) {
  return static_cast<int64_t>(
      c10::elementSize(at::toOpMathType(call.tensor("input").scalar_type())));
}

bool has_channels_last(const Tensor& input) {
  return input.is_contiguous(MemoryFormat::ChannelsLast) ||
         input.is_contiguous(MemoryFormat::ChannelsLast3d) ||
         (input.is_contiguous() && input.stride(1) == 1);
}

// With the channels last, a long batch is shared among thread blocks, which meet in a buffer with
// so many numbers for each channel.
void meet_across_batch(const Call& call, Scratch& scratch, int64_t numbers) {
  const Tensor& input = call.tensor("input");
  if (input.numel() == 0) return;
  const auto channels = static_cast<uint64_t>(input.size(1));
  const uint64_t rows = divide_up(input.numel() / input.size(1), 16);
  const uint64_t height =
      std::min(std::bit_floor(rows), 512 / std::min<uint64_t>(std::bit_floor(channels), 32));
  const uint64_t width = std::min(std::bit_floor(channels), 512 / height);
  const auto blocks = static_cast<int64_t>(std::min<uint64_t>((rows + height - 1) / height, 128));
  if (blocks < 8) return;
  scratch.bytes({numbers * input.size(1) * blocks * accumulator_size(call),
                 4 * divide_up(input.size(1), static_cast<int64_t>(width))});
}

}  // namespace

void row_norm_backward(const Call& call, Scratch& scratch) {
  Temporary kept = scratch.contiguous("input weight bias");
  scratch.results();
  kept += scratch.contiguous("grad_out");
  // The gradients of short parameters over very many rows are summed in two stages.
  const Tensor& input = call.tensor("input");
  const int64_t width = c10::multiply_integers(call.integers("normalized_shape"));
  if (width == 0 || input.numel() / width <= 65'536 ||
      width / 32 >= call.target().multiprocessors / 2) {
    return;
  }
  const int64_t blocks =
      std::min(divide_up(input.numel() / width, 32), 32'768 / divide_up(width, 32));
  const Geometry partial({blocks, width}, input.scalar_type());
  const std::vector<bool> wanted = call.flags("output_mask");
  const int64_t parameters = std::count(wanted.begin() + 1, wanted.end(), true);
  scratch.repeat(parameters, [&] { kept += scratch.like(partial); });
  scratch.repeat(parameters, [&] {
    const Temporary total = scratch.bytes(width * partial.item_size());
    sum(call, scratch, partial, {0});
  });
}

void group_norm(const Call& call, Scratch& scratch) {
  const Tensor& input = call.tensor("input");
  if (input.numel() == 0) return;
  const int64_t sample = call.integer("N") * accumulator_size(call);
  Temporary kept = scratch.contiguous(input, input.suggest_memory_format());
  if (input.element_size() == 2) {
    kept += scratch.bytes({sample * call.integer("group"), sample * call.integer("group")});
  }
  // The statistics and the parameters become one scale and one shift.
  if (call.integer("HxW") == 1 || !(call.has("weight") || call.has("bias"))) return;
  scratch.bytes({sample * call.integer("C"), sample * call.integer("C")});
}

void group_norm_backward(const Call& call, Scratch& scratch) {
  const Tensor& input = call.tensor("input");
  if (input.numel() == 0) return;
  const MemoryFormat format = input.suggest_memory_format();
  Temporary kept = scratch.contiguous("grad_out input", format);
  scratch.results();
  const int64_t per_channel = call.integer("N") * call.integer("C") * accumulator_size(call);
  const int64_t per_group = call.integer("N") * call.integer("group") * accumulator_size(call);
  const bool has_pixels = call.integer("HxW") != 1;
  if (has_pixels) kept += scratch.bytes({per_channel, per_channel});
  if (!scratch.output(0).defined()) return;
  Temporary of_groups = scratch.bytes({per_group, per_group});
  if (has_pixels && call.has("weight") && format == MemoryFormat::Contiguous) {
    kept += scratch.bytes(per_channel);
  }
  of_groups.reset();
}

void batch_norm(const Call& call, Scratch& scratch) {
  const Tensor& input = call.tensor("input");
  const bool training = call.flag("training") || call.name() == "_batch_norm_with_update";
  if (has_channels_last(input) && (input.stride(1) == 1 || !input.is_contiguous())) {
    if (training) meet_across_batch(call, scratch, 4);
    return;
  }
  if (input.is_contiguous()) return;
  // Any other layout goes through var_mean and an elementwise kernel.
  const ScalarType wide = at::toOpMathType(input.scalar_type());
  if (training) {
    const Temporary widened = scratch.to(input, wide);
    c10::DimVector dims = row_major_order(input.dim());
    dims.erase(dims.begin() + 1);
    reduce(call, scratch, Geometry(input).to(wide), dims, 4 * accumulator_size(call));
  }
  const auto stand_in = [&](Arg name) { return call.has(name) ? 0 : accumulator_size(call); };
  scratch.bytes({stand_in("weight"), stand_in("bias")});
}

void batch_norm_backward(const Call& call, Scratch& scratch) {
  const Tensor& input = call.tensor("input");
  const bool training = call.flag("train") || call.flag("update");
  const bool sums = training || scratch.output(1).defined() || scratch.output(2).defined();
  if (sums && scratch.output(0).defined() && !has_channels_last(input)) return;  // one kernel
  const int64_t per_channel = input.size(1) * accumulator_size(call);
  const Temporary totals = scratch.bytes({sums ? per_channel : 0, sums ? per_channel : 0});
  scratch.results({1, 2});
  const bool both_last = has_channels_last(input) && has_channels_last(call.tensor("grad_out"));
  if (sums && both_last) meet_across_batch(call, scratch, 2);
  const bool needs_ones = training && !both_last && !call.has("weight");
  const Temporary weight = scratch.bytes(needs_ones ? accumulator_size(call) : 0);
  scratch.results();
}

}  // namespace fake_tensor::meta::cuda
