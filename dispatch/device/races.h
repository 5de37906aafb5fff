// Finds memory that two streams, or a stream and the host, use with no wait between them.
//
// Each launch gets the next number. A stream knows, for every other, the last launch that it has
// waited for, and so does the host. A use is safe if the user knows of each earlier one that it
// conflicts with.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_map.h>

#include "dispatch/core/observer.h"

namespace fake_tensor::dispatch {

class Races final : public Observer {
 public:
  // For each stream, the last of its launches that has ended by some point.
  using Progress = absl::flat_hash_map<c10::Stream, int64_t>;

  explicit Races(bool is_on) : is_on_(is_on) {}

  void on_call(const Event& event) override;

  // Throws if this use races with an earlier one. With no stream, it is the host's.
  void check(const at::Tensor& tensor, std::optional<c10::Stream> stream, bool writes,
             std::string_view op);
  // Checks a kernel's use, and remembers it. `op` must outlive the machine.
  void launch(const at::Tensor& tensor, c10::Stream stream, bool writes, std::string_view op);
  // False while nothing that the host does can race.
  bool has_host_memory_in_use() const { return uses_host_memory_.load(std::memory_order_relaxed); }

  // As for an event. With no stream, it is the host that waits.
  Progress record(c10::Stream stream);
  void wait(std::optional<c10::Stream> stream, const Progress& progress);
  void synchronize(c10::Stream stream) { wait(std::nullopt, record(stream)); }
  void synchronize(c10::DeviceIndex device);

  // As Tensor.record_stream: the allocator holds the memory back for that stream.
  void record_stream(const c10::DataPtr& memory, c10::Stream stream);
  // For a storage that gives up its memory and lives on.
  void note_free(const c10::Storage& storage);

 private:
  // The bytes of a storage that a tensor sees.
  struct Region {
    static Region of(const at::Tensor& tensor);
    bool covers(const Region& other) const;
    bool overlaps(const Region& other) const;

    int64_t begin = 0;
    int64_t end = INT64_MAX;
    // Sizes and strides in bytes, the last for one element. Empty if it has no gaps.
    std::vector<std::pair<int64_t, int64_t>> steps{};
  };
  struct Use {
    c10::Stream stream;
    int64_t launch;
    bool writes;
    std::string_view op;
    const char* line;
    Region region;
    // It was of an earlier tensor, whose memory this one may have been given.
    bool before_free = false;
  };
  struct Memory {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    // Of the allocator. Memory that is freed goes back there, for that stream's next tensors.
    std::optional<int64_t> pool;
    std::vector<Use> uses{};
    std::vector<c10::Stream> recorded{};
    bool is_watched = false;
  };

  // The caller of these holds the lock.
  Memory& memory_of(const c10::Storage& storage);
  void release(Memory& memory);
  bool has_ended(const Use& use, std::optional<c10::Stream> for_stream) const;
  void check(const Memory& memory, const Use& use, bool on_host) const;
  void add(const at::Tensor& tensor, c10::Stream stream, bool writes, std::string_view op,
           const char* line);

  const bool is_on_;
  std::atomic<bool> uses_host_memory_ = false;
  Lock lock_;  // protects the members below
  int64_t launches_ = 0;
  Progress host_;
  absl::flat_hash_map<c10::Stream, Progress> streams_;
  absl::node_hash_map<const c10::DataPtr*, Memory> memories_;
  size_t sweep_at_ = 0;
  std::vector<Memory*> watched_;  // those that another stream than their pool's has used
  std::vector<std::pair<int64_t, Use>> freed_;  // each with its pool
};

}  // namespace fake_tensor::dispatch
