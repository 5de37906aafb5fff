#include "dispatch/cache.h"

#include <ATen/Context.h>
#include <absl/container/flat_hash_map.h>
#include <c10/core/DefaultDtype.h>

#include <bit>

namespace fake_tensor::dispatch {
namespace {

using Words = absl::Span<const int64_t>;

// Just under 4 MiB, the capacity that the array then has.
constexpr size_t kMaxWords = 500'000;

enum Tag : uint8_t { kNone, kTensor, kInt, kDouble, kBool, kComplex, kList, kDevice, kText };

int64_t pack(c10::Device device) {
  return (static_cast<int64_t>(device.type()) << 8) | static_cast<uint8_t>(device.index());
}

// How to make one output again. The items of a list follow it, and so do a tensor's sizes and
// strides.
struct Step {
  enum class Kind : uint8_t {
    kUndefined,
    kNone,
    kInt,
    kBool,
    kDouble,
    kList,
    kOperand,
    kView,
    kFresh
  };

  Kind kind;
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  c10::Device device = c10::kCPU;
  uint32_t rank = 0;
  c10::DispatchKeySet bits{};
  int64_t number =
      0;  // a value, items in the list, index of the operand, or bytes of fresh storage
  int64_t offset = 0;
};
using StepWords = std::array<int64_t, sizeof(Step) / sizeof(int64_t)>;

// All entries stand in one array, so that a miss allocates nothing and emptying costs nothing. Each
// is the length of its key, the key, the number of outputs, and their steps.
struct Cache {
  ~Cache();

  std::vector<int64_t> words;
  absl::flat_hash_map<size_t, size_t> start_by_hash;
};

// Operators still run in the destructors of other thread-locals, and of globals.
thread_local bool cache_is_gone = false;
thread_local Cache this_threads_cache;

Cache::~Cache() { cache_is_gone = true; }

class Recorder {
 public:
  Recorder(const Invocation& call, std::vector<int64_t>& words) : call_(call), words_(words) {}

  void append(Words more) { words_.insert(words_.end(), more.begin(), more.end()); }

  // False when the value cannot be made again from metadata alone.
  bool record(const c10::IValue& value) {
    using enum Step::Kind;
    if (value.isTensor())
      return value.toTensor().defined() ? record(value.toTensor()) : add({kUndefined});
    if (value.isNone()) return add({kNone});
    if (value.isInt()) return add({.kind = kInt, .number = value.toInt()});
    if (value.isBool()) return add({.kind = kBool, .number = value.toBool() ? 1 : 0});
    if (value.isDouble())
      return add({.kind = kDouble, .number = std::bit_cast<int64_t>(value.toDouble())});
    if (!value.isTensorList()) return false;
    const auto items = value.toListRef();
    add({.kind = kList, .number = std::ssize(items)});
    return std::all_of(items.begin(), items.end(), [&](const auto& item) { return record(item); });
  }

 private:
  bool add(const Step& step) {
    append(std::bit_cast<StepWords>(step));
    return true;
  }

  bool record(const at::Tensor& tensor) {
    if (!is_fake(tensor) || tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides())
      return false;
    const FakeStorage* storage = fake_storage(tensor);
    Step step{.kind = Step::Kind::kFresh,
              .dtype = tensor.scalar_type(),
              .device = tensor.device(),
              .rank = static_cast<uint32_t>(tensor.dim()),
              .bits = tensor.key_set() & kViewBits,
              .number = storage->sym_nbytes().maybe_as_int().value_or(0),
              .offset = tensor.storage_offset()};
    // Shared with an operand, another output or a base that is still alive.
    if (tensor.storage().use_count() > 1 || tensor.use_count() > 1) {
      const auto shares = [&](const Operand& operand) { return operand.storage == storage; };
      const auto* base = std::find_if(call_.operands.begin(), call_.operands.end(), shares);
      if (base == call_.operands.end()) return false;
      if (std::any_of(base + 1, call_.operands.end(), shares)) return false;
      step.kind = base->tensor->is_same(tensor) ? Step::Kind::kOperand : Step::Kind::kView;
      step.number = base - call_.operands.begin();
    }
    add(step);
    append({tensor.sizes().data(), step.rank});
    append({tensor.strides().data(), step.rank});
    return true;
  }

  const Invocation& call_;
  std::vector<int64_t>& words_;
};

class Player {
 public:
  Player(const Invocation& call, const int64_t* next) : call_(call), next_(next) {}

  c10::IValue play() {
    StepWords words;
    std::copy_n(next_, words.size(), words.begin());
    next_ += words.size();
    const auto step = std::bit_cast<Step>(words);
    switch (step.kind) {
      case Step::Kind::kUndefined:
        return at::Tensor();
      case Step::Kind::kNone:
        return {};
      case Step::Kind::kInt:
        return step.number;
      case Step::Kind::kBool:
        return step.number != 0;
      case Step::Kind::kDouble:
        return std::bit_cast<double>(step.number);
      case Step::Kind::kList:
        return list(step.number);
      default:
        return tensor(step);
    }
  }

 private:
  c10::List<at::Tensor> list(int64_t length) {
    c10::List<at::Tensor> items;
    items.reserve(length);
    while (length-- > 0) items.push_back(play().toTensor());
    return items;
  }

  at::Tensor tensor(const Step& step) {
    const c10::IntArrayRef sizes(next_, step.rank);
    const c10::IntArrayRef strides(sizes.end(), step.rank);
    next_ = strides.end();
    if (step.kind == Step::Kind::kOperand) return *call_.operands[step.number].tensor;
    const caffe2::TypeMeta dtype = c10::scalarTypeToTypeMeta(step.dtype);
    at::Tensor made =
        step.kind == Step::Kind::kView
            ? fake_view_of(*call_.operands[step.number].tensor, dtype, step.bits)
            : fake_over(new_fake_storage(step.number, step.device, call_.mode), dtype, step.bits);
    made.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, step.offset);
    return made;
  }

