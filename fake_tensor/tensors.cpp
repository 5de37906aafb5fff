#include "fake_tensor/tensors.h"

#include <ATen/core/functional.h>
#include <ATen/ops/empty.h>
#include <absl/container/flat_hash_map.h>

#include "dispatch/compat/autograd.h"
#include "dispatch/core/components.h"
#include "dispatch/core/host.h"
#include "dispatch/core/originals.h"
#include "dispatch/core/progress.h"
#include "dispatch/values/draws.h"
#include "dispatch/values/evaluate.h"
#include "dispatch/values/recipe.h"

namespace fake_tensor {
namespace {

// Gives tensors that share a fake storage one real storage, which nothing else can see. A small
// part of a large storage gets one of its own, so that the rest is freed.
class Materializer {
 public:
  Materializer(const internal::NamedTensors& tensors, c10::Device device) : device_(device) {
    for (const auto& [name, tensor] : tensors) {
      if (dispatch::is_fake(tensor))
        storages_[dispatch::fake_storage(tensor)].bytes_asked +=
            tensor.sym_numel().maybe_as_int().value_or(0) * tensor.itemsize();
    }
  }

  dispatch::Reading real_copy(const at::Tensor& fake) {
    dispatch::Reading reading = dispatch::read(fake, dispatch::Effort::kAnyOnce);
    if (!reading) return reading;
    dispatch::note_materialized();
    const dispatch::ComputingForReal for_real;
    at::Tensor& real = reading.tensor;
    Shared& shared = storages_[dispatch::fake_storage(fake)];
    if (!dispatch::is_fake(fake) || dispatch::has_components(fake) || fake.numel() == 0 ||
        real.storage().nbytes() > 2 * std::max(shared.bytes_asked, real.nbytes()) + kSpareBytes) {
      return {real.to(device_, real.scalar_type(), /*non_blocking=*/false, /*copy=*/true)};
    }
    if (!shared.real) shared.real = exclusive(real.storage());
    if (!device_.is_cpu()) {
      return {at::empty({0}, real.options().device(device_))
                  .set_(shared.real, real.storage_offset(), real.sizes(), real.strides())};
    }
    real.unsafeGetTensorImpl()->set_storage_keep_dtype(shared.real);
    return reading;
  }

 private:
  static constexpr size_t kSpareBytes = size_t{1} << 16;

  struct Shared {
    size_t bytes_asked = 0;
    c10::Storage real;
  };

  c10::Storage exclusive(const c10::Storage& storage) const {
    if (!device_.is_cpu()) return at::empty({0}, at::kByte).set_(storage).to(device_).storage();
    return storage.unique() && storage.resizable() ? storage : dispatch::copy_of_storage(storage);
  }

  c10::Device device_;
  absl::flat_hash_map<const dispatch::FakeStorage*, Shared> storages_;
};

// Those that have no values at all are found before any work is done.
dispatch::NamedProblems without_values(const internal::NamedTensors& tensors) {
  dispatch::NamedProblems problems;
  for (const auto& [name, tensor] : tensors) {
    dispatch::Unknown why;
    if (!dispatch::is_fake(tensor) || !dispatch::fake_storage(tensor)->is_unknown(why)) continue;
    if (const dispatch::Reading reading = dispatch::read(tensor); !reading)
      problems.emplace_back("'" + name + "'", reading.problem);
  }
  return problems;
}

}  // namespace

bool is_fake(const at::Tensor& tensor) {
  return tensor.defined() && dispatch::fake_storage_in(tensor) != nullptr;
}

at::Tensor materialize(const at::Tensor& tensor) {
  return is_fake(tensor) ? materialize(tensor, c10::kCPU) : tensor;
}

at::Tensor materialize(const at::Tensor& tensor, c10::Device device) {
  dispatch::Reading reading = Materializer({}, device).real_copy(tensor);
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
  materialize_rest(tensors);
}

void materialize_rest(const NamedTensors& tensors) {
  NamedTensors fakes;
  for (const NamedTensor& named : tensors) {
    if (is_fake(named.tensor)) {
      fakes.push_back(named);
    } else if (named.tensor.is_leaf() && is_fake(named.tensor.grad())) {
      named.tensor.mutable_grad().reset();
    }
  }
  if (!fakes.empty() && fakes.size() == tensors.size()) {
    dispatch::raise(dispatch::Failure::kUnknownValue,
                    "restore: the module was made inside a mode, so it has no real tensors to go "
                    "back to. materialize(module) gives it real ones.");
  }
  if (const dispatch::NamedProblems problems = without_values(fakes); !problems.empty()) {
    dispatch::raise_unknown("restore", problems,
                            "They were added in a mode. All else is restored.");
  }
  materialize(fakes);
}

void materialize(const NamedTensors& tensors, std::optional<c10::Device> device) {
  struct Replacement {
    at::Tensor target;
    at::Tensor data;
    at::Tensor gradient;
  };
  Materializer materializer(tensors, device.value_or(c10::kCPU));
  std::vector<Replacement> replacements;
  const dispatch::NamedProblems problems = without_values(tensors);
  if (!problems.empty()) dispatch::raise_unknown("materialize", problems);
  dispatch::Progress progress("materializing tensors", tensors.size());
  for (const auto& [name, tensor] : tensors) {
    progress.advance();
    if (!is_fake(tensor) && device.value_or(tensor.device()) == tensor.device()) continue;
    dispatch::Reading reading = materializer.real_copy(tensor);
    if (!reading) dispatch::raise_unknown("materialize", {{"'" + name + "'", reading.problem}});
    at::Tensor gradient = tensor.is_leaf() ? tensor.grad() : at::Tensor();
    if (gradient.defined() && (is_fake(gradient) || device))
      gradient = materializer.real_copy(gradient).tensor;
    replacements.push_back({tensor, std::move(reading.tensor), std::move(gradient)});
  }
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
