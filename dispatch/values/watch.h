// Notices when the real memory that a value refers to has changed.
#pragma once

#include <absl/container/inlined_vector.h>
#include <c10/core/Storage.h>

#include <memory>

namespace fake_tensor::dispatch {

// Some of the bytes of a storage.
struct Span {
  size_t begin;
  size_t end;
};
using Spans = absl::InlinedVector<Span, 1>;

// Whether this is memory on the CPU that PyTorch shares with others, such as NumPy or another
// process. Programs often fill such memory again, while they leave loaded weights alone.
bool is_foreign(const c10::Storage& real);

// False for a mapped file that has become too short, where a read would kill the process.
bool is_readable(const c10::Storage& real);

// Any code may hold a pointer, so a watch compares the bytes themselves, by their hash. Of a
// privately mapped file it hashes only the pages that were written to, and notes the file's size
// and time, so that the weights of a checkpoint stay on disk.
class Watch {
 public:
  Watch(const c10::Storage& real, Spans spans);

  // What happened to the same storage, such as "was written to". Null if nothing did.
  const char* change_to(const c10::Storage& real) const;

  bool is_file() const { return file_ != nullptr; }

  struct MappedFile;

 private:
  size_t hash_now(const c10::Storage& real) const;

  Spans spans_;
  std::shared_ptr<MappedFile> file_;
  size_t hash_;
};

}  // namespace fake_tensor::dispatch
