// Notices when the real memory that a value refers to has changed.
#pragma once

#include <absl/container/inlined_vector.h>
#include <c10/core/TensorImpl.h>

#include <memory>
#include <optional>
#include <string>

namespace fake_tensor::dispatch {

// Some of the bytes of a storage.
struct Span {
  size_t begin;
  size_t end;
};
using Spans = absl::InlinedVector<Span, 1>;

// Whether only PyTorch has a pointer to this memory, as far as can be told. NumPy's has others.
bool is_private_to_pytorch(const c10::Storage& real);

// False for a mapped file that has become too short, where a read would kill the process.
bool is_readable(const c10::Storage& real);

// How it knows depends on who can write:
// - PyTorch takes a storage's pointer before it writes, which runs a hook. That hashes the bytes.
// - A privately mapped file also changes with the file, whose size and time are noted.
// - Others write unannounced, so the spans that were read are hashed at once.
class Watch {
 public:
  Watch(const c10::Storage& real, c10::VariableVersion counter, Spans spans);
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  // What happened to the same storage, such as "was written to". Null if nothing did.
  const char* change_to(const c10::Storage& real) const;

  // Whether `change_to` has to read all that is watched.
  bool is_hashed() const;
  bool is_file() const { return file_ != nullptr; }

  struct FirstWrite;
  struct MappedFile;

 private:
  size_t hash_now(const c10::Storage& real) const;

  c10::VariableVersion counter_;
  uint32_t version_;
  bool is_sampled_ = false;
  Spans spans_;
  size_t hash_ = 0;
  std::shared_ptr<FirstWrite> first_write_;
  std::shared_ptr<MappedFile> file_;
};

// Whether a Watch would have to hash this storage.
bool needs_hashing(const c10::Storage& real);

}  // namespace fake_tensor::dispatch
