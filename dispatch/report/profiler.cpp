#include "dispatch/report/profiler.h"

#include <ATen/SequenceNumber.h>
#include <c10/core/GradMode.h>

#include "dispatch/compat/autograd.h"
#include "dispatch/core/components.h"
#include "dispatch/report/transfer_ledger.h"

namespace fake_tensor::dispatch {
namespace {

using enum PeakMemory::Category;

constexpr size_t kNodesRemembered = size_t{1} << 16;
constexpr int64_t kStepsRemembered = 10'000;

// The call whose blocks the allocators are about to hand out.
struct Running {
  const Plan* plan = nullptr;
  Site site{};
  uint64_t births_before = 0;
};
thread_local Running running_call;

bool is_parameter(const at::Tensor& tensor) {
  if (host().is_parameter != nullptr) return host().is_parameter(tensor);
  return tensor.requires_grad() && tensor.is_leaf();
}

int capability_for(c10::ScalarType dtype) {
  using enum c10::ScalarType;
  if (dtype == Float4_e2m1fn_x2 || dtype == Float8_e8m0fnu) return 100;
  return c10::isFloat8Type(dtype) ? 89 : dtype == BFloat16 ? 80 : 0;
}

// What a call's new tensors are, from the categories of its operands. `found` has a bit for each.
PeakMemory::Category category_of_results(const Event& event, unsigned found, bool in_module) {
  const auto has = [&](PeakMemory::Category category) { return (found >> category & 1) != 0; };
  const auto requires_grad = [](const Operand& operand) { return operand.tensor->requires_grad(); };
  if (c10::GradMode::is_enabled() && std::ranges::any_of(event.operands, requires_grad))
    return kActivations;
  if (compat::in_backward()) return c10::GradMode::is_enabled() ? kActivations : kTemporaries;
  if (in_module || has(kActivations) || (has(kParameters) && has(kOther))) return kActivations;
  const meta::Traits& traits = event.plan.traits;
  if (has(kParameters) && traits.special == Special::kMove) return kParameters;
  // As optimizers make their state: zeros like a parameter, or a copy of its gradient.
  if (has(kParameters) && traits.values == meta::Values::kConstant) return kOptimizer;
  if (has(kGradients) && traits.values == meta::Values::kSameBytes && !traits.transfers)
    return kOptimizer;
  return has(kParameters) || has(kGradients) || has(kOptimizer) || has(kTemporaries) ? kTemporaries
                                                                                     : kOther;
}

}  // namespace

Profiler::Profiler(Machine& machine) : clock(machine.clock), machine_(machine) {}

void Profiler::start() {
  {
    const std::lock_guard lock(lock_);
    if (!devices_.empty()) return;
    devices_.resize(kMaxDevices);
    node_modules_.resize(kNodesRemembered);
  }
  open(kWholeRun);
  is_on_ = true;
  machine_.block_observer = this;
  machine_.start_clock();
}

void Profiler::open(int window) {
  for (int index = 0; index < machine_.options.devices; ++index) {
    const int64_t allocated = machine_.memory(index).allocated;
    const std::lock_guard lock(lock_);
    devices_[index].open(window, allocated);
  }
}

int Profiler::open_window() {
  start();
  const int window = ++windows_;
  open(window);
  return window;
}

PeakMemory Profiler::close_window(int window, std::optional<int> device) {
  const std::lock_guard lock(lock_);
  PeakMemory highest;
  for (int index = 0; index < machine_.options.devices; ++index) {
    PeakMemory peak = devices_[index].peak(window);
    devices_[index].close(window);
    if (index == device.value_or(index) && peak.allocated > highest.allocated)
      highest = std::move(peak);
  }
  return highest;
}

PeakMemory Profiler::peak(int device) {
  machine_.memory(device);
  const std::lock_guard lock(lock_);
  return devices_.at(device).peak(kWholeRun);
}

void Profiler::end_step(bool extends_last) {
  TimeEstimate so_far = clock.estimate(/*with_modules=*/false);
  const std::lock_guard lock(lock_);
  if (extends_last && !step_ends_.empty()) {
    step_ends_.back() = std::move(so_far);
    return;
  }
  if (++steps_ > kStepsRemembered) step_ends_.pop_front();
  step_ends_.push_back(std::move(so_far));
}

std::optional<TimeEstimate> Profiler::typical_step() {
  const std::lock_guard lock(lock_);
  if (step_ends_.empty()) return std::nullopt;
  if (step_ends_.size() == 1) return step_ends_[0];
  std::vector<TimeEstimate> spans(step_ends_.begin() + 1, step_ends_.end());
  for (size_t index = 0; index < spans.size(); ++index) {
    TimeEstimate& span = spans[index];
    const TimeEstimate& before = step_ends_[index];
    span.seconds -= before.seconds;
    span.flops -= before.flops;
    span.bytes_communicated -= before.bytes_communicated;
    span.seconds_at_peak -= before.seconds_at_peak;
    std::ranges::transform(span.parts, before.parts, span.parts.begin(), std::minus());
  }
  std::ranges::stable_sort(spans, {}, &TimeEstimate::seconds);
  return spans[(spans.size() - 1) / 2];
}

// A backward node belongs to the module whose forward pass made it.
const char* Profiler::module_in_backward(const char* running) {
  const std::optional<uint64_t> node = compat::running_node();
  const bool is_forward = c10::GradMode::is_enabled();
  const uint64_t number = is_forward ? at::sequence_number::peek() - 1 : node.value_or(0);
  auto& [made, module] = node_modules_[number % kNodesRemembered];
  if (is_forward && (made != number || module == nullptr))
    std::tie(made, module) = std::pair(number, running);
  return !is_forward && node && made == number ? module : running;
}

void Profiler::before_ledgers(const Event& event) {
  running_call = {&event.plan};
  if (!is_on() || !event.device.is_cuda() || event.plan.is_view || event.is_composite) return;
  const Site site = host().locate(/*with_module=*/true);
  const std::lock_guard lock(lock_);
  running_call = {&event.plan,
                  {site.line, module_in_backward(site.module)},
                  devices_[event.device.index()].births()};
}

void Profiler::on_call(const Event& event) {
  const Running call = std::exchange(running_call, {});
  if (!is_compiling()) clock.on_call(event, call.site.module);
  if (is_on() && (event.device.is_cpu() || event.plan.traits.transfers)) host_memory.on_call(event);
  if (!is_on() || !event.device.is_cuda()) return;
  for (const at::Tensor* output : event.outputs) {
    const int needed = capability_for(output->scalar_type());
    if (needed > capability_needed.load(std::memory_order_relaxed)) capability_needed = needed;
  }
  classify_call(event, call.site,
                event.plan.is_view || event.is_composite ? UINT64_MAX : call.births_before);
}

MemoryHolders::Holder* Profiler::holder_of(FakeStorage* storage) {
  const auto* block =
      storage != nullptr ? static_cast<Block*>(storage->allocation().block.get()) : nullptr;
  if (block == nullptr || storage->mode().get() != &machine_) return nullptr;
  return &devices_[storage->logical_device().index()].of(block, block->size);
}

void Profiler::classify_call(const Event& event, Site site, uint64_t births_before) {
  const bool accumulates = compat::leaf_being_accumulated() != nullptr;
  const bool in_module = site.module != nullptr;
  const std::lock_guard lock(lock_);
  unsigned found = 0;
  c10::SmallVector<const char*, 1> owners{site.module};  // for each position in a list
  for (const Operand& operand : event.operands) {
    MemoryHolders::Holder* holder = holder_of(operand.storage);
    const bool is_weight = is_parameter(*operand.tensor);
    if (is_weight) found |= 1U << kParameters;
    if (holder == nullptr) continue;
    if (is_weight)
      devices_[operand.storage->logical_device().index()].classify(*holder, kParameters);
    found |= 1U << holder->category;
    // A weight belongs to the module that uses it, and what is made for a weight does too.
    if (holder->category == kParameters && holder->site.module == nullptr)
      holder->site.module = site.module;
    if (operand.index >= owners.size()) owners.resize(operand.index + 1, site.module);
    if (holder->category <= kOptimizer && owners[operand.index] == nullptr)
      owners[operand.index] = holder->site.module;
  }
  for (size_t index = 0; index < event.outputs.size(); ++index) {
    const at::Tensor* output = event.outputs[index];
    MemoryHolders::Holder* holder = holder_of(fake_storage_in(*output));
    if (holder == nullptr || (!accumulates && holder->birth <= births_before)) continue;
    devices_[output->device().index()].classify(
        *holder, accumulates ? kGradients : category_of_results(event, found, in_module));
    if (holder->site.module == nullptr)
      holder->site.module = owners[std::min(index, owners.size() - 1)];
  }
}

void Profiler::classify(const at::Tensor& tensor, PeakMemory::Category category) {
  if (!is_on()) return;
  const Components components = components_of(tensor);
  const std::lock_guard lock(lock_);
  for (const at::Tensor& part : components) {
    if (auto* holder = holder_of(fake_storage(part)))
      devices_[part.device().index()].classify(*holder, category);
  }
}

void Profiler::on_block(c10::DeviceIndex device, const void* block, int64_t change,
                        int64_t allocated, int64_t reserved) {
  const std::lock_guard lock(lock_);
  MemoryHolders& holders = devices_[device];
  if (change > 0) holders.add(block, change, allocated, running_call.site, running_call.plan);
  if (change > 0 && allocated > recent_peaks_[device]) recent_peaks_[device] = allocated;
  if (change < 0) holders.remove(block);
  if (std::exchange(reserved_[device], reserved) != reserved)
    timeline.add_reserved(device, reserved);
  if (timeline.is_on())
    timeline.add(device, {clock.now() * 1e6, allocated, reserved, holders.now(allocated)});
}

}  // namespace fake_tensor::dispatch
