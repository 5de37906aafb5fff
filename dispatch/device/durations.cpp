#include "dispatch/device/durations.h"

#include <cmath>

#include "dispatch/compat/precision.h"
#include "dispatch/core/components.h"

namespace fake_tensor::dispatch {
namespace {

// How many times longer a kernel takes than the GPU's rates allow. benchmarks/step_time fits them.
struct Slowdown {
  double computing;
  double accessing;
};

constexpr std::array<Slowdown, meta::kKernelClasses> kSlowdowns{{
    {1, 1.1},      // kMatmul
    {2.7, 1.65},   // kUnalignedMatmul
    {1.18, 1.02},  // kChannelsLastConvolution
    {1.45, 3.17},  // kConvolution
    {1.57, 3.32},  // kConvolutionBackward
    {2.04, 4.15},  // kGroupedConvolution
    {1.21, 1},     // kFlashAttention
    {1.5, 1.1},    // kTritonProduct
    {2.3, 1.3},    // kEfficientAttention
    {2.81, 1.08},  // kChannelsLastDepthwise
    {8.41, 1.5},   // kDepthwise
    {40, 1},       // kElementwise
    {103, 1.24},   // kStrided
    {199, 1.37},   // kTranspose
    {30, 0.85},    // kReduction
    {69, 0.85},    // kRowNorm
    {51, 1.2},     // kSoftmax
    {101, 0.92},   // kPooling
    {235, 1.05},   // kBatchNorm
}};

constexpr double kHostGigabytes = 20;  // over PCIe, from pinned memory

// As on a data sheet: dense, and with sums in float32, which halve a GeForce card's rate.
Rates peak_rates(const GpuProfile& gpu) {
  const int capability = gpu.capability;
  const bool is_halved = std::string_view(gpu.name).find("GeForce") != std::string_view::npos;
  const double half_per_clock = capability / 10 == 10 ? 8192
                                : capability == 90    ? 4096
                                : capability == 80    ? 2048
                                                      : 1024 / (is_halved ? 2.0 : 1);
  // Under load, the tensor cores of sm90 and sm10x are rated at a lower clock.
  const double rated = capability == 90 || capability / 10 == 10 ? 0.924 : 1;
  const double clocks = 1e-6 * gpu.multiprocessors * gpu.clock_mhz;
  return {std::max(rated * half_per_clock * clocks, gpu.rates.half_teraflops),
          (capability <= 80 ? 128 : 256) * clocks, 0, 0, 0};
}

double product_rate(const meta::Cost& cost, const GpuProfile& gpu, const Rates& rates,
                    bool is_convolution) {
  const bool has_tf32 = gpu.capability >= 80;
  switch (c10::elementSize(cost.dtype)) {
    case 1:
      return 2 * rates.half_teraflops;
    case 2:
      return has_tf32 || cost.dtype == c10::kHalf ? rates.half_teraflops : rates.float_teraflops;
    case 4:
      return has_tf32 && compat::allows_tf32(is_convolution)
                 ? std::max(rates.half_teraflops / 2, rates.float_teraflops)
                 : rates.float_teraflops;
    default:
      return rates.float_teraflops / (gpu.bus_bits >= 4096 ? 1 : 40);
  }
}

bool launches_kernel(const Event& event) {
  const Plan& plan = event.plan;
  if (!event.device.is_cuda() || event.is_composite || plan.is_view || plan.talks_to_ranks ||
      plan.traits.changes_metadata || plan.traits.values == meta::Values::kUninitialized) {
    return false;
  }
  const auto elsewhere = [&](const Operand& operand) {
    return operand.tensor->device() != event.device;
  };
  if (plan.traits.transfers && std::ranges::any_of(event.operands, elsewhere)) return false;
  return plan.writes ||
         (!event.outputs.empty() &&
          (event.operands.empty() || fake_storage(*event.outputs[0]) != event.operands[0].storage));
}

// An operator with indices touches only the elements that they name.
double bytes_accessed(const Event& event) {
  const auto bytes_in = [](const at::Tensor& tensor) {
    if (!has_components(tensor)) return meta::bytes_touched(tensor);
    double bytes = 0;
    for (const at::Tensor& part : components_of(tensor)) bytes += meta::bytes_touched(part);
    return bytes;
  };
  double indexed = 0;
  double rest = 0;
  for (const Operand& operand : event.operands) {
    const bool is_indexed =
        operand.argument->position == 0 && !event.plan.traits.indices.argument.empty();
    (is_indexed ? indexed : rest) +=
        (int{operand.argument->read} + int{operand.written}) * bytes_in(*operand.tensor);
  }
  for (const at::Tensor* output : event.outputs) {
    if (!event.plan.writes || event.plan.traits.updates_statistics) rest += bytes_in(*output);
  }
  // A temporary is written and read again.
  double temporaries = 0;
  for (const meta::Step step : event.steps) {
    if (step.kind() == meta::Step::Kind::kAllocate)
      temporaries += static_cast<double>(step.number());
  }
  return std::min(indexed, rest) + rest + 2 * std::min(temporaries, indexed + rest);
}

}  // namespace

// The slower of the two limits decides, and the other one shows where they are close.
double kernel_seconds(double computing, double accessing) {
  return std::sqrt(std::hypot(computing * computing, accessing * accessing));
}

// The smallest kernel takes this long. A product has a pipeline to fill.
double least_seconds(meta::KernelClass kernel) {
  using enum meta::KernelClass;
  if (kernel == kConvolutionBackward) return 24e-6;
  if (kernel >= kChannelsLastConvolution && kernel <= kGroupedConvolution) return 10e-6;
  return meta::uses_tensor_cores(kernel) ? 6e-6 : 3e-6;
}

double KernelTime::seconds() const {
  const Slowdown& slowdown = kSlowdowns.at(static_cast<size_t>(kernel));
  return least_seconds(kernel) +
         kernel_seconds(computing * slowdown.computing, accessing * slowdown.accessing);
}

std::optional<KernelTime> kernel_time(const Event& event, const GpuProfile& gpu) {
  if (!launches_kernel(event)) return std::nullopt;
  c10::SmallVector<const meta::Tensor*, 8> tensors;
  for (const Operand& operand : event.operands) tensors.push_back(operand.tensor);
  tensors.append(event.outputs.begin(), event.outputs.end());
  const auto is_symbolic = [](const meta::Tensor* tensor) {
    return tensor->unsafeGetTensorImpl()->has_symbolic_sizes_strides();
  };
  if (tensors.empty() || std::ranges::any_of(tensors, is_symbolic)) return std::nullopt;

  const meta::Tensor& result = event.outputs.empty() ? *tensors[0] : *event.outputs[0];
  const meta::Work work = event.plan.traits.work;
  meta::Cost cost;
  const bool is_compiled = event.plan.traits.values == meta::Values::kNotRun;
  if (is_compiled) {
    const double flops = event.argument("flops").toDouble();
    cost = {flops > 0 ? meta::KernelClass::kTritonProduct : meta::KernelClass::kElementwise, flops,
            flops, event.argument("dtype").toScalarType()};
  } else if (std::ranges::none_of(tensors,
                                  [](const auto* tensor) { return has_components(*tensor); })) {
    cost =
        work == meta::Work::kElementwise
            ? meta::elementwise_cost(tensors, result)
            : meta::cost_of(
                  work,
                  {event.plan.signature, event.arguments().data(), {event.device, gpu.capability}},
                  tensors, result);
  }
  constexpr double kLanes = 128;  // of a multiprocessor
  const double rate =
      meta::uses_tensor_cores(cost.kernel)
          ? 1e12 * product_rate(cost, gpu, gpu.rates, work == meta::Work::kConvolution)
          : 1e6 * kLanes * gpu.multiprocessors * gpu.clock_mhz;
  const double bytes =
      is_compiled ? event.argument("bytes").toDouble() : bytes_accessed(event) + cost.extra_bytes;
  // An operator with indices works only on the elements that it touches.
  if (work == meta::Work::kElementwise && !is_compiled)
    cost.operations = std::min(cost.operations, bytes);
  const bool is_convolution = work == meta::Work::kConvolution;
  const double at_peak =
      cost.flops > 0
          ? cost.flops / (1e12 * product_rate(cost, gpu, peak_rates(gpu), is_convolution))
          : 0;
  return KernelTime{cost.kernel,
                    &event.plan,
                    cost.flops,
                    at_peak,
                    cost.operations / rate,
                    bytes / (1e9 * gpu.rates.memory_gigabytes),
                    cost.flops > 0 && rate > 2e12 * gpu.rates.float_teraflops};
}

double copy_time(int64_t bytes, bool between_gpus, const Rates& rates) {
  return 6e-6 + static_cast<double>(bytes) /
                    (1e9 * (between_gpus ? rates.link_gigabytes : kHostGigabytes));
}

double collective_time(int64_t bytes, const meta::Traits& traits, Group group, const Rates& rates,
                       double network_gigabits) {
  const bool is_ring = traits.traffic != meta::Traffic::kWhole;
  const double sent = static_cast<double>(bytes) / 1e9;
  double seconds = sent / (rates.link_gigabytes * (is_ring ? 0.84 : 1));
  double latency = is_ring ? 30e-6 : 7e-6;
  double ramp = 1.4e-6;
  if (group.nodes > 1) {
    const double size = group.size;
    const double per_node = size / group.nodes;
    // NCCL has a ring for each GPU's network card, so each carries a share. An all-reduce first
    // sums inside each node. A direct message uses only its sender's card.
    const double between_nodes = (size - per_node) / (size - 1);
    const double share = traits.peers == 1                             ? 1
                         : traits.peers > 1                            ? between_nodes
                         : traits.traffic == meta::Traffic::kAllReduce ? between_nodes / per_node
                                                                       : 1 / per_node;
    seconds = std::max(seconds, share * sent / (network_gigabits / 8 * (is_ring ? 0.9 : 0.76)));
    // Each hop of a ring adds to it, until trees take over.
    latency += 12e-6 + (is_ring ? 1.5e-6 * std::min(size, 128.0) : 0);
    if (is_ring) ramp = 20e-6;
  }
  // Middling sizes reach only a part of the rate, which the square root stands for.
  return latency + std::sqrt(ramp * seconds) + seconds;
}

}  // namespace fake_tensor::dispatch
