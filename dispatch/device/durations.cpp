#include "dispatch/device/durations.h"

#include <ATen/Context.h>

#include <cmath>

#include "dispatch/core/components.h"

namespace fake_tensor::dispatch {
namespace {

// How many times longer a kernel takes than the GPU's rates allow. benchmarks/step_time fits them.
struct Slowdown {
  double computing;
  double accessing;
};

constexpr std::array<Slowdown, meta::kKernelClasses> kSlowdowns{{
    {1, 1.28},     // kMatmul
    {1.88, 1.2},   // kUnalignedMatmul
    {1.17, 1.14},  // kChannelsLastConvolution
    {1.62, 1.53},  // kConvolution
    {2.89, 1.12},  // kGroupedConvolution
    {1.38, 1.03},  // kFlashAttention
    {2.82, 1.07},  // kEfficientAttention
    {2.75, 0.99},  // kChannelsLastDepthwise
    {7.87, 1.36},  // kDepthwise
    {137, 1},      // kElementwise
    {156, 1.24},   // kTranspose
    {47, 1.03},    // kReduction
    {53, 0.96},    // kRowNorm
    {50, 1.14},    // kSoftmax
    {93, 1.05},    // kPooling
}};

constexpr double kLaunchSeconds = 2e-6;
constexpr double kHostGigabytes = 20;  // over PCIe, from pinned memory

double product_rate(const meta::Cost& cost, const GpuProfile& gpu, bool is_convolution) {
  const bool has_tf32 = gpu.capability >= 80;
  const Rates& rates = gpu.rates;
  switch (c10::elementSize(cost.dtype)) {
    case 1:
      return 2 * rates.half_teraflops;
    case 2:
      return has_tf32 || cost.dtype == c10::kHalf ? rates.half_teraflops : rates.float_teraflops;
    case 4: {
      const at::Float32Op op = is_convolution ? at::Float32Op::CONV : at::Float32Op::MATMUL;
      const bool allows_tf32 = at::globalContext().float32Precision(at::Float32Backend::CUDA, op) ==
                               at::Float32Precision::TF32;
      return has_tf32 && allows_tf32 ? std::max(rates.half_teraflops / 2, rates.float_teraflops)
                                     : rates.float_teraflops;
    }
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
  return kLaunchSeconds + std::sqrt(std::hypot(computing * computing, accessing * accessing));
}

double KernelTime::seconds() const {
  const Slowdown& slowdown = kSlowdowns.at(static_cast<size_t>(kernel));
  return kernel_seconds(computing * slowdown.computing, accessing * slowdown.accessing);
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
  if (std::ranges::none_of(tensors, [](const auto* tensor) { return has_components(*tensor); })) {
    cost =
        work == meta::Work::kElementwise
            ? meta::elementwise_cost(tensors, result)
            : meta::cost_of(
                  work,
                  {event.plan.signature, event.arguments().data(), {event.device, gpu.capability}},
                  tensors, result);
  }
  constexpr double kLanes = 128;  // of a multiprocessor
  const double rate = meta::uses_tensor_cores(cost.kernel)
                          ? 1e12 * product_rate(cost, gpu, work == meta::Work::kConvolution)
                          : 1e6 * kLanes * gpu.multiprocessors * gpu.clock_mhz;
  return KernelTime{
      cost.kernel, cost.flops, cost.operations / rate,
      (bytes_accessed(event) + cost.extra_bytes) / (1e9 * gpu.rates.memory_gigabytes)};
}

double copy_time(int64_t bytes, bool between_gpus, const Rates& rates) {
  return 6e-6 + static_cast<double>(bytes) /
                    (1e9 * (between_gpus ? rates.link_gigabytes : kHostGigabytes));
}

// Middling sizes reach only a part of the rate, which the square root stands for.
double collective_time(int64_t bytes, meta::Traffic traffic, Group group, const Rates& rates) {
  const bool is_ring = traffic != meta::Traffic::kWhole;
  const bool between_nodes = group.nodes > 1;
  const double per_node = static_cast<double>(group.size) / group.nodes;
  const double network = rates.network_gigabytes * std::sqrt(per_node);
  const double gigabytes =
      between_nodes ? std::min(network, rates.link_gigabytes) : rates.link_gigabytes;
  const double seconds = static_cast<double>(bytes) / (1e9 * gigabytes * (is_ring ? 0.84 : 1));
  const double latency = (is_ring ? 30e-6 : 7e-6) + (between_nodes ? 12e-6 : 0);
  const double ramp = is_ring && between_nodes ? 76e-6 : 1.4e-6;
  return latency + std::sqrt(ramp * seconds) + seconds;
}

}  // namespace fake_tensor::dispatch
