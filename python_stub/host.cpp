// What the C++ library needs from Python: its exceptions, its stack, and its start-up of CUDA.
#include "dispatch/core/host.h"

#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/device_lazy_init.h>

#include "dispatch/compat/autograd.h"
#include "dispatch/compat/kernels.h"
#include "dispatch/core/tensor.h"
#include "dispatch/device/virtual_device.h"
#include "dispatch/engine/steps.h"
#include "python_stub/bindings.h"

// Its header would double the time that this folder takes to compile.
namespace torch::jit {
TORCH_PYTHON_API pybind11::object toPyObject(c10::IValue value);
}  // namespace torch::jit

namespace fake_tensor::python {
namespace {

namespace py = pybind11;

// Never released: C++ may raise until the process ends.
std::array<py::handle, 3> exception_types;
PyTypeObject* parameter_type = nullptr;

// The one kind of exception whose Python type PyTorch's bindings let us choose.
struct HostError : torch::PyTorchError {
  HostError(PyObject* chosen, std::string message)
      : PyTorchError(std::move(message)), type(chosen) {}
  PyObject* python_type() override { return type; }
  PyObject* type;
};

void raise(dispatch::Failure failure, std::string message) {
  throw HostError(exception_types.at(static_cast<size_t>(failure)).ptr(), std::move(message));
}

void check_interrupt() {
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

dispatch::Group group_of(const c10::IValue& group) {
  const py::gil_scoped_acquire gil;
  const auto [size, nodes, id] = py::module_::import("fake_tensor._distributed.ranks")
                                     .attr("ranks_and_nodes")(torch::jit::toPyObject(group))
                                     .cast<std::tuple<int, int, int64_t>>();
  return {size, nodes, id};
}

// The object lives as long as its tensor, so its type can be read without the GIL.
bool is_parameter(const at::Tensor& tensor) {
  const PyObject* object = compat::python_object_of(tensor);
  return object != nullptr && PyType_IsSubtype(object->ob_type, parameter_type) != 0;
}

void while_blocked(c10::function_ref<void()> wait) {
  std::optional<py::gil_scoped_release> released;
  if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) released.emplace();
  wait();
}

std::string take_error(const std::exception& /*error*/) {
  const py::gil_scoped_acquire gil;
  torch::translate_exception_to_python(std::current_exception());
  const py::error_already_set error;
  if (!error.matches(PyExc_Exception)) throw py::error_already_set(error);
  return py::repr(error.value());
}

bool is_triton_op(const std::string& name) {
  const py::gil_scoped_acquire gil;
  return py::module_::import("torch._library.triton").attr("triton_ops_to_kernels").contains(name);
}

void start_cuda_for_real(const c10::OperatorHandle& /*op*/, torch::jit::Stack* /*stack*/) {
  const py::gil_scoped_acquire gil;
  py::module_::import("torch.cuda").attr("_lazy_init")();
  TORCH_CHECK(false, "Torch not compiled with CUDA enabled");
}

// Not under std::call_once, where a second thread would wait while it holds the GIL.
void apply_patches() {
  static std::atomic<bool> applied = false;
  if (applied || Py_IsInitialized() == 0) return;
  const py::gil_scoped_acquire gil;
  py::module_::import("fake_tensor._patching.lifetimes").attr("begin")();
  applied = true;
}

const dispatch::BeforeMode kPatch(&apply_patches, dispatch::BeforeMode::When::kEach);

}  // namespace

void skip_cuda_startup() {
  // A real GPU is started by the first call outside a mode. Inside one, that start does nothing.
  if (!dispatch::has_working_gpu()) torch::utils::set_requires_device_init(at::kCUDA, false);
  static std::once_flag once;
  std::call_once(once, [] {
    replace_ddp_timer();
    wrap_indexing();
    // A build without CUDA has no kernel that would fail in those words, so it gets two.
    const auto empty = c10::Dispatcher::singleton().findSchemaOrThrow("aten::empty_strided", "");
    if (empty.hasKernelForDispatchKey(c10::DispatchKey::CUDA)) return;
    for (const char* name : {"empty.memory_format", "empty_strided"}) {
      compat::new_library("aten", c10::DispatchKey::CUDA)
          .impl(name, torch::CppFunction::makeFromBoxedFunction<&start_cuda_for_real>());
    }
  });
}

void require_cuda_startup() { torch::utils::set_requires_device_init(at::kCUDA, true); }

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
    if (!compat::in_pytorchs_fake_mode()) c10::impl::tls_set_dispatch_key_excluded(kFake, false);
  });
  module.def("keys_to_hide", [](bool on_pytorchs_fakes) {
    const c10::DispatchKeySet ours(dispatch::kResumeKey);
    return (on_pytorchs_fakes || compat::in_pytorchs_fake_mode() ? ours : ours.add(kFake))
        .raw_repr();
  });
  module.def("include_fake_key", [] { c10::impl::tls_set_dispatch_key_included(kFake, true); });
  module.def("prepare_engine", &dispatch::prepare_engine, WithoutGil());
  module.def("set_host", [](std::array<py::object, 3> types, py::object parameter) {
    std::ranges::transform(types, exception_types.begin(), &py::object::release);
    parameter_type = reinterpret_cast<PyTypeObject*>(parameter.release().ptr());
    dispatch::host() = {&raise,        &find_site,       &while_blocked, &take_error,
                        &is_triton_op, &check_interrupt, &group_of,      &is_parameter};
  });
}

}  // namespace fake_tensor::python
