#include "dispatch/distributed/job.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <torch/csrc/distributed/c10d/FileStore.hpp>

#include "dispatch/device/machine.h"

namespace fake_tensor::dispatch {
namespace {

using namespace std::chrono_literals;

// A shorter wait is the usual kind, and nothing is checked during it.
constexpr auto kLookAround = 250ms;
// A rank may also wait for something that no backend sees, such as a file.
constexpr auto kGiveUp = 30min;

std::string key_of(std::string_view fact, int rank) { return c10::str(fact, "/", rank); }

// One that has ended stays a zombie until its parent looks.
bool is_alive(const std::string& process) {
  std::string status;
  std::getline(std::ifstream("/proc/" + process + "/stat"), status);
  return !status.empty() && status.at(status.rfind(')') + 2) != 'Z';
}

}  // namespace

std::string at_user_line() {
  const std::string line = user_location();
  return line.empty() ? line : " at " + line;
}

// A job that torchrun has restarted finds the old one's keys in `store`. So each rank leaves a
// ticket in the file, and trusts that file once the first rank has signed the ticket.
StorePtr outlasting_store(c10d::Store& store, int rank, int size) {
  const std::string key = "fake_tensor file";
  std::string path = (std::filesystem::temp_directory_path() / "fake-tensor-ranks-XXXXXX").string();
  const auto pause = [] {
    std::this_thread::sleep_for(5ms);
    host().check_interrupt();
  };
  StorePtr file;
  if (rank == 0) {
    TORCH_CHECK(close(mkstemp(path.data())) == 0, "cannot make a file like ", path);
    file = c10::make_intrusive<c10d::FileStore>(path, size);
    store.set(key, path);
    // The others need `store` until they have read this.
    for (int other = 1; other < size; ++other) {
      while (!file->check({key_of("ticket", other)})) pause();
      const std::string ticket = file->get_to_str(key_of("ticket", other));
      file->set("signed " + ticket, "1");
      while (!file->check({"seen " + ticket})) pause();
    }
    return file;
  }
  const std::string ticket =
      c10::str(rank, " ", std::chrono::steady_clock::now().time_since_epoch().count());
  for (; !file || !file->check({"signed " + ticket}); pause()) {
    const std::string latest = store.get_to_str(key);
    if (std::exchange(path, latest) == latest || !std::filesystem::exists(path)) continue;
    file = c10::make_intrusive<c10d::FileStore>(path, size);
    file->set(key_of("ticket", rank), ticket);
  }
  file->set("seen " + ticket, "1");
  return file;
}

Job::Job(StorePtr its_store, int own_rank, Launcher its_launcher)
    : store(std::move(its_store)),
      rank(own_rank),
      launcher(std::move(its_launcher)),
      mode(current_mode()->shared_from_this()) {
  mode->reaches_groups = true;
  store->set(key_of("process", rank), std::to_string(getpid()));
}

bool Job::runs(int other) const {
  return all_run() || std::ranges::count(launcher.running(), other) > 0;
}

std::optional<std::string> Job::find(const std::string& key) {
  return store->check({key}) ? std::optional(store->get_to_str(key)) : std::nullopt;
}

void Job::leave(const std::string& group) {
  store->set(key_of(group + "/left", rank), "has destroyed that group" + at_user_line());
}

void Job::stop() { store->set(key_of("stopped", rank), "1"); }

std::optional<std::string> Job::end_of(int other, const std::string& group) {
  if (auto left = find(key_of(group + "/left", other))) return left;
  const std::optional<std::string> process = find(key_of("process", other));
  const bool has_ended =
      process ? !is_alive(*process) : launcher.has_ended && launcher.has_ended(other);
  return has_ended ? std::optional("has ended") : std::nullopt;
}

std::optional<std::string> Job::circle_of_waits() {
  std::string story;
  std::vector<std::string> keys;
  std::vector<int> seen;
  for (int next = rank; std::ranges::count(seen, next) == 0;) {
    seen.push_back(next);
    const std::vector<std::string> wait =
        absl::StrSplit(find(key_of("waits", next)).value_or(""), absl::MaxSplits('\n', 2));
    if (wait.size() < 3) return std::nullopt;
    story += c10::str("\n  rank ", next, " is in ", wait[2], ", and waits for rank ", wait[0]);
    keys.push_back(wait[1]);
    next = std::stoi(wait[0]);
    if (next != rank) continue;
    // A rank whose key has come since then is no longer waiting.
    const auto has_come = [&](const std::string& key) { return store->check({key}); };
    if (std::ranges::none_of(keys, has_come)) return story;
  }
  return std::nullopt;
}

bool Job::wait_for(const std::string& key, int sender, const std::string& group,
                   const std::string& doing) {
  const auto start = std::chrono::steady_clock::now();
  auto next_look = start + kLookAround;
  bool has_told = false;
  const absl::Cleanup waits_no_more = [&] {
    if (has_told && std::uncaught_exceptions() == 0) store->set(key_of("waits", rank), "no");
  };
  for (auto pause = 20us; !store->check({key}); pause = std::min<decltype(pause)>(2 * pause, 4ms)) {
    host().while_blocked([&] { std::this_thread::sleep_for(pause); });
    const auto now = std::chrono::steady_clock::now();
    if (now < next_look) continue;
    next_look = now + kLookAround;
    host().check_interrupt();
    const std::optional<std::string> end = end_of(sender, group);
    if (store->check({key_of("stopped", sender)})) return store->check({key});
    if ((end || now - start > kGiveUp) && !store->check({key})) {
      hang(c10::str("rank ", rank, " is in ", doing, ", and waits for rank ", sender, ", which ",
                    end.value_or("has not come for 30 minutes")));
    }
    // While another thread waits, this rank may well go on.
    if (std::this_thread::get_id() != main_thread_) continue;
    if (!std::exchange(has_told, true))
      store->set(key_of("waits", rank), c10::str(sender, "\n", key, "\n", doing));
    if (const auto story = circle_of_waits()) hang("the ranks wait for each other:" + *story);
  }
  return true;
}

void Job::hang(const std::string& cause) {
  const std::string message = "a real job would hang, since " + cause;
  {
    const std::lock_guard lock(mode->mutex);
    machine_of(*mode).hangs.push_back(message);
  }
  C10_THROW_ERROR(DistBackendError, message);
}

}  // namespace fake_tensor::dispatch
