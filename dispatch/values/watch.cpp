#include "dispatch/values/watch.h"

#include <absl/container/flat_hash_map.h>
#include <absl/hash/hash.h>
#include <c10/core/CPUAllocator.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>

#include "dispatch/core/locks.h"

namespace fake_tensor::dispatch {

struct Watch::FirstWrite {
  ~FirstWrite();

  const c10::StorageImpl* storage;
  std::optional<size_t> hash_before;  // set when the hook has run
};

struct Watch::MappedFile {
  using Stamp = std::tuple<ino_t, off_t, time_t, long>;

  static std::optional<Stamp> stamp_of(const std::string& path) {
    struct stat file {};
    if (stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) return std::nullopt;
    return Stamp(file.st_ino, file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
  }

  // A file that was removed, or replaced by another, stays as it was for those who have mapped it.
  bool has_changed() const {
    const std::optional<Stamp> now = stamp_of(path);
    return now && std::get<0>(*now) == std::get<0>(stamp) && *now != stamp;
  }

  uintptr_t begin;
  uintptr_t end;
  std::string path;
  Stamp stamp;
};

namespace {

struct Registry {
  Lock lock;  // also guards each FirstWrite
  absl::flat_hash_map<const c10::StorageImpl*, std::weak_ptr<Watch::FirstWrite>> hooked;
  // Its watches keep it mapped. The weights of a checkpoint come one after the other.
  std::weak_ptr<Watch::MappedFile> last_file;
};

Registry& registry() {
  static auto* const instance = new Registry();
  return *instance;
}

uint32_t version_of(const c10::VariableVersion& counter) {
  return counter.enabled() ? counter.current_version() : 0;
}

// The kernel reads the new signal mask before it finds that there is no such action as -1.
bool can_read_last_byte(const c10::StorageImpl& real) {
  if (real.nbytes() == 0 || real.resizable() || !real.device().is_cpu()) return true;
  const uintptr_t word = (reinterpret_cast<uintptr_t>(real.data()) + real.nbytes() - 1) / 8 * 8;
  return syscall(SYS_rt_sigprocmask, -1, word, nullptr, 8) == 0 || errno != EFAULT;
}

size_t hash_of_bytes(const c10::StorageImpl& real, const Spans& spans) {
  size_t hash = real.nbytes();
  if (spans.empty() || !can_read_last_byte(real)) return hash;
  const std::string_view bytes(static_cast<const char*>(real.data()), real.nbytes());
  for (const auto [begin, end] : spans) {
    if (begin < bytes.size()) hash = absl::HashOf(hash, bytes.substr(begin, end - begin));
  }
  return hash;
}

// Catches most writes through a pointer that was taken before the hook was set.
Spans sample_of(size_t bytes) {
  constexpr size_t kSamples = 32;
  constexpr size_t kSampleBytes = 8;
  const size_t step = std::max(bytes / kSamples / kSampleBytes, size_t{1}) * kSampleBytes;
  Spans spans;
  spans.reserve(bytes / step + 1);
  for (size_t at = 0; at < bytes; at += step) spans.push_back({at, at + kSampleBytes});
  return spans;
}

// libtorch removes the hook afterwards.
void before_first_write(c10::StorageImpl* real) {
  const std::lock_guard lock(registry().lock);
  const auto found = registry().hooked.extract(real);
  if (const auto first_write = found.empty() ? nullptr : found.mapped().lock()) {
    first_write->hash_before = hash_of_bytes(*real, {{0, real->nbytes()}});
  }
}

std::shared_ptr<Watch::FirstWrite> hook(c10::StorageImpl& real) {
  const std::lock_guard lock(registry().lock);
  std::shared_ptr<Watch::FirstWrite> first_write = registry().hooked[&real].lock();
  if (first_write == nullptr) {
    first_write = std::make_shared<Watch::FirstWrite>(&real);
    registry().hooked[&real] = first_write;
  }
  if (!real.has_materializer()) real.set_materializer(&before_first_write);
  return first_write;
}

// Null unless PyTorch has mapped a file here, in a way that others' writes cannot reach but through
// the file. Memory from NumPy and from_blob has a std::function for its deleter, or none.
std::shared_ptr<Watch::MappedFile> file_behind(const c10::Storage& real) {
  static const c10::DeleterFnPtr borrowed = c10::InefficientStdFunctionContext::makeDataPtr(
                                                nullptr, [](void*) {}, c10::kCPU)
                                                .get_deleter();
  const c10::DataPtr& pointer = real.data_ptr();
  if (pointer.get_context() == nullptr || pointer.get_deleter() == borrowed ||
      pointer.get_deleter() == c10::GetCPUAllocator()->raw_deleter()) {
    return nullptr;
  }
  const auto address = reinterpret_cast<uintptr_t>(pointer.get());
  const std::lock_guard lock(registry().lock);
  std::shared_ptr<Watch::MappedFile> file = registry().last_file.lock();
  if (file != nullptr && file->begin <= address && address < file->end && !file->has_changed()) {
    return file;
  }
  // Each line reads "begin-end permissions offset device inode path".
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    char* rest = nullptr;
    const uintptr_t begin = std::strtoull(line.c_str(), &rest, 16);
    const uintptr_t end = std::strtoull(rest + 1, &rest, 16);
    if (address < begin || address >= end) continue;
    const std::string path = line.substr(std::min(line.find('/'), line.size()));
    const auto stamp = Watch::MappedFile::stamp_of(path);
    if (!stamp || rest[std::size("rwxp") - 1] != 'p') return nullptr;
    file = std::make_shared<Watch::MappedFile>(Watch::MappedFile{begin, end, path, *stamp});
    registry().last_file = file;
    return file;
  }
  return nullptr;
}

}  // namespace

// A checkpoint that was read has no allocator. One with an allocator that cannot be resized was
// given to NumPy.
bool is_private_to_pytorch(const c10::Storage& real) {
  return real.resizable() || !real.device().is_cpu() ||
         (real.allocator() == nullptr &&
          real.data_ptr().get_deleter() == c10::GetCPUAllocator()->raw_deleter());
}

bool is_readable(const c10::Storage& real) {
  return can_read_last_byte(*real.unsafeGetStorageImpl());
}

bool needs_hashing(const c10::Storage& real) {
  return !is_private_to_pytorch(real) && file_behind(real) == nullptr;
}

Watch::FirstWrite::~FirstWrite() {
  const std::lock_guard lock(registry().lock);
  const auto found = registry().hooked.find(storage);
  if (found != registry().hooked.end() && found->second.expired()) registry().hooked.erase(found);
}

Watch::Watch(const c10::Storage& real, c10::VariableVersion counter, Spans spans)
    : counter_(std::move(counter)), version_(version_of(counter_)) {
  if (real.device().is_cpu() && real.data() != nullptr) {
    const bool is_private = is_private_to_pytorch(real);
    if (!is_private) file_ = file_behind(real);
    if (is_private || is_file()) first_write_ = hook(*real.unsafeGetStorageImpl());
    is_sampled_ = is_private;  // even a sample would page a file in
    if (!is_private && !is_file()) spans_ = std::move(spans);
  }
  hash_ = hash_now(real);
}

size_t Watch::hash_now(const c10::Storage& real) const {
  return hash_of_bytes(*real.unsafeGetStorageImpl(),
                       is_sampled_ ? sample_of(real.nbytes()) : spans_);
}

Watch::~Watch() = default;

const char* Watch::change_to(const c10::Storage& real) const {
  if (!is_readable(real) || (is_file() && file_->has_changed())) {
    return "is mapped from a file that was overwritten";
  }
  const c10::StorageImpl& bytes = *real.unsafeGetStorageImpl();
  const std::lock_guard lock(registry().lock);
  bool same = version_of(counter_) == version_ && hash_now(real) == hash_;
  if (same && first_write_ != nullptr && first_write_->hash_before) {
    same = first_write_->hash_before == hash_of_bytes(bytes, {{0, real.nbytes()}});
  }
  return same ? nullptr : "was written to";
}

bool Watch::is_hashed() const {
  const std::lock_guard lock(registry().lock);
  return first_write_ == nullptr || first_write_->hash_before.has_value();
}

}  // namespace fake_tensor::dispatch
