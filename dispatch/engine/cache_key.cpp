#include "dispatch/engine/cache_key.h"

#include <ATen/Context.h>
#include <absl/hash/hash.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace fake_tensor::dispatch {
namespace {

int64_t pack(c10::Device device) {
  return (static_cast<int64_t>(device.type()) << 8) | static_cast<uint8_t>(device.index());
}

c10::Device with_index(c10::Device device) {
  if (!device.is_cuda() || device.has_index()) return device;
  return c10::impl::getDeviceGuardImpl(c10::kCUDA)->getDevice();
}

// Writing to a storage that the call also reads needs overlap checks. Operators that write whole
// lists are exempt: their tensors are often views of one buffer.
bool writes_to_an_input(const Call& call) {
  for (const Operand& written : call.operands) {
    if (!written.written || written.argument->is_list) continue;
    for (const Operand& other : call.operands) {
      if (&other != &written && other.storage == written.storage) return true;
    }
  }
  return false;
}

bool may_be_cached(const Plan& plan, const Mode& mode) {
  // A user may register another kernel at any time.
  return plan.kernel != Kernel::kUser && !plan.traits.uncacheable &&
         !plan.traits.changes_metadata && mode.routes != Mode::Routes::kNoCache;
}

}  // namespace

CacheKey::CacheKey(const Plan& plan, const Mode& mode) : usable_(may_be_cached(plan, mode)) {
  const at::Context& context = at::globalContext();
  const bool deterministic = context.deterministicAlgorithms();
  // A hit would not warn.
  if (deterministic && context.deterministicAlgorithmsWarnOnly()) usable_ = false;
  const int64_t settings =
      mode.options.devices | (int64_t{mode.gpu.capability} << 16) |
      (static_cast<int64_t>(c10::get_default_dtype_as_scalartype()) << 32) |
      (int64_t{context.userEnabledCuDNN()} << 40) | (int64_t{context.userEnabledMkldnn()} << 41) |
      (int64_t{mode.options.allow_non_fake_inputs} << 42) | (int64_t{deterministic} << 43) |
      (int64_t{mode.assumes} << 44) | (int64_t{mode.gpu.multiprocessors} << 45);
  words_.set_size(2);
  words_[0] = reinterpret_cast<intptr_t>(&plan);
  words_[1] = settings;
}

CacheKey::CacheKey(const Call& call) : CacheKey(call.plan, call.mode) {
  if (call.symbolic || (call.plan.writes && writes_to_an_input(call))) usable_ = false;
  if (!usable_) return;
  for (const c10::IValue& argument : call.arguments) add(argument);
}

void CacheKey::add(const c10::IValue& value) {
  if (value.isTensor()) return add(value.toTensor());
  if (value.isNone()) return add(std::nullopt);
  if (value.isInt()) return add(value.toInt());
  if (value.isBool()) return add(value.toBool());
  if (value.isDouble()) return add(value.toDouble());
  add_rare(value);
}

void CacheKey::add(const at::Tensor& tensor) {
  if (!tensor.defined()) return add(std::nullopt);
  constexpr c10::DispatchKeySet kBits = kViewBits | c10::DispatchKeySet(c10::DispatchKey::Fake);
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const int64_t flags = int64_t{impl.requires_grad()} | (int64_t{impl.is_wrapped_number()} << 1);
  const c10::IntArrayRef sizes = impl.sizes();
  const c10::IntArrayRef strides = impl.strides();
  int64_t* word = extend(words_, 4 + 2 * sizes.size());
  *word++ = kTensor | (flags << 8) | (static_cast<int64_t>(tensor.scalar_type()) << 16) |
            (pack(impl.device()) << 24) | (std::ssize(sizes) << 40);
  *word++ = static_cast<int64_t>((impl.key_set() & kBits).raw_repr());
  *word++ = impl.storage_offset();
  *word++ = impl.unsafe_storage().unsafeGetStorageImpl()->sym_nbytes().maybe_as_int().value_or(-1);
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    *word++ = sizes[dim];
    *word++ = strides[dim];
  }
}

void CacheKey::add(c10::Device device) { add(kDevice, pack(with_index(device))); }

void CacheKey::add(std::string_view text) {
  add(kText, std::ssize(text));
  words_.append(text.begin(), text.end());
}

void CacheKey::add_rare(const c10::IValue& value) {
  if (value.isList()) {
    add_length(value.toListRef().size());
    for (const c10::IValue& item : value.toListRef()) add(item);
  } else if (value.isDevice()) {
    add(value.toDevice());
  } else if (value.isGenerator()) {
    const at::Generator generator = value.toGenerator();
    add(kDevice, generator.defined() ? pack(generator.device()) : -1);
  } else if (value.isComplexDouble()) {
    add(kComplex, std::bit_cast<int64_t>(value.toComplexDouble().real()));
    words_.push_back(std::bit_cast<int64_t>(value.toComplexDouble().imag()));
  } else if (value.isString()) {
    add(value.toStringView());
  } else {
    usable_ = false;
  }
}

size_t CacheKey::hash() const {
  if (!hash_) hash_ = absl::HashOf(words());
  return *hash_;
}

}  // namespace fake_tensor::dispatch
