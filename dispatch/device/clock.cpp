#include "dispatch/device/clock.h"

#include <c10/core/GradMode.h>

#include <numeric>

#include "dispatch/compat/autograd.h"

namespace fake_tensor::dispatch {
namespace {

using enum TimeEstimate::Part;

// A launch blocks while the driver's queue is this full.
constexpr size_t kMaxQueued = 1024;
// The share of a collective's time that kernels beside it lose, since NCCL takes multiprocessors.
constexpr double kContention = 0.15;

// cuBLAS and cuDNN first choose a kernel, and a module and some views come with each call.
constexpr double kLaunchesInAProduct = 3.2;
// A kernel of this length fills the GPU, so one on another stream gains nothing beside it.
constexpr double kFillsGpuSeconds = 20e-6;
// After so much work on its tensor cores, a GPU runs at its limit of power.
constexpr double kBurstSeconds = 10e-3;

thread_local std::shared_ptr<Clock::Collective> announced;

void add_span(std::deque<std::pair<double, double>>& spans, double start, double end) {
  constexpr size_t kKept = 32;
  if (spans.size() == kKept) spans.pop_front();
  spans.emplace_back(start, end);
}

// Ranks capture a graph at different times and replay it together. So in a capture, they tell each
// other their times since it began.
double origin_of(const auto& outside_graphs) {
  if (outside_graphs.empty()) return 0;
  const auto& [state, latest] = outside_graphs.back();
  return std::max(latest, state.host);
}

}  // namespace

double& Clock::stream_end(c10::Device device) {
  return state_.streams[{device.index(), current_device().streams[device.index()]}];
}

double Clock::earliest_start(c10::Device device) {
  double& end = stream_end(device);
  if (state_.after_backward > 0 && !compat::in_backward()) {
    end = std::max(end, std::exchange(state_.after_backward, 0));
  }
  return std::max(state_.host, end);
}

void Clock::launched(double end, double launches) {
  if (end > now()) latest_.store(end, std::memory_order_relaxed);
  if (!outside_graphs_.empty()) return;
  state_.host += launches * gpu_.rates.launch_seconds;
  queued_.push_back(end);
  if (queued_.size() <= kMaxQueued) return;
  state_.host = std::max(state_.host, queued_.front());
  queued_.pop_front();
}

void Clock::account_for_idling(Totals& totals, double until, bool waits_for_host) {
  constexpr size_t kMaxWaits = 100'000;
  const double from = totals.seconds;
  if (until <= from) return;
  double left = until - from;
  const auto charge = [&](TimeEstimate::Part part, std::pair<double, double> span) {
    const double seconds =
        std::clamp(std::min(span.second, until) - std::max(span.first, from), 0.0, left);
    totals.parts[part] += seconds;
    left -= seconds;
    return seconds;
  };
  for (const auto& span : state_.waiting_for_ranks) {
    const double seconds = charge(kBubbles, span);
    if (seconds == 0 || !main_ || &totals != &state_.totals || waits_.size() == kMaxWaits) continue;
    const double start = std::max(span.first, from);
    waits_.emplace_back(main_->first, start, start + seconds);
  }
  for (const auto& span : state_.communicating) charge(kCommunication, span);
  // What is left went to the host, or to another stream, such as those on which FSDP copies.
  totals.parts[waits_for_host                 ? kHost
               : state_.communicating.empty() ? kForward
                                              : kCommunication] += left;
  totals.seconds = until;
}

// Queues work on the current stream of a device, and gives its end.
double Clock::run(c10::Device device, double seconds, double launches) {
  const double start = earliest_start(device);
  const double end = stream_end(device) = start + seconds;
  const StreamKey stream{device.index(), current_device().streams[device.index()]};
  if (!main_) main_ = stream;
  if (Totals& totals = state_.totals; main_ == stream && end > totals.seconds) {
    account_for_idling(totals, start, start == state_.host);
    // An optimizer may run the forward pass itself, in a closure.
    const bool is_update = in_optimizer && !c10::GradMode::is_enabled();
    const auto part = compat::in_backward() ? kBackward : is_update ? kOptimizer : kForward;
    totals.parts[part] += end - std::exchange(totals.seconds, end);
  }
  launched(end, launches);
  return end;
}

void Clock::on_call(const Event& event, const char* module) {
  std::optional<KernelTime> time = kernel_time(event, gpu_);
  if (!time) return;
  const std::lock_guard lock(lock_);
  if (time->is_on_tensor_cores) {
    if (tensor_core_seconds_ > kBurstSeconds) time->computing /= gpu_.rates.sustained;
    tensor_core_seconds_ += time->computing;
  }
  const double seconds = time->seconds();
  const StreamKey stream{event.device.index(), current_device().streams[event.device.index()]};
  if (main_ && main_->first == stream.first && main_ != stream && seconds > kFillsGpuSeconds) {
    state_.streams[*main_] += seconds;
  }
  if (time->flops > 0) main_ = stream;
  const bool is_of_library = time->flops > 0 && time->kernel != meta::KernelClass::kTritonProduct;
  run(event.device, seconds, is_of_library ? kLaunchesInAProduct : 1);
  state_.totals.flops += time->flops;
  state_.totals.seconds_at_peak += time->at_peak;
  if (module != nullptr) state_.totals.modules[module] += seconds;
  if (kernels) kernels->push_back(*time);
}

void Clock::on_transfer(const Transfer& transfer) {
  const c10::Device device =
      transfer.destination.is_cuda() ? transfer.destination : transfer.source;
  const bool between_gpus = transfer.kind == Transfer::Kind::kPeer;
  const std::lock_guard lock(lock_);
  if (between_gpus) {
    const double ready = earliest_start(transfer.source);
    stream_end(device) = std::max(stream_end(device), ready);
    state_.totals.bytes_communicated += transfer.bytes;
  }
  const double end = run(device, copy_time(transfer.bytes, between_gpus, gpu_.rates));
  if (transfer.blocking) state_.host = std::max(state_.host, end);
}

std::shared_ptr<Clock::Collective> Clock::announce(c10::Device device, bool is_async) {
  const std::lock_guard lock(lock_);
  const double start = earliest_start(device) - origin_of(outside_graphs_);
  return announced = std::make_shared<Collective>(Collective{device, is_async, start});
}

void Clock::wait_for_others(Collective& collective) {
  const double others = std::exchange(collective.others_ready, 0) + origin_of(outside_graphs_);
  if (const double delay = others - collective.start; delay > 0) {
    add_span(state_.waiting_for_ranks, collective.start, others);
    collective.start += delay;
    collective.end += delay;
  }
  add_span(state_.communicating, collective.start, collective.end);
  if (collective.end > now()) latest_.store(collective.end, std::memory_order_relaxed);
}

void Clock::on_collective(c10::Device device, int64_t bytes, const meta::Traits& traits,
                          Group group, bool may_overlap) {
  const double seconds = collective_time(bytes, traits, group, gpu_.rates, network_gigabits_);
  const std::shared_ptr<Collective> known = std::exchange(announced, nullptr);
  Collective unannounced{device, may_overlap, 0};
  Collective& call = known != nullptr ? *known : unannounced;
  const std::lock_guard lock(lock_);
  state_.totals.bytes_communicated += bytes;
  // A group's calls take turns, and a link carries both directions at once.
  const bool receives = traits.values == meta::Values::kReceived;
  double& group_end = state_.groups[{device.index(), receives ? ~group.id : group.id}];
  call.start = std::max(earliest_start(device), group_end);
  call.end = call.start + seconds;
  wait_for_others(call);
  group_end = call.end;
  if (!call.is_async) stream_end(device) = call.end;
  if (may_overlap && known == nullptr) state_.after_backward = call.end;
  const StreamKey stream{device.index(), current_device().streams[device.index()]};
  if (main_ && (call.is_async || main_ != stream)) state_.streams[*main_] += kContention * seconds;
  launched(call.end);
}

void Clock::wait(Collective& collective, bool after_backward) {
  const std::lock_guard lock(lock_);
  // A receive learns only now when its sender was ready.
  if (collective.others_ready > 0 &&
      collective.others_ready + origin_of(outside_graphs_) > collective.start) {
    wait_for_others(collective);
  }
  double& end = after_backward && compat::in_backward() ? state_.after_backward
                                                        : stream_end(collective.device);
  end = std::max(end, collective.end);
}

double Clock::host_time() {
  const std::lock_guard lock(lock_);
  return outside_graphs_.empty() ? state_.host : outside_graphs_[0].first.host;
}

void Clock::spend_on_host(double seconds) {
  const std::lock_guard lock(lock_);
  if (outside_graphs_.empty()) state_.host += seconds;
}

// Two events around one small kernel measure that kernel, and not its launch.
double Clock::record(c10::Stream stream) {
  const std::lock_guard lock(lock_);
  double& end = state_.streams[{stream.device_index(), stream.id()}];
  if (!compat::in_backward()) end = std::max(end, std::exchange(state_.after_backward, 0));
  return end = std::max(end, state_.host - gpu_.rates.launch_seconds);
}

void Clock::wait(c10::Stream stream, double time) {
  const std::lock_guard lock(lock_);
  double& end = state_.streams[{stream.device_index(), stream.id()}];
  end = std::max(end, time);
}

void Clock::block_host(double time) {
  const std::lock_guard lock(lock_);
  state_.host = std::max(state_.host, time);
}

double Clock::ready(c10::Device device) {
  const std::lock_guard lock(lock_);
  return earliest_start(device);
}

// The graph's time begins after all else, so that events from before it hold nothing up.
void Clock::begin_graph() {
  const std::lock_guard lock(lock_);
  const double start = std::max(now(), state_.host);
  outside_graphs_.emplace_back(std::exchange(state_, {.host = start}), now());
  latest_ = state_.totals.seconds = start;
}

Clock::Totals Clock::end_graph() {
  const std::lock_guard lock(lock_);
  account_for_idling(state_.totals, now(), /*waits_for_host=*/false);
  Totals graph = std::move(state_.totals);
  state_ = std::move(outside_graphs_.back().first);
  latest_ = outside_graphs_.back().second;
  outside_graphs_.pop_back();
  graph.seconds = std::accumulate(graph.parts.begin(), graph.parts.end(), 0.0);
  return graph;
}

void Clock::replay(const Totals& graph, c10::Device device) {
  const std::lock_guard lock(lock_);
  Totals& totals = state_.totals;
  main_ = {device.index(), current_device().streams[device.index()]};
  const double start = earliest_start(device);
  const double end = stream_end(device) = start + graph.seconds;
  account_for_idling(totals, start, start == state_.host);
  if (end > totals.seconds) {
    const double share = (end - std::exchange(totals.seconds, end)) / graph.seconds;
    for (size_t part = 0; part < totals.parts.size(); ++part) {
      totals.parts[part] += share * graph.parts[part];
    }
  }
  totals.flops += graph.flops;
  totals.seconds_at_peak += graph.seconds_at_peak;
  totals.bytes_communicated += graph.bytes_communicated;
  for (const auto& [module, seconds] : graph.modules) totals.modules[module] += seconds;
  launched(end);
}

std::vector<std::tuple<int, double, double>> Clock::waits_for_ranks() {
  const std::lock_guard lock(lock_);
  account_for_idling(state_.totals, now(), /*waits_for_host=*/false);
  return waits_;
}

TimeEstimate Clock::estimate(bool with_modules) {
  const std::lock_guard lock(lock_);
  const Totals& totals = state_.totals;
  Totals to_the_end{.seconds = totals.seconds, .parts = totals.parts};
  account_for_idling(to_the_end, now(), /*waits_for_host=*/false);
  TimeEstimate total{now(), totals.flops,     totals.bytes_communicated,
                     {},    to_the_end.parts, totals.seconds_at_peak};
  // An optimizer may step in a capture, and that step has all that came before it too.
  for (const auto& [outside, latest] : outside_graphs_) {
    total.flops += outside.totals.flops;
    total.bytes_communicated += outside.totals.bytes_communicated;
    total.seconds_at_peak += outside.totals.seconds_at_peak;
    std::ranges::transform(total.parts, outside.totals.parts, total.parts.begin(), std::plus());
  }
  if (with_modules) total.modules.assign(totals.modules.begin(), totals.modules.end());
  std::ranges::sort(total.modules, [](const auto& a, const auto& b) {
    return std::tie(b.second, a.first) < std::tie(a.second, b.first);
  });
  return total;
}

}  // namespace fake_tensor::dispatch
