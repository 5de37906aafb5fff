#include "fake_tensor/tensors.h"

#include <ATen/core/functional.h>
#include <absl/container/flat_hash_map.h>

#include "dispatch/compat/autograd.h"
#include "dispatch/core/host.h"
#include "dispatch/core/originals.h"
#include "dispatch/core/tensor.h"
#include "dispatch/values/evaluate.h"
#include "dispatch/values/recipe.h"

namespace fake_tensor {
namespace {

// Gives tensors that share a fake storage one real storage, which nothing else can see.
class Materializer {
 public:
  dispatch::Reading real_copy(const at::Tensor& fake) {
    dispatch::Reading reading = dispatch::read(fake, dispatch::Effort::kAny);
    if (!reading || fake.numel() == 0) return reading;
    c10::Storage& own = storages_[dispatch::fake_storage(fake)];
    if (!own) own = exclusive(reading.tensor.storage());
    reading.tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(own);
    return reading;
  }

 private:
  static c10::Storage exclusive(const c10::Storage& storage) {
    return storage.unique() && storage.resizable() ? storage : dispatch::copy_of_storage(storage);
  }

  absl::flat_hash_map<const dispatch::FakeStorage*, c10::Storage> storages_;
};

}  // namespace

bool is_fake(const at::Tensor& tensor) { return tensor.defined() && dispatch::is_fake(tensor); }

at::Tensor materialize(const at::Tensor& tensor) {
  if (!is_fake(tensor)) return tensor;
  dispatch::Reading reading = Materializer().real_copy(tensor);
  if (!reading) dispatch::raise_unknown("materialize", {{"the tensor", reading.problem}});
  return reading.tensor;
}

namespace internal {

std::optional<c10::Device> device_of(const NamedTensors& tensors) {
  if (tensors.empty()) return std::nullopt;
  const NamedTensor& first = tensors.front();
  for (const auto& [name, tensor] : tensors) {
    TORCH_CHECK(tensor.device() == first.tensor.device(), "device_of: '", first.name, "' is on ",
                first.tensor.device(), " but '", name, "' is on ", tensor.device(),
                ". devices_of lists all of a module's devices.");
  }
  return first.tensor.device();
}

std::vector<c10::Device> devices_of(const NamedTensors& tensors) {
  std::map<std::pair<c10::DeviceType, c10::DeviceIndex>, c10::Device> sorted;
  for (const auto& [name, tensor] : tensors) {
    sorted.emplace(std::pair(tensor.device().type(), tensor.device().index()), tensor.device());
  }
  return c10::fmap(sorted, [](const auto& item) { return item.second; });
}

void restore(const NamedTensors& tensors) {
  dispatch::restore_originals(c10::fmap(tensors, [](const auto& named) { return named.tensor; }));
}

void materialize(const NamedTensors& tensors) {
  struct Replacement {
    at::Tensor target;
    at::Tensor data;
    at::Tensor gradient;
  };
  Materializer materializer;
  std::vector<Replacement> replacements;
  dispatch::NamedProblems problems;
  for (const auto& [name, tensor] : tensors) {
    if (!is_fake(tensor)) continue;
    dispatch::Reading reading = materializer.real_copy(tensor);
    if (!reading) problems.emplace_back("'" + name + "'", reading.problem);
    if (!problems.empty()) continue;
    at::Tensor gradient = tensor.is_leaf() ? tensor.grad() : at::Tensor();
    if (is_fake(gradient)) gradient = materializer.real_copy(gradient).tensor;
    replacements.push_back({tensor, std::move(reading.tensor), std::move(gradient)});
  }
  if (!problems.empty()) dispatch::raise_unknown("materialize", problems);
  compat::clear_autocast_cache();
  const dispatch::ComputingForReal for_real;
  for (const auto& [target, data, gradient] : replacements) {
    dispatch::disown(target);
    target.set_data(data);
    if (target.requires_grad() && target.is_leaf()) target.mutable_grad() = gradient;
  }
}

}  // namespace internal
}  // namespace fake_tensor
