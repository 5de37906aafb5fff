// What a collective returns. Its values are there at once, except those of a receive.
#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "dispatch/device/races.h"
#include "dispatch/distributed/channel.h"

namespace fake_tensor::dispatch {

// While one lives, operators only move values about: no ledger, mode or autograd sees them.
class InsideBackend {
 public:
  explicit InsideBackend(const std::shared_ptr<Mode>& mode);

 private:
  std::optional<Scope> resumed_;
  Caller hidden_;
  c10::impl::ExcludeDispatchKeyGuard keys_;
};

class CollectiveWork final : public c10d::Work {
 public:
  // `progress` is that of the stream which it ran on.
  static c10::intrusive_ptr<CollectiveWork> make(std::shared_ptr<Mode> mode,
                                                 std::vector<at::Tensor> results,
                                                 Races::Progress progress,
                                                 std::vector<Channel::Transfer> transfers = {});
  // One for all of these, which have run on one stream.
  static c10::intrusive_ptr<CollectiveWork> of_all(
      std::shared_ptr<Mode> mode, std::vector<c10::intrusive_ptr<CollectiveWork>> works);

  bool wait(std::chrono::milliseconds timeout) override;
  void synchronize() override { wait(kNoTimeout); }
  void blockCurrentStream() override { wait(kNoTimeout); }
  bool isCompleted() override;
  std::vector<at::Tensor> result() override { return results_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;

  std::shared_ptr<Clock::Collective> timing;

 private:
  void join(bool after_backward);
  void finish_transfers();
  static void finish_all();

  std::shared_ptr<Mode> mode_;
  std::vector<at::Tensor> results_;
  Races::Progress progress_;
  std::vector<Channel::Transfer> transfers_;
  std::vector<c10::intrusive_ptr<CollectiveWork>> parts_;
};

}  // namespace fake_tensor::dispatch
