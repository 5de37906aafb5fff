#include "dispatch/distributed/work.h"

#include "dispatch/compat/per_thread.h"
#include "dispatch/device/machine.h"

namespace fake_tensor::dispatch {
namespace {

// The transfers of this thread that may still be under way.
auto& unfinished() { return compat::per_thread<std::vector<c10::intrusive_ptr<CollectiveWork>>>(); }

const Plan& running_collective() {
  if (const Caller* caller = Caller::innermost()) return caller->plan;
  return plan_for(c10::Dispatcher::singleton().findSchemaOrThrow("c10d::recv_", ""));
}

}  // namespace

InsideBackend::InsideBackend(const std::shared_ptr<Mode>& mode)
    : resumed_(is_faking() ? std::nullopt : std::make_optional<Scope>(Scope::Kind::kResumed, mode)),
      hidden_(running_collective(), Caller::Calls::kOnlyFindShapes),
      keys_(c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset |
            c10::python_ks) {}

c10::intrusive_ptr<CollectiveWork> CollectiveWork::make(std::shared_ptr<Mode> mode,
                                                        std::vector<at::Tensor> results,
                                                        Races::Progress progress,
                                                        std::vector<Channel::Transfer> transfers) {
  auto work = c10::make_intrusive<CollectiveWork>();
  work->mode_ = std::move(mode);
  work->results_ = std::move(results);
  work->progress_ = std::move(progress);
  work->transfers_ = std::move(transfers);
  if (work->transfers_.empty()) return work;
  unfinished().push_back(work);
  machine_of(*work->mode_).before_synchronize = &finish_all;
  return work;
}

c10::intrusive_ptr<CollectiveWork> CollectiveWork::of_all(
    std::shared_ptr<Mode> mode, std::vector<c10::intrusive_ptr<CollectiveWork>> works) {
  auto whole = make(std::move(mode), {}, {});
  whole->parts_ = std::move(works);
  return whole;
}

void CollectiveWork::finish_all() {
  for (const auto& work : std::exchange(unfinished(), {})) work->join(/*after_backward=*/false);
}

void CollectiveWork::finish_transfers() {
  if (transfers_.empty()) return;
  const InsideBackend inside(mode_);
  const auto transfers = std::exchange(transfers_, {});
  std::erase_if(unfinished(), [](const auto& work) { return work->transfers_.empty(); });
  for (const Channel::Transfer& transfer : transfers) transfer.finish();
}

void CollectiveWork::join(bool after_backward) {
  for (const auto& part : parts_) part->join(after_backward);
  finish_transfers();
  if (timing != nullptr) machine_of(*mode_).clock.wait(*timing, after_backward);
  for (const at::Tensor& result : results_) {
    if (result.is_cuda()) machine_of(*mode_).races.wait(current_stream(result.device()), progress_);
  }
}

bool CollectiveWork::wait(std::chrono::milliseconds /*timeout*/) {
  join(/*after_backward=*/false);
  return true;
}

bool CollectiveWork::isCompleted() {
  if (!std::ranges::all_of(parts_, [](const auto& part) { return part->isCompleted(); }) ||
      !std::ranges::all_of(transfers_, [](const auto& transfer) { return transfer.is_ready(); })) {
    return false;
  }
  finish_transfers();
  machine_of(*mode_).races.wait(std::nullopt, progress_);
  return true;
}

c10::intrusive_ptr<c10::ivalue::Future> CollectiveWork::getFuture() {
  join(/*after_backward=*/true);
  auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
  future->markCompleted(results_);
  return future;
}

}  // namespace fake_tensor::dispatch
