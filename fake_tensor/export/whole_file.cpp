#include "fake_tensor/export/whole_file.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

namespace fake_tensor::archive {
namespace {

namespace fs = std::filesystem;
using Status = struct stat;

bool is_open_for_writing(const Status& file) {
  std::error_code without_proc;
  for (const auto& entry : fs::directory_iterator("/proc/self/fd", without_proc)) {
    const int descriptor = std::stoi(entry.path().filename());
    Status held{};
    if (fstat(descriptor, &held) == 0 && held.st_dev == file.st_dev && held.st_ino == file.st_ino &&
        (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDONLY) {
      return true;
    }
  }
  return false;
}

// By inode or by name, since on an overlay file system the listed device is not that of stat.
bool is_mapped(const Status& file, const fs::path& path) {
  std::error_code nameless;
  const std::string inode = c10::str(' ', file.st_ino, ' ');
  const std::string name = c10::str(' ', fs::canonical(path, nameless).native());
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(inode) != std::string::npos || (!nameless && line.ends_with(name))) return true;
  }
  return false;
}

}  // namespace

WholeFile::WholeFile(const fs::path& target)
    : target_(target.is_absolute() ? target : fs::current_path() / target) {
  TORCH_CHECK_VALUE(target.native().find('\0') == std::string::npos,
                    "save: a path cannot hold a null character");
  Status old{};
  const bool exists = stat(target_.c_str(), &old) == 0;
  check(exists ? faccessat(AT_FDCWD, target_.c_str(), W_OK, AT_EACCESS) == 0 : errno == ENOENT);
  if (!exists || (S_ISREG(old.st_mode) && old.st_nlink > 0)) resolved_ = target_;
  while (fs::is_symlink(resolved_)) resolved_.replace_filename(fs::read_symlink(resolved_));
  // The draft gets a folder, since PyTorch names the folder inside an archive after the file.
  std::string folder = resolved_.parent_path() / ".saving-XXXXXX";
  if (resolved_.empty() || mkdtemp(folder.data()) == nullptr) {
    check(exists, errno == ENOENT ? ". Parent directory does not exist." : "");
    folder = fs::temp_directory_path() / ".saving-XXXXXX";
    check(mkdtemp(folder.data()) != nullptr, ". Set TMPDIR to a folder that can hold a draft.");
  }
  draft_ = folder / (resolved_.empty() ? "archive.pt2" : resolved_.filename());
}

WholeFile::~WholeFile() {
  std::error_code ignored;
  fs::remove_all(draft_.parent_path(), ignored);
}

void WholeFile::check(bool succeeded, std::string_view advice) const {
  if (succeeded) return;
  const int code = errno;
  const std::string cause = std::generic_category().message(code);
  throw FileError(c10::str("save: cannot write ", target_, ": ", cause, advice), code);
}

void WholeFile::commit() const {
  const auto replace = [&] { return std::rename(draft_.c_str(), resolved_.c_str()) == 0; };
  Status old{};
  if (stat(target_.c_str(), &old) != 0) return check(replace());
  const int draft = open(draft_.c_str(), O_RDONLY | O_CLOEXEC);
  check(draft >= 0);
  const absl::Cleanup closes = [&] { close(draft); };
  if (!S_ISREG(old.st_mode)) return copy_in_place(draft, /*regular=*/false);

  const bool shared = old.st_nlink != 1 || is_open_for_writing(old);
  // Writing in place would change the tensors that were loaded from the target with mmap.
  const bool mapped = is_mapped(old, target_);
  const bool keeps_owner = fchown(draft, old.st_uid, old.st_gid) == 0;
  if (mapped || (keeps_owner && !shared)) {
    fchmod(draft, old.st_mode);
    check(fsync(draft) == 0);
    if (replace()) {
      if (shared) {
        TORCH_WARN(target_, " is memory-mapped: its links and handles keep the old data");
      }
      return;
    }
    check(!mapped, ". It is memory-mapped, so it must be replaced. Save to another path.");
  }
  copy_in_place(draft, /*regular=*/true);
}

void WholeFile::copy_in_place(int draft, bool regular) const {
  const int target = open(target_.c_str(), O_WRONLY | O_CLOEXEC);
  check(target >= 0);
  const absl::Cleanup closes = [&] { close(target); };
  const auto size = static_cast<off_t>(fs::file_size(draft_));
  // A full disk must show before the first old byte is overwritten.
  check(!regular || fallocate(target, FALLOC_FL_KEEP_SIZE, 0, size) == 0 || errno == EOPNOTSUPP);
  std::vector<char> chunk(size_t{1} << 20);
  for (off_t done = 0; done < size;) {
    const ssize_t count = pread(draft, chunk.data(), chunk.size(), done);
    const ssize_t written =
        count > 0 ? TEMP_FAILURE_RETRY(::write(target, chunk.data(), count)) : -1;
    check(written > 0);
    done += written;
  }
  check(!regular || (ftruncate(target, size) == 0 && fsync(target) == 0));
}

}  // namespace fake_tensor::archive
