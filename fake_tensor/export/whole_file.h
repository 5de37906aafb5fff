// A file that appears whole or not at all.
#pragma once

#include <cstdio>
#include <filesystem>

namespace fake_tensor::archive {

// Writes beside the target, and removes what it wrote unless `commit` succeeds.
class WholeFile {
 public:
  explicit WholeFile(const std::filesystem::path& target);
  ~WholeFile();
  WholeFile(const WholeFile&) = delete;
  WholeFile& operator=(const WholeFile&) = delete;

  // Never throws, since libtorch's writer also calls it from its destructor. `check` does.
  void write(const void* data, size_t size);
  void check() const;
  void commit();

 private:
  void note(bool succeeded);

  std::filesystem::path target_;
  std::filesystem::path partial_;
  std::FILE* file_ = nullptr;
  int error_ = 0;
};

}  // namespace fake_tensor::archive
