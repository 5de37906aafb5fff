// One rank's view of a job: a store that all ranks share, which of them run, and who waits for
// whom.
#pragma once

#include <functional>
#include <optional>
#include <thread>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "dispatch/core/mode.h"

namespace c10d {
class Backend;
}  // namespace c10d

namespace fake_tensor::dispatch {

using StorePtr = c10::intrusive_ptr<c10d::Store>;

// What only the code that started the ranks knows. Each member may be empty.
struct Launcher {
  // The ranks that run, unless all do, and a way to start another.
  std::function<std::vector<int>()> running{};
  std::function<void(int rank)> start{};
  // Asked about a rank that has not joined the job yet.
  std::function<bool(int rank)> has_ended{};
  // Large tensors go through such a group, and not through the store.
  std::function<c10::intrusive_ptr<c10d::Backend>(const StorePtr&, int rank, int size)> new_gloo{};
};

// A TCPStore ends with its rank, while others may still have to read. So the ranks agree through
// `store` on a FileStore.
StorePtr outlasting_store(c10d::Store& store, int rank, int size);

class Job {
 public:
  // The calling thread must be in a mode.
  Job(StorePtr its_store, int own_rank, Launcher its_launcher = {});

  bool all_run() const { return !launcher.running; }
  bool runs(int other) const;

  // Waits until `sender` has set the key. False if that rank was stopped first. Throws if the wait
  // would never end. `doing` says what this rank is in, as "all_reduce of 4 Float at train.py:7".
  bool wait_for(const std::string& key, int sender, const std::string& group,
                const std::string& doing);

  // Tell the others that this rank will set no more keys: for one group, or because a dry run has
  // seen enough of it.
  void leave(const std::string& group);
  void stop();

  // Throws, and keeps the error for the verdict.
  [[noreturn]] void hang(const std::string& cause);

  const StorePtr store;
  const int rank;
  const Launcher launcher;
  const std::shared_ptr<Mode> mode;

 private:
  std::optional<std::string> find(const std::string& key);
  // How the rank has ended, or left the group, if it has.
  std::optional<std::string> end_of(int other, const std::string& group);
  // What each rank is in, if they wait for each other in a circle that includes this one.
  std::optional<std::string> circle_of_waits();

  const std::thread::id main_thread_ = std::this_thread::get_id();
};

// " at train.py:7", or nothing where the line is not known.
std::string at_user_line();

}  // namespace fake_tensor::dispatch
