// All that decides the metadata of a call's results, as a row of words.
#pragma once

#include <absl/types/span.h>

#include <bit>

#include "dispatch/core/call.h"

namespace fake_tensor::dispatch {

// Lengthens `words`, and returns the new part for the caller to fill.
[[gnu::always_inline]] inline int64_t* extend(c10::SmallVectorImpl<int64_t>& words, size_t count) {
  const size_t size = words.size();
  words.reserve(size + count);
  words.set_size(size + count);
  return words.data() + size;
}

class CacheKey {
 public:
  explicit CacheKey(const Call& call);
  // The arguments are then to be added in order. A list is its length, and then its items.
  CacheKey(const Plan& plan, const Mode& mode);

  // A value adds the same words whether it is boxed or not.
  void add(const c10::IValue& value);
  void add(const at::Tensor& tensor);
  void add(std::nullopt_t /*none*/) { *extend(words_, 1) = kNone; }
  void add(int64_t number) { add(kInt, number); }
  void add(bool flag) { add(kBool, int64_t{flag}); }
  void add(double number) { add(kDouble, std::bit_cast<int64_t>(number)); }
  void add(const c10::SymInt& size) {
    size.is_heap_allocated() ? add(c10::IValue(size)) : add(size.as_int_unchecked());
  }
  void add(const c10::Scalar& number) {
    if (number.isIntegral(/*includeBool=*/false) && !number.isSymbolic() &&
        number.type() == c10::kLong)
      return add(*static_cast<const int64_t*>(number.data_ptr()));
    add(c10::IValue(number));
  }
  void add(c10::Device device);
  void add(std::string_view text);
  void add_length(size_t length) { *extend(words_, 1) = kList | static_cast<int64_t>(length << 8); }

  // False when some argument cannot be described, such as a symbolic size.
  bool usable() const { return usable_; }
  absl::Span<const int64_t> words() const { return words_; }
  // To be asked for once all arguments are added.
  size_t hash() const;

 private:
  enum Tag : uint8_t { kNone, kTensor, kInt, kDouble, kBool, kComplex, kList, kDevice, kText };

  void add(Tag tag, int64_t payload) {
    int64_t* word = extend(words_, 2);
    word[0] = tag;
    word[1] = payload;
  }
  void add_rare(const c10::IValue& value);

  c10::SmallVector<int64_t, 96> words_;
  mutable std::optional<size_t> hash_;
  bool usable_ = true;
};

}  // namespace fake_tensor::dispatch
