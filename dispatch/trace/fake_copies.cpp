#include "dispatch/trace/fake_copies.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/_has_compatible_shallow_copy_type_ops.h>
#include <ATen/ops/equal_ops.h>

#include "dispatch/assume/assumptions.h"
#include "dispatch/compat/call_stack.h"
#include "dispatch/core/tensor.h"
#include "dispatch/values/recipe.h"

namespace fake_tensor::trace {
namespace {

// A subclass makes calls of its own on the tensors inside it, and those get fake copies.
bool is_subclass(const at::Tensor& tensor) {
  return tensor.key_set().has(c10::DispatchKey::Python);
}

std::vector<c10::Device> devices_in(const Subject& subject) {
  std::vector<c10::Device> devices = subject.other_devices;
  for (const at::Tensor& input : subject.inputs) devices.push_back(input.device());
  return devices;
}

std::optional<c10::Device> first_device(const std::vector<c10::Device>& devices) {
  auto found = std::ranges::find_if(devices, &c10::Device::is_cuda);
  if (found == devices.end()) found = std::find(devices.begin(), devices.end(), c10::kCPU);
  return found != devices.end() ? std::optional(*found) : std::nullopt;
}

// torch::nn::MultiheadAttention calls torch::equal on its inputs only to project several of them in
// one step, which gives the same result. So it may always be told whether they are the same tensor.
bool is_from_attention() { return compat::calling_module() == "MultiheadAttention"; }

// Lets attention run on unknown values in a plain mode too.
const dispatch::BeforeMode kInstallFakeCopies([] {
  dispatch::harmless_answer = [](const dispatch::Call& call) -> std::optional<c10::Scalar> {
    if (!call.plan.is<at::_ops::equal>() || !is_from_attention()) return std::nullopt;
    return call.arguments[0].toTensor().is_same(call.arguments[1].toTensor());
  };
});

std::optional<bool> equal_by_identity(const BoxedCall& call) {
  if (!call.plan.is<at::_ops::equal>() || !is_from_attention()) return std::nullopt;
  return call.arguments()[0].toTensor().is_same(call.arguments()[1].toTensor());
}

}  // namespace

Options Subject::options() const {
  if (const dispatch::Mode* mode = dispatch::current_mode()) return mode->options;
  std::vector<at::Tensor> tensors = inputs;
  for (const internal::NamedTensor& named : state) tensors.push_back(named.tensor);
  const auto fake = std::ranges::find_if(tensors, dispatch::is_fake);
  if (fake != tensors.end()) return dispatch::fake_storage(*fake)->mode()->options;
  Options options;
  for (const c10::Device device : devices_in(*this)) {
    options.devices = std::max(options.devices, device.index() + 1);
  }
  return options;
}

std::optional<c10::Device> Subject::default_device() const {
  const auto device_of = [](const internal::NamedTensor& named) { return named.tensor.device(); };
  const std::optional<c10::Device> device = first_device(c10::fmap(state, device_of));
  return device ? device : first_device(devices_in(*this));
}

FakeCopies::FakeCopies(c10::Device default_device)
    : default_device_(default_device), mode_(dispatch::current_mode()->shared_from_this()) {}

FakeCopies::~FakeCopies() {
  for (const auto& [impl, assigned] : assigned_) {
    assigned.tensor.unsafeGetTensorImpl()->shallow_copy_from(assigned.before);
    if (assigned.tensor.requires_grad()) assigned.tensor.mutable_grad() = assigned.gradient;
  }
}

bool FakeCopies::is_outside(const at::Tensor& tensor) const {
  if (is_subclass(tensor)) return false;
  if (dispatch::is_fake(tensor)) {
    const dispatch::Mode* mode = dispatch::fake_storage(tensor)->mode().get();
    return mode != mode_.get() && mode != dispatch::current_mode();
  }
  return !tensor.unsafeGetTensorImpl()->is_wrapped_number() && tensor.has_storage() &&
         tensor.key_set().has(c10::DispatchKey::Dense) &&
         !tensor.key_set().has(c10::DispatchKey::Functionalize);
}

c10::Storage FakeCopies::storage_for(const at::Tensor& tensor) {
  auto& [original, fake] = storages_[tensor.storage().unsafeGetStorageImpl()];
  if (fake) return fake;
  original = tensor.storage();
  fake = dispatch::new_fake_storage(original.sym_nbytes(),
                                    tensor.is_meta() ? default_device_ : tensor.device(), *mode_);
  dispatch::FakeStorage& storage = *dispatch::FakeStorage::of(fake);
  if (dispatch::is_fake(tensor)) {
    storage.set_contents(contents_for_reader(dispatch::fake_storage(tensor)->contents(), nullptr));
    storage.pinned = dispatch::fake_storage(tensor)->pinned;
  } else if (!tensor.is_meta()) {
    // Only an export outlives this call, during which PyTorch writes to no real tensor.
    const bool may_change = mode_->is_exporting || dispatch::is_foreign(original);
    storage.set_contents(may_change ? dispatch::storage_contents_of(tensor)
                                    : dispatch::contents_of_exposed(original));
    storage.contents().recipe->is_exposed = false;
  }
  return fake;
}

at::Tensor FakeCopies::of(const at::Tensor& tensor) {
  if (!is_outside(tensor)) return tensor;
  const auto found = entries_.find(tensor.unsafeGetTensorImpl());
  if (found != entries_.end()) return found->second.fake_copy;
  met_cpu_tensor_ |= tensor.is_cpu() && tensor.dim() > 0;
  at::Tensor fake_copy = dispatch::fake_like(tensor, storage_for(tensor));
  // As a leaf, the fake copy of a computed tensor would refuse in-place operators.
  if (tensor.requires_grad() && tensor.is_leaf()) fake_copy.set_requires_grad(true);
  entries_.emplace(tensor.unsafeGetTensorImpl(), Entry{WeakTensor(tensor.getIntrusivePtr()),
                                                       fake_copy, tensor.storage().resizable()});
  return fake_copy;
}

bool FakeCopies::has_original(const at::Tensor& fake_copy) const {
  return std::ranges::any_of(entries_, [&](const auto& item) {
    return item.second.fake_copy.is_same(fake_copy) && !item.second.original.expired();
  });
}

bool FakeCopies::original_was_freed(const at::Tensor& fake_copy) const {
  return std::ranges::any_of(entries_, [&](const auto& item) {
    const Entry& entry = item.second;
    return entry.fake_copy.is_same(fake_copy) && entry.owns_memory && entry.original.expired();
  });
}

void FakeCopies::keep_before_assignment(const at::Tensor& tensor) {
  c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  if (!is_outside(tensor) || assigned_.contains(impl)) return;
  const c10::impl::ExcludeDispatchKeyGuard no_python_modes(c10::DispatchKey::Python);
  assigned_.emplace(impl, Assigned{tensor, impl->shallow_copy_and_detach(0, true),
                                   tensor.is_leaf() ? tensor.grad() : at::Tensor()});
  entries_.erase(impl);
}

void FakeCopies::replace_options(BoxedCall& call) {
  for (c10::IValue& value : call.mutable_arguments()) {
    // This device was read off a meta tensor of the module.
    if (value.isDevice() && value.toDevice().is_meta()) value = default_device_;
    // The mode has its own copy of the default generator.
    if (!value.isGenerator() || value.toGenerator() == at::detail::getDefaultCPUGenerator())
      continue;
    at::Generator given = value.toGenerator();
    const auto is_given = [&](const auto& pair) { return pair.first == given; };
    const auto found = std::find_if(generators_.begin(), generators_.end(), is_given);
    value = found != generators_.end() ? found->second
                                       : generators_.emplace_back(given, given.clone()).second;
  }
}

void FakeCopies::on_call(BoxedCall& call) {
  if (in_operator()) return pass(call);
  // set_data is no operator, but it asks this one first.
  if (call.plan.is<at::_ops::_has_compatible_shallow_copy_type>()) {
    keep_before_assignment(call.arguments()[0].toTensor());
    return pass(call);
  }
  bool has_subclass = false;
  std::vector<std::pair<at::Tensor, at::Tensor>> at_risk;
  const bool may_resize = call.plan.traits.changes_metadata || !call.plan.signature.outs.empty();
  replace_tensors(call.mutable_arguments(), [&](const at::Tensor& tensor) {
    has_subclass |= is_subclass(tensor);
    at::Tensor fake_copy = of(tensor);
    if (may_resize && !fake_copy.is_same(tensor)) at_risk.emplace_back(tensor, fake_copy);
    return fake_copy;
  });
  replace_options(call);
  if (const std::optional<bool> equal = equal_by_identity(call)) {
    torch::jit::drop(call.stack, call.plan.argument_count);
    call.stack.emplace_back(*equal);
    return;
  }

  has_subclass ? pass(call) : pass_operator(call);
  for (const auto& [tensor, fake_copy] : at_risk) {
    TORCH_CHECK(tensor.sym_sizes() == fake_copy.sym_sizes(), call.plan.name,
                " changes the size of ", "a tensor that existed before the call from ",
                tensor.sym_sizes(), " to ", fake_copy.sym_sizes(),
                ", which cannot be followed without changing the tensor. ",
                "Use the operator that returns a new tensor.");
  }
}

}  // namespace fake_tensor::trace