  const Invocation& call_;
  const int64_t* next_;
};

// Whether something is written to a storage that the call also reads, which needs overlap checks.
// Operators that write whole lists are exempt: their tensors are often views of one buffer.
bool writes_to_an_input(const Invocation& call) {
  for (const Operand& written : call.operands) {
    if (!written.written || written.argument->is_list) continue;
    for (const Operand& other : call.operands) {
      if (&other != &written && other.storage == written.storage) return true;
    }
  }
  return false;
}

}  // namespace

CacheKey::CacheKey(const Invocation& call) {
  usable_ = call.plan.cacheable && !call.symbolic && !cache_is_gone &&
            !(call.plan.writes && writes_to_an_input(call));
  if (!usable_) return;
  const at::Context& context = at::globalContext();
  words_.push_back(reinterpret_cast<intptr_t>(&call.plan));
  words_.push_back(pack(call.device) | (int64_t{call.mode.gpu.capability} << 16) |
                   (static_cast<int64_t>(c10::get_default_dtype_as_scalartype()) << 32) |
                   (int64_t{context.userEnabledCuDNN()} << 40) |
                   (int64_t{context.userEnabledMkldnn()} << 41) |
                   (int64_t{call.mode.options.allow_non_fake_inputs} << 42));
  for (const c10::IValue& argument : call.arguments) add(argument);
  hash_ = absl::Hash<Words>{}(words_);
}

void CacheKey::add(const at::Tensor& tensor) {
  if (!tensor.defined()) return words_.push_back(kNone);
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const int64_t flags = int64_t{impl.is_conj()} | (int64_t{impl.is_neg()} << 1) |
                        (int64_t{impl._is_zerotensor()} << 2) |
                        (int64_t{impl.is_wrapped_number()} << 3) |
                        (int64_t{impl.key_set().has(c10::DispatchKey::Fake)} << 4) |
                        (int64_t{impl.requires_grad()} << 5);
  const c10::IntArrayRef sizes = impl.sizes();
  const c10::IntArrayRef strides = impl.strides();
  words_.resize_for_overwrite(words_.size() + 3 + 2 * sizes.size());
  int64_t* word = words_.end() - 3 - 2 * sizes.size();
  *word++ = kTensor | (flags << 8) | (static_cast<int64_t>(tensor.scalar_type()) << 16) |
            (pack(impl.device()) << 24) | (std::ssize(sizes) << 40);
  *word++ = impl.storage_offset();
  *word++ = impl.unsafe_storage().sym_nbytes().maybe_as_int().value_or(-1);
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    *word++ = sizes[dim];
    *word++ = strides[dim];
  }
}

void CacheKey::add(const c10::IValue& value) {
  const auto add_pair = [&](Tag tag, int64_t payload) {
    words_.push_back(tag);
    words_.push_back(payload);
  };
  if (value.isTensor()) {
    add(value.toTensor());
  } else if (value.isNone()) {
    words_.push_back(kNone);
  } else if (value.isGenerator()) {
    const at::Generator generator = value.toGenerator();
    add_pair(kDevice, generator.defined() ? pack(generator.device()) : -1);
  } else if (value.isInt()) {
    add_pair(kInt, value.toInt());
  } else if (value.isBool()) {
    add_pair(kBool, int64_t{value.toBool()});
  } else if (value.isDouble()) {
    add_pair(kDouble, std::bit_cast<int64_t>(value.toDouble()));
  } else if (value.isList()) {
    add_pair(kList, std::ssize(value.toListRef()));
    for (const c10::IValue& item : value.toListRef()) add(item);
  } else if (value.isDevice()) {
    add_pair(kDevice, pack(value.toDevice()));
  } else if (value.isComplexDouble()) {
    add_pair(kComplex, std::bit_cast<int64_t>(value.toComplexDouble().real()));
    words_.push_back(std::bit_cast<int64_t>(value.toComplexDouble().imag()));
  } else if (value.isString()) {
    add_pair(kText, std::ssize(value.toStringRef()));
    for (const char letter : value.toStringRef()) words_.push_back(letter);
  } else {
    usable_ = false;
  }
}

bool replay(const CacheKey& key, const Invocation& call, Outputs& outputs) {
  const Cache& cache = this_threads_cache;
  const auto found = cache.start_by_hash.find(key.hash());
  if (found == cache.start_by_hash.end()) return false;
  const int64_t* entry = &cache.words[found->second];
  const Words stored(entry + 1, entry[0]);
  if (stored != key.words()) return false;
  Player player(call, stored.end() + 1);
  for (int64_t left = *stored.end(); left > 0; --left) outputs.push_back(player.play());
  return true;
}

void remember(const CacheKey& key, const Invocation& call, const Outputs& outputs) {
  // A hit would not resize an `out=` tensor.
  if (call.plan.writes && CacheKey(call) != key) return;
  Cache& cache = this_threads_cache;
  if (cache.words.size() > kMaxWords) clear_cache();
  const size_t start = cache.words.size();
  Recorder recorder(call, cache.words);
  cache.words.push_back(std::ssize(key.words()));
  recorder.append(key.words());
  cache.words.push_back(std::ssize(outputs));
  const auto record = [&](const c10::IValue& output) { return recorder.record(output); };
  if (std::all_of(outputs.begin(), outputs.end(), record)) {
    cache.start_by_hash[key.hash()] = start;
  } else {
    cache.words.resize(start);
  }
}

void clear_cache() {
  this_threads_cache.words.clear();
  this_threads_cache.start_by_hash.clear();
}

}  // namespace fake_tensor::dispatch
