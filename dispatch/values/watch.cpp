#include "dispatch/values/watch.h"

#include <absl/hash/hash.h>
#include <c10/core/CPUAllocator.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>

#include "dispatch/core/locks.h"

namespace fake_tensor::dispatch {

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

// Its watches keep it mapped. The weights of a checkpoint come one after the other.
struct LastFile {
  Lock lock;
  std::weak_ptr<Watch::MappedFile> file;
};

LastFile& last_file() {
  static auto* const instance = new LastFile();
  return *instance;
}

// A checkpoint that was read has no allocator. One with an allocator that cannot be resized was
// given to NumPy.
bool is_private_to_pytorch(const c10::Storage& real) {
  return real.resizable() || !real.device().is_cpu() ||
         (real.allocator() == nullptr &&
          real.data_ptr().get_deleter() == c10::GetCPUAllocator()->raw_deleter());
}

// The file stays open, since a process that gives up its privileges may not open it again.
int page_map() {
  static uint32_t process = 0;
  static int descriptor = -1;
  const std::lock_guard lock(last_file().lock);
  if (process != fork_depth) {
    process = fork_depth;
    descriptor = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  }
  return descriptor;
}

// The kernel says of each page whether it is still the file's. Those at both ends are hashed in any
// case, since a write to a neighbouring tensor would make them look changed.
size_t hash_of_written_pages(std::string_view bytes) {
  static const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  constexpr uint64_t kInMemory = uint64_t{3} << 62;  // or swapped out
  constexpr uint64_t kOfFile = uint64_t{1} << 61;
  const auto address = reinterpret_cast<uintptr_t>(bytes.data());
  const size_t head = std::min(page - address % page, bytes.size());
  std::vector<uint64_t> pages((bytes.size() - head) / page, kInMemory);
  const auto first = static_cast<off_t>((address + head) / page * sizeof(uint64_t));
  std::ignore = pread(page_map(), pages.data(), pages.size() * sizeof(uint64_t), first);
  size_t hash = absl::HashOf(bytes.substr(0, head), bytes.substr(head + pages.size() * page));
  for (size_t index = 0; index < pages.size(); ++index) {
    if ((pages[index] & kInMemory) == 0 || (pages[index] & kOfFile) != 0) continue;
    hash = absl::HashOf(hash, index, bytes.substr(head + index * page, page));
  }
  return hash;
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
  const std::lock_guard lock(last_file().lock);
  std::shared_ptr<Watch::MappedFile> file = last_file().file.lock();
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
    last_file().file = file;
    return file;
  }
  return nullptr;
}

}  // namespace

bool is_foreign(const c10::Storage& real) {
  return !is_private_to_pytorch(real) && file_behind(real) == nullptr;
}

// The kernel reads the new signal mask before it finds that there is no such action as -1.
bool is_readable(const c10::Storage& real) {
  if (real.nbytes() == 0 || real.resizable() || !real.device().is_cpu()) return true;
  const uintptr_t word = (reinterpret_cast<uintptr_t>(real.data()) + real.nbytes() - 1) / 8 * 8;
  return syscall(SYS_rt_sigprocmask, -1, word, nullptr, 8) == 0 || errno != EFAULT;
}

Watch::Watch(const c10::Storage& real, Spans spans)
    : spans_(std::move(spans)),
      file_(is_private_to_pytorch(real) ? nullptr : file_behind(real)),
      hash_(is_readable(real) ? hash_now(real) : 0) {}

size_t Watch::hash_now(const c10::Storage& real) const {
  size_t hash = real.nbytes();
  if (!real.device().is_cpu() || real.data() == nullptr) return hash;
  const std::string_view all(static_cast<const char*>(real.data()), real.nbytes());
  for (const auto [begin, end] : spans_) {
    const std::string_view bytes = all.substr(std::min(begin, all.size()), end - begin);
    hash = is_file() ? absl::HashOf(hash, hash_of_written_pages(bytes)) : absl::HashOf(hash, bytes);
  }
  return hash;
}

const char* Watch::change_to(const c10::Storage& real) const {
  if (!is_readable(real) || (is_file() && file_->has_changed())) {
    return "is mapped from a file that was overwritten";
  }
  return hash_now(real) == hash_ ? nullptr : "was written to";
}

}  // namespace fake_tensor::dispatch
