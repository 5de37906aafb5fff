#include "dispatch/engine/cache.h"

#include <absl/container/flat_hash_map.h>

#include <cstring>

#include "dispatch/compat/per_thread.h"

namespace fake_tensor::dispatch {
namespace {

using Words = absl::Span<const int64_t>;

// 4 MiB, which are reserved at once and become resident as they fill.
constexpr size_t kCapacity = size_t{1} << 19;
constexpr size_t kMaxWords = 500'000;

// How to make one output again. The items of a list follow it, and so do a tensor's sizes and
// strides.
struct Output {
  enum class Kind : uint8_t { kUndefined, kInt, kList, kOperand, kView, kFresh };

  Kind kind;
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  c10::Device device = c10::kCPU;
  uint32_t rank = 0;
  c10::DispatchKeySet bits{};
  // A value, the items in the list, the index of the operand, or the bytes of a fresh storage.
  int64_t number = 0;
  int64_t offset = 0;
};
constexpr size_t kOutputWords = sizeof(Output) / sizeof(int64_t);

Output output_at(const int64_t* start) {
  Output output{};
  std::memcpy(static_cast<void*>(&output), start, sizeof(Output));
  return output;
}

// All entries stand in one array, so that a miss allocates nothing and emptying costs nothing. Each
// is the start of the entry that was used after it, the length of its key, the key, whether it
// allows the fast path, the number of outputs, the number of the kernel's steps, those steps, and
// the outputs.
struct Cache {
  Cache() { words.reserve(kCapacity); }

  Words key_at(size_t start) const {
    return {&words[start + 2], static_cast<size_t>(words[start + 1])};
  }
  // What follows the key in its entry, or null.
  const int64_t* find(const CacheKey& key);

  c10::SmallVector<int64_t, 0> words;
  size_t last_used = 0;
  absl::flat_hash_map<size_t, size_t, std::identity> start_by_hash;
};

// Layers and loops make their calls in the same order each time, which spares most keys the hash.
const int64_t* Cache::find(const CacheKey& key) {
  if (words.empty()) return nullptr;
  int64_t& successor = words[last_used];
  if (key_at(successor) != key.words()) {
    const auto found = start_by_hash.find(key.hash());
    if (found == start_by_hash.end() || key_at(found->second) != key.words()) return nullptr;
    successor = static_cast<int64_t>(found->second);
  }
  last_used = successor;
  return key_at(last_used).end();
}

class Recorder {
 public:
  Recorder(std::span<const Operand> operands, c10::SmallVectorImpl<int64_t>& words)
      : operands_(operands), words_(words) {}

  // False when the value cannot be made again from metadata alone.
  bool record(const c10::IValue& value) {
    using enum Output::Kind;
    if (value.isTensor()) {
      return value.toTensor().defined() ? record(value.toTensor()) : add({kUndefined});
    }
    if (value.isInt()) return add({.kind = kInt, .number = value.toInt()});
    if (!value.isTensorList()) return false;
    const auto items = value.toListRef();
    add({.kind = kList, .number = std::ssize(items)});
    return std::all_of(items.begin(), items.end(), [&](const auto& item) { return record(item); });
  }

 private:
  bool add(const Output& output) {
    std::memcpy(extend(words_, kOutputWords), &output, sizeof(Output));
    return true;
  }

  bool record(const at::Tensor& tensor) {
    if (!is_fake(tensor) || tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides())
      return false;
    const FakeStorage* storage = fake_storage(tensor);
    Output output{.kind = Output::Kind::kFresh,
                  .dtype = tensor.scalar_type(),
                  .device = tensor.device(),
                  .rank = static_cast<uint32_t>(tensor.dim()),
                  .bits = tensor.key_set() & kViewBits,
                  .number = storage->sym_nbytes().maybe_as_int().value_or(0),
                  .offset = tensor.storage_offset()};
    // Shared with an operand, another output or a base that is still alive.
    if (tensor.storage().use_count() > 1 || tensor.use_count() > 1) {
      const auto shares = [&](const Operand& operand) { return operand.storage == storage; };
      const auto base = std::ranges::find_if(operands_, shares);
      if (base == operands_.end()) return false;
      if (std::any_of(base + 1, operands_.end(), shares)) return false;
      output.kind = base->tensor->is_same(tensor) ? Output::Kind::kOperand : Output::Kind::kView;
      output.number = base - operands_.begin();
    }
    add(output);
    int64_t* word = extend(words_, 2 * size_t{output.rank});
    for (const int64_t size : tensor.sizes()) *word++ = size;
    for (const int64_t stride : tensor.strides()) *word++ = stride;
    return true;
  }

