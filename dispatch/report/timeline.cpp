#include "dispatch/report/timeline.h"

#include <algorithm>
#include <chrono>
#include <span>

namespace fake_tensor::dispatch {
namespace {

constexpr size_t kMaxSamples = size_t{1} << 15;
constexpr size_t kMaxEvents = 100'000;

}  // namespace

void Timeline::thin(std::vector<Sample>& samples, size_t first, size_t stride) {
  size_t kept = first;
  for (size_t start = first; start < samples.size(); start += stride) {
    const auto group = std::span(samples).subspan(start, std::min(stride, samples.size() - start));
    const auto [low, high] = std::ranges::minmax_element(group, {}, &Sample::allocated);
    const Sample earlier = *std::min(low, high);
    const Sample later = *std::max(low, high);
    samples[kept++] = earlier;
    if (group.size() > 1) samples[kept++] = later;
  }
  samples.resize(kept);
}

void Timeline::add(c10::DeviceIndex device, const Sample& sample) {
  const std::lock_guard lock(mutex_);
  Series& series = series_[device];
  series.samples.push_back(sample);
  if (series.samples.size() - series.settled < series.stride) return;
  thin(series.samples, series.settled, series.stride);
  if (series.samples.size() == kMaxSamples) {
    thin(series.samples, 0, 4);
    series.stride = std::min(2 * series.stride, kMaxSamples);
  }
  series.settled = series.samples.size();
}

void Timeline::add_transfer(double microseconds, size_t row, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (events_.size() < kMaxEvents) events_.emplace_back(microseconds, row, bytes);
}

void Timeline::add_reserved(int device, int64_t bytes) {
  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
  const std::lock_guard lock(mutex_);
  if (reserved_.size() < kMaxEvents) reserved_.emplace_back(now.count(), device, bytes);
}

std::vector<Timeline::Reserved> Timeline::reserved() {
  const std::lock_guard lock(mutex_);
  return reserved_;
}

std::vector<Timeline::Sample> Timeline::samples(int device) {
  const std::lock_guard lock(mutex_);
  return series_[device].samples;
}

std::vector<Timeline::Event> Timeline::events() {
  const std::lock_guard lock(mutex_);
  return events_;
}

}  // namespace fake_tensor::dispatch
