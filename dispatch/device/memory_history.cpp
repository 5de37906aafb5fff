#include "dispatch/device/memory_history.h"

#include <chrono>
#include <mutex>

namespace fake_tensor::dispatch {

void MemoryHistory::record(std::optional<Settings> settings, bool clear) {
  const std::lock_guard lock(lock_);
  on_ = settings.has_value();
  settings_ = std::move(settings).value_or(Settings());
  for (auto& [index, device] : devices_) {
    if (clear || !on_) device.entries.clear();
    // Frees go unseen from now on, and an address may be used again.
    if (!on_) device = {};
  }
}

void MemoryHistory::set_metadata(std::string text) {
  const std::lock_guard lock(lock_);
  metadata_ = std::move(text);
}

std::string MemoryHistory::metadata() {
  const std::lock_guard lock(lock_);
  return metadata_;
}

void MemoryHistory::add(c10::DeviceIndex index, std::span<Entry> entries) {
  using namespace std::chrono;  // NOLINT(google-build-using-namespace)
  std::unique_lock lock(lock_);
  const Settings settings = settings_;
  lock.unlock();
  const bool allocates = entries.back().action == "alloc" || entries.back().action == "oom";
  const bool gathers = settings.stacks >= (allocates ? Stacks::kOfLiveBlocks : Stacks::kOfFrees);
  const Stack stack = gathers ? settings.gather() : nullptr;
  const auto now = duration_cast<microseconds>(system_clock::now().time_since_epoch());
  lock.lock();
  Device& device = devices_[index];
  for (Entry& entry : entries) {
    if (entry.action == "alloc") device.stack_of_block[entry.address] = stack;
    if (entry.action == "free_completed") device.stack_of_block.erase(entry.address);
    if (entry.action == "segment_alloc") device.stack_of_segment[entry.address] = stack;
    if (entry.action == "segment_free") device.stack_of_segment.erase(entry.address);
    if (std::ranges::count(settings.skipped_actions, entry.action) > 0) continue;
    entry.microseconds = now.count();
    entry.metadata = metadata_;
    if (settings.stacks >= Stacks::kOfAllocations) entry.stack = stack;
    device.entries.push_back(std::move(entry));
  }
  while (device.entries.size() > settings.max_entries) device.entries.pop_front();
}

MemoryHistory::Device MemoryHistory::of(c10::DeviceIndex device) {
  const std::lock_guard lock(lock_);
  return devices_[device];
}

}  // namespace fake_tensor::dispatch
