// A file that is written whole or not at all.
#pragma once

#include <c10/util/Exception.h>

#include <filesystem>

namespace fake_tensor::archive {

struct FileError : c10::Error {
  FileError(std::string message, int number) : c10::Error(std::move(message)), code(number) {}
  int code;  // the errno
};

// The caller writes the draft, and the target stays as it was until `commit`.
class WholeFile {
 public:
  explicit WholeFile(const std::filesystem::path& target);
  ~WholeFile();
  WholeFile(const WholeFile&) = delete;
  WholeFile& operator=(const WholeFile&) = delete;

  const std::filesystem::path& draft() const { return draft_; }
  // Throws a FileError for the current errno, unless `succeeded`.
  void check(bool succeeded, std::string_view advice = "") const;
  // Renames the draft to the target. Copies it in where a new file would not do: for a pipe or a
  // device, a file with hard links or open for writing, or one that we may write but not replace.
  void commit() const;

 private:
  void copy_in_place(int draft, bool regular) const;

  std::filesystem::path target_;
  std::filesystem::path resolved_;  // past any symbolic links; empty if there is no name to replace
  std::filesystem::path draft_;
};

}  // namespace fake_tensor::archive
