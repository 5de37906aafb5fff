// Who holds each block of one device, and who did at its peaks. Its owner has to lock it.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>

#include "dispatch/core/host.h"
#include "dispatch/core/plan.h"
#include "fake_tensor/ledgers.h"

namespace fake_tensor::dispatch {

class MemoryHolders {
 public:
  using Category = PeakMemory::Category;

  struct Holder {
    int64_t bytes = 0;
    uint64_t birth = 0;  // how many allocations came before. Zero if it is older than the profile.
    Category category = PeakMemory::kOther;
    Site site{};
  };

  // `allocated` is the device's total afterwards.
  void add(const void* block, int64_t bytes, int64_t allocated, Site site, const Plan* op);
  void remove(const void* block);

  // A block that is older than the profile is entered now.
  Holder& of(const void* block, int64_t bytes);
  void classify(Holder& holder, Category category);

  uint64_t births() const { return births_; }
  PeakMemory::Categories now(int64_t allocated) const;

  // Each window has a peak of its own, from the moment when it was opened.
  void open(int window, int64_t allocated);
  void close(int window) { peaks_.erase(window); }
  PeakMemory peak(int window) const;

 private:
  // Its holders are the live ones that were born by then, and those freed since.
  struct Peak {
    int64_t allocated = 0;
    uint64_t births = 0;
    Site site{};
    const Plan* op = nullptr;
    std::vector<Holder> freed{};
  };

  absl::flat_hash_map<const void*, Holder> live_;
  PeakMemory::Categories totals_{};
  uint64_t births_ = 0;
  std::map<int, Peak> peaks_;
};

}  // namespace fake_tensor::dispatch
