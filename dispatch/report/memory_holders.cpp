#include "dispatch/report/memory_holders.h"

#include <numeric>

#include "dispatch/device/caching_allocator.h"

namespace fake_tensor::dispatch {
namespace {

// What no holder accounts for is "other".
PeakMemory::Categories adding_up_to(int64_t allocated, PeakMemory::Categories bytes) {
  bytes[PeakMemory::kOther] += allocated - std::reduce(bytes.begin(), bytes.end());
  return bytes;
}

auto largest_first(const std::map<std::string_view, int64_t>& bytes) {
  std::vector<std::pair<std::string, int64_t>> rows(bytes.begin(), bytes.end());
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.second; });
  return rows;
}

}  // namespace

void MemoryHolders::add(const void* block, int64_t bytes, int64_t allocated, Site site,
                        const Plan* op) {
  live_[block] = {bytes, ++births_, PeakMemory::kTemporaries, site};
  totals_[PeakMemory::kTemporaries] += bytes;
  for (auto& [window, peak] : peaks_) {
    if (allocated > peak.allocated) peak = {allocated, births_, site, op};
  }
}

void MemoryHolders::remove(const void* block) {
  const auto found = live_.find(block);
  if (found == live_.end()) return;
  const Holder& holder = found->second;
  totals_[holder.category] -= holder.bytes;
  for (auto& [window, peak] : peaks_) {
    if (holder.birth <= peak.births) peak.freed.push_back(holder);
  }
  live_.erase(found);
}

MemoryHolders::Holder& MemoryHolders::of(const void* block, int64_t bytes) {
  const auto [entry, is_new] = live_.try_emplace(block, Holder{bytes});
  if (is_new) totals_[PeakMemory::kOther] += bytes;
  return entry->second;
}

void MemoryHolders::classify(Holder& holder, Category category) {
  totals_[std::exchange(holder.category, category)] -= holder.bytes;
  totals_[category] += holder.bytes;
}

PeakMemory::Categories MemoryHolders::now(int64_t allocated) const {
  return adding_up_to(allocated, totals_);
}

void MemoryHolders::open(int window, int64_t allocated) { peaks_[window] = {allocated, births_}; }

PeakMemory MemoryHolders::peak(int window) const {
  const Peak& peak = peaks_.at(window);
  PeakMemory::Categories categories{};
  std::map<std::string_view, int64_t> modules;
  std::map<std::string_view, int64_t> lines;
  const auto count = [&](const Holder& holder) {
    categories[holder.category] += holder.bytes;
    if (holder.site.module != nullptr) modules[holder.site.module] += holder.bytes;
    if (holder.site.line != nullptr) lines[holder.site.line] += holder.bytes;
  };
  std::ranges::for_each(peak.freed, count);
  for (const auto& [block, holder] : live_) {
    if (holder.birth <= peak.births) count(holder);
  }
  return {peak.allocated,
          adding_up_to(peak.allocated, categories),
          largest_first(modules),
          largest_first(lines),
          peak.op != nullptr ? peak.op->name : "",
          peak.site.line != nullptr ? peak.site.line : ""};
}

}  // namespace fake_tensor::dispatch

std::ostream& fake_tensor::operator<<(std::ostream& stream, const PeakMemory& peak) {
  using dispatch::format_bytes;
  stream << format_bytes(peak.allocated);
  if (!peak.op.empty()) stream << " in " << peak.op;
  if (!peak.location.empty()) stream << " at " << peak.location;
  for (size_t category = 0; category < peak.categories.size(); ++category) {
    if (peak.categories[category] == 0) continue;
    stream << "\n  " << PeakMemory::kCategoryNames[category] << ": "
           << format_bytes(peak.categories[category]);
  }
  constexpr size_t kShown = 3;
  for (const auto* rows : {&peak.modules, &peak.lines}) {
    for (size_t row = 0; row < std::min(rows->size(), kShown); ++row) {
      stream << "\n  " << format_bytes((*rows)[row].second)
             << (rows == &peak.modules ? " in " : " from ") << (*rows)[row].first;
    }
  }
  return stream;
}