  std::span<const Operand> operands_;
  c10::SmallVectorImpl<int64_t>& words_;
};

}  // namespace

Lookup::Lookup(const CacheKey& key, std::span<const Operand> operands, Mode& mode)
    : key_(key), operands_(operands), mode_(mode) {
  if (key.usable()) next_ = compat::per_thread<Cache>().find(key);
  if (next_ == nullptr) return;
  allows_fast_path_ = *next_++ != 0;
  output_count_ = *next_++;
  steps_ = {reinterpret_cast<const meta::Step*>(next_ + 1), static_cast<size_t>(*next_)};
  next_ += 1 + steps_.size();
}

void Lookup::all_outputs(Outputs& outputs) {
  while (std::ssize(outputs) < output_count_) outputs.push_back(next_output());
}

c10::IValue Lookup::next_output() {
  using enum Output::Kind;
  const Output output = output_at(next_);
  if (output.kind == kUndefined || output.kind >= kOperand) return next_tensor({});
  next_ += kOutputWords;
  if (output.kind == kInt) return output.number;
  c10::List<at::Tensor> items;
  items.reserve(output.number);
  while (std::ssize(items) < output.number) items.push_back(next_tensor({}));
  return items;
}

at::Tensor Lookup::next_tensor(const Unknown& unknown) {
  const Output output = output_at(next_);
  const c10::IntArrayRef sizes(next_ + kOutputWords, output.rank);
  const c10::IntArrayRef strides(sizes.end(), output.rank);
  next_ = strides.end();
  if (output.kind == Output::Kind::kUndefined) return {};
  if (output.kind == Output::Kind::kOperand) return *operands_[output.number].tensor;
  const caffe2::TypeMeta dtype = c10::scalarTypeToTypeMeta(output.dtype);
  at::Tensor made = output.kind == Output::Kind::kView
                        ? fake_view_of(*operands_[output.number].tensor, dtype, output.bits)
                        : fake_over(new_fake_storage(output.number, output.device, mode_, unknown),
                                    dtype, output.bits);
  made.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, output.offset);
  return made;
}

void Lookup::remember(c10::ArrayRef<c10::IValue> outputs, std::span<const meta::Step> steps,
                      bool allows_fast_path) const {
  auto& cache = compat::per_thread<Cache>();
  if (cache.words.size() > kMaxWords) clear_cache();
  const size_t start = cache.words.size();
  const Words key = key_.words();
  int64_t* word = extend(cache.words, key.size() + steps.size() + 5);
  *word++ = static_cast<int64_t>(start);
  *word++ = std::ssize(key);
  word = std::copy(key.begin(), key.end(), word);
  *word++ = int64_t{allows_fast_path};
  *word++ = std::ssize(outputs);
  *word++ = std::ssize(steps);
  for (const meta::Step step : steps) *word++ = step.word;
  Recorder recorder(operands_, cache.words);
  const auto record = [&](const c10::IValue& output) { return recorder.record(output); };
  if (std::all_of(outputs.begin(), outputs.end(), record)) {
    cache.start_by_hash[key_.hash()] = start;
  } else {
    cache.words.resize(start);
  }
}

void clear_cache() {
  auto& cache = compat::per_thread<Cache>();
  cache.words.clear();
  cache.last_used = 0;
  cache.start_by_hash.clear();
}

}  // namespace fake_tensor::dispatch
