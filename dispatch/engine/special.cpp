// The operators that concern the representation itself: they turn real tensors into fake ones or
// back, change a tensor's storage, or mark it.
#include <absl/container/flat_hash_map.h>

#include "dispatch/compat/per_thread.h"
#include "dispatch/core/host.h"
#include "dispatch/core/originals.h"
#include "dispatch/engine/steps.h"
#include "dispatch/values/evaluate.h"
#include "dispatch/values/raw_memory.h"
#include "dispatch/values/recipe.h"

namespace fake_tensor::dispatch {
namespace {

// In one mode, tensors set to one real storage share one fake storage, so that tied weights load
// tied.
c10::Storage shared_mirror(const c10::Storage& real, c10::Device device, Mode& mode) {
  using Weak = c10::weak_intrusive_ptr<c10::StorageImpl>;
  struct Pair {
    Weak real;  // keeps the address from being reused
    Weak fake;
  };
  auto& mirrors = compat::per_thread<absl::flat_hash_map<const c10::StorageImpl*, Pair>>();
  thread_local size_t sweep_at = 0;

  const auto found = mirrors.find(real.unsafeGetStorageImpl());
  if (found != mirrors.end()) {
    c10::Storage fake(found->second.fake.lock());
    if (fake && FakeStorage::of(fake)->mode().get() == &mode) return fake;
  }
  if (mirrors.size() >= sweep_at) {
    absl::erase_if(mirrors, [](const auto& item) { return item.second.fake.expired(); });
    sweep_at = 2 * mirrors.size() + 64;
  }
  c10::Storage fake = mirror(real, contents_of_exposed(real), device, mode);
  mirrors.insert_or_assign(real.unsafeGetStorageImpl(),
                           Pair{real.getWeakStorageImpl(), fake.getWeakStorageImpl()});
  return fake;
}

c10::Storage storage_to_set(const Call& call) {
  if (call.arguments.size() == 1) return new_fake_storage(0, call.device, call.mode);
  const c10::IValue& source = call.arguments[1];
  c10::Storage storage = source.isTensor() ? source.toTensor().storage() : source.toStorage();
  if (FakeStorage::of(storage) != nullptr) return storage;
  if (storage.device().is_meta()) {
    return new_fake_storage(storage.sym_nbytes(), call.device, call.mode);
  }
  return shared_mirror(storage, storage.device(), call.mode);
}

void set_storage(const Call& call) {
  const at::Tensor& self = call.arguments[0].toTensor();
  c10::Storage storage = storage_to_set(call);
  const c10::Device device = FakeStorage::of(storage)->logical_device();
  TORCH_CHECK(self.is_meta() || self.device() == device,
              "Attempted to set the storage of a tensor on device \"", self.device(),
              "\" to a storage on different device \"", device, "\".");

  meta::Spec spec = meta::dense({storage.sym_nbytes() / self.element_size()}, self.scalar_type());
  c10::SymInt offset = 0;
  if (call.arguments.size() == 2 && call.arguments[1].isTensor()) {
    const at::Tensor& source = call.arguments[1].toTensor();
    TORCH_CHECK(source.dtype() == self.dtype(), "Could not set tensor of type ", source.dtype(),
                " to a tensor of type ", self.dtype());
    spec = meta::strided(source.sym_sizes(), source.sym_strides(), self.scalar_type());
    offset = source.sym_storage_offset();
  } else if (call.arguments.size() > 2) {
    const std::vector<c10::SymInt> sizes = call.arguments[3].toSymIntVector();
    const std::vector<c10::SymInt> strides = call.arguments[4].toSymIntVector();
    TORCH_CHECK(strides.empty() || strides.size() == sizes.size(), "set_: unequal size length (",
                sizes.size(), ") and stride length (", strides.size(), ")");
    spec = strides.empty() ? meta::dense(sizes, self.scalar_type())
                           : meta::strided(sizes, strides, self.scalar_type());
    offset = call.arguments[2].toSymInt();
    TORCH_CHECK(offset >= 0, "set_: invalid storage offset ", offset);
  }
  c10::SymInt bytes = bytes_for(spec.sizes, spec.strides, self.itemsize(), offset);
  if (bytes > storage.sym_nbytes()) storage.set_nbytes(std::move(bytes));

  c10::TensorImpl& impl = *self.unsafeGetTensorImpl();
  if (self.is_meta()) {
    impl.shallow_copy_from(fake_over(std::move(storage), self.dtype()).getIntrusivePtr());
  } else {
    impl.set_storage_keep_dtype(std::move(storage));
    restore_device(self, *fake_storage(self));
  }
  impl.set_sizes_and_strides(spec.sizes, spec.strides, offset);
}

at::Tensor lift(const Call& call) {
  const at::Tensor& self = call.arguments[0].toTensor();
  if (call.operands[0].kind != Operand::Kind::kReal) return self;
  // A literal has no other owner. What torch.from_numpy lifts does.
  const c10::Storage& real = self.storage();
  at::Tensor fake = fake_like(self, mirror(real, contents_of(real), self.device(), call.mode));
  if (!real.resizable()) share_memory(*fake_storage(fake), real);
  fake_storage(fake)->pinned = real.allocator() == pinned_allocator();
  return fake;
}

// Outside a mode, the CPU is real again.
bool is_download(const Call& call) {
  return !call.fakes_cpu && !call.mode.computes && call.device.is_cpu() &&
         call.operands[0].storage != nullptr && call.operands[0].tensor->is_cuda();
}

c10::IValue download(const Call& call) {
  const Reading reading = read(*call.operands[0].tensor, Effort::kAny);
  if (!reading) {
    raise_unknown(call.plan.name, {{"the tensor", reading.problem}},
                  "Outside a FakeTensorMode, a move to the CPU gives real data. Inside a mode it "
                  "gives a fake CPU tensor.");
  }
  torch::jit::Stack stack = call.arguments.vec();
  stack[0] = reading.tensor;
  stack[call.plan.pin_memory] = false;
  const ComputingForReal for_real;
  call.plan.op.callBoxed(stack);
  return stack.back();
}

bool asks_for_pinning(const Call& call) {
  if (call.plan.traits.special == Special::kPin) return true;
  if (call.plan.pin_memory == Plan::kAbsent) return false;
  // A download that does not block needs memory that the device can write to later.
  if (call.plan.traits.special == Special::kMove && call.device.is_cpu() &&
      call.operands[0].tensor->is_cuda() && call.argument("non_blocking").toBool()) {
    return true;
  }
  const c10::IValue& flag = call.arguments[call.plan.pin_memory];
  return flag.isBool() && flag.toBool();
}

}  // namespace

bool run_special(const Call& call, Outputs& outputs) {
  switch (call.plan.traits.special) {
    case Special::kSet:
      set_storage(call);
      outputs.push_back(call.arguments[0]);
      return true;
    case Special::kLift:
      outputs.emplace_back(lift(call));
      return true;
    case Special::kIsPinned:
      outputs.emplace_back(is_pinned(*call.operands[0].tensor));
      return true;
    case Special::kMove:
      if (!is_download(call)) return false;
      outputs.push_back(download(call));
      return true;
    default:
      return false;
  }
}

bool needs_finishing(const Call& call) {
  const Special special = call.plan.traits.special;
  return special == Special::kMove || (special == Special::kEmpty && call.device.is_cpu()) ||
         asks_for_pinning(call);
}

void finish_special(const Call& call, const Outputs& outputs) {
  if (outputs.empty() || !outputs[0].isTensor() || !is_fake(outputs[0].toTensor())) return;
  const at::Tensor& result = outputs[0].toTensor();
  FakeStorage& storage = *fake_storage(result);
  if (asks_for_pinning(call)) {
    TORCH_CHECK(result.is_cpu(), "Only dense CPU tensors can be pinned");
    storage.pinned = true;
  }
  if (call.plan.traits.special == Special::kEmpty && result.is_cpu() && result.dim() == 1) {
    storage.open_for_filling();
  } else if (call.plan.traits.special == Special::kMove) {
    const Operand& source = call.operands[0];
    if (source.storage != nullptr) storage.original = source.storage->original;
    if (source.kind == Operand::Kind::kReal && !call.mode.computes)
      Original::keep(*source.tensor, storage);
  }
}

bool sets_fake_storage(const Call& call) {
  return call.arguments.size() > 1 && call.arguments[1].isStorage() &&
         FakeStorage::of(call.arguments[1].toStorage()) != nullptr &&
         !call.arguments[0].toTensor().key_set().has(c10::DispatchKey::Python);
}

}  // namespace fake_tensor::dispatch
