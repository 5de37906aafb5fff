#include "dispatch/cache.h"

#include <ATen/Context.h>
#include <absl/container/flat_hash_map.h>
#include <c10/core/DefaultDtype.h>

#include <bit>

namespace fake_tensor::dispatch {
namespace {

using Words = absl::Span<const int64_t>;

constexpr size_t kMaxBytes = size_t{8} << 20;

enum Tag : uint8_t { kNone, kTensor, kInt, kDouble, kBool, kComplex, kList, kDevice, kText };

int64_t pack(c10::Device device) {
  return (static_cast<int64_t>(device.type()) << 8) | static_cast<uint8_t>(device.index());
}

// How to make one output again. The items of a list follow it.
struct Step {
  enum class Kind : uint8_t { kValue, kList, kOperand, kView, kFresh };

  Kind kind = Kind::kValue;
  c10::Device device = c10::kCPU;
  caffe2::TypeMeta dtype{};
  c10::DispatchKeySet bits{};
  int64_t number = 0;  // items in the list, index of the operand, or bytes of fresh storage
  int64_t offset = 0;
  c10::DimVector sizes{};
  c10::DimVector strides{};
  c10::IValue value{};
};
using Steps = std::vector<Step>;

struct WordsHash {
  using is_transparent = void;
  size_t operator()(Words words) const { return absl::Hash<Words>{}(words); }
};

struct WordsEqual {
  using is_transparent = void;
  bool operator()(Words a, Words b) const { return a == b; }
};

// Operators still run in the destructors of other thread-locals, and of globals.
thread_local bool cache_is_gone = false;

struct Cache {
  ~Cache() { cache_is_gone = true; }

  absl::flat_hash_map<std::vector<int64_t>, Steps, WordsHash, WordsEqual> entries;
  size_t bytes = 0;
};
thread_local Cache cache;

class Recorder {
 public:
  explicit Recorder(const Invocation& call) : call_(call) {}

  // False when the value cannot be made again from metadata alone.
  bool record(const c10::IValue& value) {
    if (value.isTensorList()) {
      const auto items = value.toListRef();
      steps.push_back({.kind = Step::Kind::kList, .number = std::ssize(items)});
      return std::all_of(items.begin(), items.end(),
                         [&](const auto& item) { return record(item); });
    }
    if (value.isTensor() && value.toTensor().defined()) return record(value.toTensor());
    steps.push_back({.value = value});
    return value.isTensor() || value.isNone() || value.isInt() || value.isBool() ||
           value.isDouble();
  }

  Steps steps;

 private:
  bool record(const at::Tensor& tensor) {
    if (!is_fake(tensor) || tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides())
      return false;
    const FakeStorage* storage = fake_storage(tensor);
    Step step{.kind = Step::Kind::kFresh,
              .device = tensor.device(),
              .dtype = tensor.dtype(),
              .bits = tensor.key_set() & kViewBits,
              .number = storage->sym_nbytes().maybe_as_int().value_or(0),
              .offset = tensor.storage_offset(),
              .sizes = c10::DimVector(tensor.sizes()),
              .strides = c10::DimVector(tensor.strides())};
    // Shared with an operand, another output or a base that is still alive.
    if (tensor.storage().use_count() > 1 || tensor.use_count() > 1) {
      const auto shares = [&](const Operand& operand) { return operand.storage == storage; };
      const auto* base = std::find_if(call_.operands.begin(), call_.operands.end(), shares);
      if (base == call_.operands.end()) return false;
      if (std::any_of(base + 1, call_.operands.end(), shares)) return false;
      step.kind = base->tensor->is_same(tensor) ? Step::Kind::kOperand : Step::Kind::kView;
      step.number = base - call_.operands.begin();
    }
    steps.push_back(std::move(step));
    return true;
  }

  const Invocation& call_;
};

at::Tensor build_tensor(const Step& step, const Invocation& call) {
  if (step.kind == Step::Kind::kOperand) return *call.operands[step.number].tensor;
  if (step.kind == Step::Kind::kValue) return {};
  at::Tensor tensor =
      step.kind == Step::Kind::kView
          ? fake_view_of(*call.operands[step.number].tensor, step.dtype, step.bits)
          : fake_over(new_fake_storage(step.number, step.device, call.mode), step.dtype, step.bits);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(c10::IntArrayRef(step.sizes),
                                                      c10::IntArrayRef(step.strides), step.offset);
  return tensor;
}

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
}

void CacheKey::add(const at::Tensor& tensor) {
  if (!tensor.defined()) return words_.push_back(kNone);
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const int64_t flags = int64_t{impl.is_conj()} | (int64_t{impl.is_neg()} << 1) |
                        (int64_t{impl._is_zerotensor()} << 2) |
                        (int64_t{impl.is_wrapped_number()} << 3) |
                        (int64_t{impl.key_set().has(c10::DispatchKey::Fake)} << 4) |
                        (int64_t{impl.requires_grad()} << 5);
  words_.push_back(kTensor | (flags << 8) | (static_cast<int64_t>(tensor.scalar_type()) << 16) |
                   (pack(impl.device()) << 24) | (impl.dim() << 40));
  words_.push_back(impl.storage_offset());
  words_.push_back(impl.unsafe_storage().sym_nbytes().maybe_as_int().value_or(-1));
  for (const int64_t size : impl.sizes()) words_.push_back(size);
  for (const int64_t stride : impl.strides()) words_.push_back(stride);
}

void CacheKey::add(const c10::IValue& value) {
  const auto add_pair = [&](Tag tag, int64_t payload) {
    words_.push_back(tag);
    words_.push_back(payload);
  };
  if (value.isTensor()) {
    add(value.toTensor());
  } else if (value.isNone() || value.isGenerator()) {
    words_.push_back(kNone);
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
  const auto& entries = cache.entries;
  const auto found = entries.find(key.words());
  if (found == entries.end()) return false;
  for (auto step = found->second.begin(); step != found->second.end(); ++step) {
    if (step->kind == Step::Kind::kValue) {
      outputs.push_back(step->value);
    } else if (step->kind == Step::Kind::kList) {
      c10::List<at::Tensor> list;
      list.reserve(step->number);
      for (int64_t left = step->number; left > 0; --left)
        list.push_back(build_tensor(*++step, call));
      outputs.emplace_back(std::move(list));
    } else {
      outputs.emplace_back(build_tensor(*step, call));
    }
  }
  return true;
}

void remember(const CacheKey& key, const Invocation& call, const Outputs& outputs) {
  // A hit would not resize an `out=` tensor.
  if (call.plan.writes && CacheKey(call) != key) return;
  Recorder recorder(call);
  for (const c10::IValue& output : outputs) {
    if (!recorder.record(output)) return;
  }
  const size_t bytes = key.words().size() * sizeof(int64_t) + recorder.steps.size() * sizeof(Step);
  if (cache.bytes + bytes > kMaxBytes) clear_cache();
  cache.bytes += bytes;
  cache.entries.emplace(std::vector(key.words().begin(), key.words().end()),
                        std::move(recorder.steps));
}

void clear_cache() {
  cache.entries.clear();
  cache.bytes = 0;
}

}  // namespace fake_tensor::dispatch
