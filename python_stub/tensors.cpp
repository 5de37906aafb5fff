// Fake tensors and their storages.
#include "fake_tensor/tensors.h"

#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_variable.h>

#include "dispatch/core/components.h"
#include "dispatch/core/originals.h"
#include "dispatch/device/virtual_device.h"
#include "dispatch/engine/steps.h"
#include "dispatch/values/addresses.h"
#include "dispatch/values/computation.h"
#include "dispatch/values/evaluate.h"
#include "dispatch/values/raw_memory.h"
#include "dispatch/values/recipe.h"
#include "python_stub/bindings.h"

namespace fake_tensor::python {
namespace {

namespace py = pybind11;
using dispatch::FakeStorage;
using Pairs = std::vector<std::pair<std::string, at::Tensor>>;

// Lets a function of named tensors take Python's list of pairs.
template <auto kFunction, typename... Rest>
auto on_pairs(const Pairs& pairs, Rest... rest) {
  internal::NamedTensors tensors;
  for (const auto& [name, tensor] : pairs) tensors.push_back({name, tensor});
  return kFunction(tensors, rest...);
}

std::optional<at::Tensor> read(const at::Tensor& tensor) {
  const dispatch::Reading reading = dispatch::read(tensor);
  return reading ? std::optional(reading.tensor) : std::nullopt;
}

// A new fake storage with the contents of this tensor's.
c10::Storage clone_storage(const at::Tensor& tensor) {
  c10::Storage copy = dispatch::new_fake_storage(tensor.storage().sym_nbytes(), tensor.device(),
                                                 *dispatch::current_mode());
  const dispatch::Contents contents = is_fake(tensor)
                                          ? dispatch::fake_storage(tensor)->contents()
                                          : dispatch::contents_of_exposed(tensor.storage());
  const c10::Storage* real = dispatch::exposed_memory(contents);
  const bool copies_now = real != nullptr && dispatch::is_foreign(*real) &&
                          dispatch::is_readable(*real) && !contents.recipe->origin.rest_unknown;
  FakeStorage::of(copy)->set_contents(copies_now
                                          ? dispatch::contents_of(dispatch::copy_of_storage(*real))
                                          : contents_for_reader(contents, nullptr));
  return copy;
}

// An empty tensor of the same dtype and device, for code that takes any other key for a backend.
at::Tensor without_our_keys(const at::Tensor& tensor) {
  const c10::DispatchKeySet backend(tensor.options().computeDispatchKey());
  return at::Tensor(c10::make_intrusive<c10::TensorImpl>(backend, tensor.dtype(), tensor.device()));
}

// All the bytes of a fake storage, as a tensor.
at::Tensor as_bytes(const c10::Storage& storage) {
  at::Tensor bytes = dispatch::fake_over(storage, caffe2::TypeMeta::Make<uint8_t>());
  bytes.unsafeGetTensorImpl()->set_sizes_contiguous({static_cast<int64_t>(storage.nbytes())});
  return bytes;
}

c10::Storage mirror(const c10::Storage& storage, c10::Device device) {
  dispatch::Mode& mode = *dispatch::current_mode();
  if (device.is_cuda()) device = dispatch::resolve_cuda_device(device.index(), mode);
  if (!storage.device().is_meta()) {
    const dispatch::Contents now =
        contents_for_reader(dispatch::contents_of_exposed(storage), nullptr);
    return dispatch::mirror(storage, now, device, mode);
  }
  c10::Storage fake = dispatch::new_fake_storage(storage.sym_nbytes(), device, mode);
  FakeStorage* source = FakeStorage::of(storage);
  const dispatch::Unknown placeholder{.reason = dispatch::Unknown::Reason::kPlaceholder};
  FakeStorage::of(fake)->set_contents(source != nullptr
                                          ? contents_for_reader(source->contents(), nullptr)
                                          : dispatch::Contents{{}, 0, placeholder});
  return fake;
}

c10::Storage lend_memory(const c10::Storage& fake) {
  return dispatch::lend_memory(*FakeStorage::of(fake));
}

// The real memory that a fake storage shares with others, if there is any.
std::optional<c10::Storage> shared_memory(const c10::Storage& fake) {
  FakeStorage& storage = *FakeStorage::of(fake);
  const c10::Storage* real = dispatch::memory_of(storage);
  return real != nullptr && storage.memory().is_shared ? std::optional(*real) : std::nullopt;
}

void share_memory(const c10::Storage& fake, c10::Storage real) {
  dispatch::share_memory(*FakeStorage::of(fake), std::move(real));
}

bool is_uninitialized(const c10::Storage& fake) {
  dispatch::Unknown why;
  return FakeStorage::of(fake)->is_unknown(why) && why.writer == nullptr &&
         why.reason == dispatch::Unknown::Reason::kUninitialized;
}

// torch.utils.swap_tensors demands that neither has a weak reference.
void before_swap(const at::Tensor& one, const at::Tensor& other) {
  if (is_fake(one) != is_fake(other)) {
    const at::Tensor& fake = is_fake(one) ? one : other;
    if (dispatch::fake_storage_in(fake)->original == nullptr) {
      dispatch::before_set_data(is_fake(one) ? other : one, fake);
    }
  }
  dispatch::disown(one);
  dispatch::disown(other);
}

void refer_to(const at::Tensor& fake, c10::Storage real) {
  dispatch::fake_storage(fake)->set_contents(dispatch::contents_of_exposed(std::move(real)));
}

}  // namespace

void bind_tensors(py::module_& module) {
  module.def("is_fake", [](py::handle object) {
    return THPVariable_Check(object.ptr()) && is_fake(THPVariable_Unpack(object.ptr()));
  });
  module.def("device_of", &on_pairs<&internal::device_of>);
  module.def("devices_of", &on_pairs<&internal::devices_of>);
  module.def(
      "restore_originals",
      [](const std::vector<at::Tensor>& tensors) { dispatch::restore_originals(tensors); },
      WithoutGil());
  module.def("materialize_rest", &on_pairs<&internal::materialize_rest>, WithoutGil());
  module.def("materialize_all", &on_pairs<&internal::materialize, std::optional<c10::Device>>,
             WithoutGil());
  module.def(
      "materialize",
      [](const at::Tensor& tensor, std::optional<c10::Device> device) {
        return device ? materialize(tensor, *device) : materialize(tensor);
      },
      py::arg(), py::arg("device") = py::none(), WithoutGil());
  module.def("read", &read, WithoutGil());
  module.def("is_host_data", &dispatch::is_host_data);
  module.def("is_uninitialized", &is_uninitialized);
  module.def("has_values", [](const at::Tensor& fake) {
    return dispatch::fake_storage_in(fake)->contents().recipe != nullptr;
  });

  module.def("mode_of",
             [](const at::Tensor& fake) { return dispatch::fake_storage_in(fake)->mode(); });
  module.def("without_our_keys", &without_our_keys);
  module.def("clone_storage", &clone_storage);
  module.def("lend_memory", &lend_memory, WithoutGil());
  module.def("shared_memory", &shared_memory);
  module.def("share_memory", &share_memory);
  module.def(
      "address_of",
      [](const c10::Storage& fake) {
        return reinterpret_cast<uintptr_t>(dispatch::address_of(fake));
      },
      WithoutGil());
  module.def(
      "fill_pages_at",
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      [](uintptr_t address) { dispatch::fill_pages_at(reinterpret_cast<void*>(address)); },
      WithoutGil());
  module.def("values_to_save", &dispatch::values_to_save, WithoutGil());
  module.def("on_host", &dispatch::on_host);
  module.def("may_give_pointer", &dispatch::may_give_pointer);
  module.def("refer_to", &refer_to);
  module.def("before_swap", &before_swap);
  module.def("as_bytes", &as_bytes);
  module.def("mirror", &mirror);
  module.def("release_mapped_pages", &dispatch::release_mapped_pages, WithoutGil());
  module.def("storage_device", [](const c10::Storage& storage) {
    const FakeStorage* fake = FakeStorage::of(storage);
    return fake != nullptr ? std::optional(fake->logical_device()) : std::nullopt;
  });
}

}  // namespace fake_tensor::python
