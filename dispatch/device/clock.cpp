#include "dispatch/device/clock.h"

#include "dispatch/compat/autograd.h"

namespace fake_tensor::dispatch {
namespace {

// What eager PyTorch takes to launch a kernel, which is what limits a model of small ones.
constexpr double kHostSeconds = 8e-6;
constexpr c10::StreamId kCollectiveStream = -1;

}  // namespace

double Clock::queue(c10::Device device, double seconds, std::optional<c10::StreamId> stream) {
  const c10::StreamId current = current_device().streams[device.index()];
  double start = std::max(host_, streams_[{device.index(), current}]);
  if (overlapped_ > 0 && !compat::in_backward())
    start = std::max(start, std::exchange(overlapped_, 0));
  double& end = streams_[{device.index(), stream.value_or(current)}];
  end = std::max(end, start) + seconds;
  host_ += kHostSeconds;
  if (end > now()) latest_.store(end, std::memory_order_relaxed);
  return end;
}

void Clock::on_call(const Event& event, const char* module) {
  const std::optional<KernelTime> time = kernel_time(event, gpu_);
  if (!time) return;
  const double seconds = time->seconds();
  const std::lock_guard lock(lock_);
  queue(event.device, seconds);
  flops_ += time->flops;
  if (module != nullptr) modules_[module] += seconds;
  if (kernels) kernels->push_back(*time);
}

void Clock::on_transfer(const Transfer& transfer) {
  const c10::Device device =
      transfer.destination.is_cuda() ? transfer.destination : transfer.source;
  const double seconds =
      copy_time(transfer.bytes, transfer.kind == Transfer::Kind::kPeer, gpu_.rates);
  const std::lock_guard lock(lock_);
  if (transfer.kind == Transfer::Kind::kPeer) {
    const double ready = queue(transfer.source, 0);
    double& receiver = streams_[{device.index(), current_device().streams[device.index()]}];
    receiver = std::max(receiver, ready);
    bytes_communicated_ += transfer.bytes;
  }
  const double end = queue(device, seconds);
  if (transfer.blocking) host_ = std::max(host_, end);
}

void Clock::on_collective(c10::Device device, int64_t bytes, meta::Traffic traffic, Group group,
                          bool overlaps) {
  const double seconds = collective_time(bytes, traffic, group, gpu_.rates);
  const std::lock_guard lock(lock_);
  bytes_communicated_ += bytes;
  const double end =
      queue(device, seconds, overlaps ? std::optional(kCollectiveStream) : std::nullopt);
  if (overlaps) overlapped_ = end;
}

// Two events around one small kernel measure that kernel, and not its launch.
double Clock::record(c10::Stream stream) {
  const std::lock_guard lock(lock_);
  double& end = streams_[{stream.device_index(), stream.id()}];
  if (!compat::in_backward()) end = std::max(end, std::exchange(overlapped_, 0));
  end = std::max(end, host_ - kHostSeconds);
  host_ = std::min(host_, end);
  return end;
}

void Clock::wait(c10::Stream stream, double time) {
  const std::lock_guard lock(lock_);
  double& end = streams_[{stream.device_index(), stream.id()}];
  end = std::max(end, time);
}

void Clock::block_host(double time) {
  const std::lock_guard lock(lock_);
  host_ = std::max(host_, time);
}

double Clock::ready(c10::Device device) {
  const std::lock_guard lock(lock_);
  return std::max(host_, streams_[{device.index(), current_stream(device).id()}]);
}

void Clock::wait_for_rank(c10::Device device, double time) {
  constexpr size_t kMaxWaits = 100'000;
  const double start = ready(device);
  if (time <= start) return;
  wait(current_stream(device), time);
  const std::lock_guard lock(lock_);
  if (waits_.size() < kMaxWaits) waits_.emplace_back(device.index(), start, time);
  if (time > now()) latest_.store(time, std::memory_order_relaxed);
}

std::vector<std::tuple<int, double, double>> Clock::waits_for_ranks() {
  const std::lock_guard lock(lock_);
  return waits_;
}

TimeEstimate Clock::estimate(bool with_modules) {
  const std::lock_guard lock(lock_);
  TimeEstimate total{now(), flops_, bytes_communicated_};
  if (with_modules) total.modules.assign(modules_.begin(), modules_.end());
  std::ranges::sort(total.modules, [](const auto& a, const auto& b) {
    return std::tie(b.second, a.first) < std::tie(a.second, b.first);
  });
  return total;
}

}  // namespace fake_tensor::dispatch
