// What the C++ library needs from Python: its exceptions, its stack, and its start-up of CUDA.
#include "dispatch/host.h"

#include <c10/core/impl/FakeTensorModeTLS.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/utils/device_lazy_init.h>
#include <torch/library.h>

#include "dispatch/autograd.h"
#include "dispatch/fake_impl.h"
#include "dispatch/machine/virtual_device.h"
#include "python_stub/bindings.h"
#include "python_stub/ddp_timer.h"
#include "python_stub/indexing.h"

namespace fake_tensor::python {
namespace {

namespace py = pybind11;

// Never released: C++ may raise until the process ends.
std::array<PyObject*, 3> exception_types{};
PyObject* locator = nullptr;

// The one kind of exception whose Python type PyTorch's bindings let us choose.
struct HostError : torch::PyTorchError {
  HostError(PyObject* chosen, std::string message)
      : PyTorchError(std::move(message)), type(chosen) {}
  PyObject* python_type() override { return type; }
  PyObject* type;
};

void raise(dispatch::Failure failure, std::string message) {
  throw HostError(exception_types.at(static_cast<size_t>(failure)), std::move(message));
}

std::string locate() {
  if (Py_IsInitialized() == 0) return "";
  const py::gil_scoped_acquire gil;
  return py::handle(locator)().cast<std::string>();
}

void start_cuda_for_real(const c10::OperatorHandle& /*op*/, torch::jit::Stack* /*stack*/) {
  const py::gil_scoped_acquire gil;
  py::module_::import("torch.cuda").attr("_lazy_init")();
  TORCH_CHECK(false, "Torch not compiled with CUDA enabled");
}

bool in_pytorchs_cpp_mode() { return c10::impl::FakeTensorModeTLS::get_state() != nullptr; }

// Python refuses setattr on a type that C defined, such as torch.Generator.
void force_attribute(const py::object& owner, const char* name, const py::object& value) {
  auto* type = reinterpret_cast<PyTypeObject*>(owner.ptr());
  if (PyType_Check(owner.ptr()) == 0 || PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) != 0) {
    return py::setattr(owner, name, value);
  }
  py::handle(type->tp_dict)[name] = value;
  PyType_Modified(type);
}

}  // namespace

void skip_cuda_startup() {
  if (dispatch::has_working_gpu()) return;
  torch::utils::set_requires_device_init(at::kCUDA, false);
  static std::once_flag once;
  std::call_once(once, [] {
    replace_ddp_timer();
    wrap_indexing();
  });
  // A build without CUDA has no kernel that would fail in those words, so it gets two.
  [[maybe_unused]] static const auto* const kernels = [] {
    auto* library = new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA,
                                       __FILE__, __LINE__);
    const auto empty = c10::Dispatcher::singleton().findSchemaOrThrow("aten::empty_strided", "");
    if (empty.hasKernelForDispatchKey(c10::DispatchKey::CUDA)) return library;
    for (const char* name : {"empty.memory_format", "empty_strided"}) {
      library->impl(name, torch::CppFunction::makeFromBoxedFunction<&start_cuda_for_real>());
    }
    return library;
  }();
}

void bind_host(py::module_& module) {
  py::register_local_exception_translator([](std::exception_ptr error) {
    try {
      std::rethrow_exception(std::move(error));
    } catch (const HostError& ours) {
      PyErr_SetString(ours.type, ours.what());
    } catch (const c10::Error&) {
      torch::translate_exception_to_python(std::current_exception());
    }
  });
  constexpr auto kFake = c10::DispatchKey::Fake;
  module.def("is_fake_key_off", [] { return c10::impl::tls_is_dispatch_key_excluded(kFake); });
  module.def("let_fake_key_through", [] {
    if (!in_pytorchs_cpp_mode()) c10::impl::tls_set_dispatch_key_excluded(kFake, false);
  });
  module.def("keys_to_hide", [](bool on_pytorchs_fakes) {
    const c10::DispatchKeySet ours(dispatch::kBorrowKey);
    return (on_pytorchs_fakes || in_pytorchs_cpp_mode() ? ours : ours.add(kFake)).raw_repr();
  });
  module.def("include_fake_key", [] { c10::impl::tls_set_dispatch_key_included(kFake, true); });
  module.def("prepare_engine", [] {
    auto& engine = torch::autograd::Engine::get_default_engine();
    const py::gil_scoped_release for_the_threads_of_real_devices;
    dispatch::prepare_engine(engine);
  });
  module.def("force_attribute", &force_attribute);
  module.def("set_host", [](py::object unknown_value, py::object unsupported_operator,
                            py::object real_tensor, py::object user_location) {
    exception_types = {unknown_value.release().ptr(), unsupported_operator.release().ptr(),
                       real_tensor.release().ptr()};
    locator = user_location.release().ptr();
    dispatch::host() = {.raise = &raise, .locate = &locate};
  });
}

}  // namespace fake_tensor::python
