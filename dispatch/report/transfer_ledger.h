// The ledger of transfers. Those that differ only in size share a row, so a loop adds none.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <tuple>
#include <vector>

#include "dispatch/core/observer.h"
#include "dispatch/device/machine.h"
#include "dispatch/report/timeline.h"
#include "fake_tensor/ledgers.h"

namespace fake_tensor::dispatch {

// Whether torch.compile is at work on this thread. Its own small copies and kernels would be absent
// once its graphs are cached, so they count neither as transfers nor as time.
bool& is_compiling();

class TransferLedger final : public Observer {
 public:
  TransferLedger(Machine& machine, Timeline& timeline) : machine_(machine), timeline_(timeline) {}

  // Enters the copies between devices and the waits that the CUDA kernel would make.
  void on_call(const Event& event) override;

  // Fills in the user's line.
  void add_copy(std::string op, c10::Device source, c10::Device destination, int64_t bytes,
                bool non_blocking);

  // In the order of their first occurrence.
  std::vector<Transfer> rows();
  // What was added since `rows` gave `earlier`.
  std::vector<Transfer> rows_since(const std::vector<Transfer>& earlier);

 private:
  using Key = std::tuple<std::string, std::string, Transfer::Kind, int, int, bool>;

  void add(Transfer transfer);
  void add_copy(const Event& event, const at::Tensor& from, const at::Tensor& to);
  void add_collective(const Event& event);
  void add_step(const Event& event, meta::Step step);

  Machine& machine_;
  Timeline& timeline_;
  SpinLock mutex_;  // protects the members below
  std::vector<Transfer> rows_;
  absl::flat_hash_map<Key, size_t> positions_;
};

}  // namespace fake_tensor::dispatch
