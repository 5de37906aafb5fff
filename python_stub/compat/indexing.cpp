// Lets a fake CUDA tensor be indexed with a Python list outside any mode.
//
// PyTorch turns the list into a CUDA tensor before any operator sees the fake one, so the mode has
// to resume earlier. The type's C slots are replaced, since a wrapper in Python would slow every
// subscript, and would not be the function that `__torch_function__` and Dynamo expect.
#include <absl/cleanup/cleanup.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/tensor_new.h>

#include "dispatch/core/mode.h"
#include "dispatch/core/tensor.h"
#include "python_stub/bindings.h"

namespace fake_tensor::python {
namespace {

namespace py = pybind11;

PyMappingMethods originals;

template <auto kSlot, typename... Arguments>
auto subscript(PyObject* self, Arguments... arguments) {
  const at::Tensor& tensor = THPVariable_Unpack(self);
  if (!dispatch::is_fake(tensor) || dispatch::current_mode() != nullptr) {
    return (originals.*kSlot)(self, arguments...);
  }
  const dispatch::Scope resumed(dispatch::Scope::Kind::kResumed,
                                dispatch::fake_storage(tensor)->mode());
  const absl::Cleanup put_back = [before = torch::utils::only_lift_cpu_tensors()] {
    torch::utils::set_only_lift_cpu_tensors(before);
  };
  torch::utils::set_only_lift_cpu_tensors(true);
  return (originals.*kSlot)(self, arguments...);
}

constexpr binaryfunc kGet = &subscript<&PyMappingMethods::mp_subscript, PyObject*>;
constexpr objobjargproc kSet =
    &subscript<&PyMappingMethods::mp_ass_subscript, PyObject*, PyObject*>;

PyMappingMethods& slots_of(py::handle type) {
  return *reinterpret_cast<PyTypeObject*>(type.ptr())->tp_as_mapping;
}

// Each subclass has its own copy of the slots, unless it overrides them.
void replace_slots(py::handle type) {
  PyMappingMethods& slots = slots_of(type);
  if (slots.mp_subscript == originals.mp_subscript) slots.mp_subscript = kGet;
  if (slots.mp_ass_subscript == originals.mp_ass_subscript) slots.mp_ass_subscript = kSet;
  const py::handle type_type(reinterpret_cast<PyObject*>(&PyType_Type));
  for (const py::handle subclass : type_type.attr("__subclasses__")(type)) replace_slots(subclass);
}

// What a call by name runs, and a class that is defined later copies.
void replace_method(py::handle type, const char* name, void* function) {
  const py::object method = type.attr(name);
  if (!Py_IS_TYPE(method.ptr(), &PyWrapperDescr_Type)) return;  // somebody else has replaced it
  reinterpret_cast<PyWrapperDescrObject*>(method.ptr())->d_wrapped = function;
}

}  // namespace

void wrap_indexing() {
  const py::object base = py::module_::import("torch._C").attr("TensorBase");
  originals = slots_of(base);
  replace_slots(base);
  replace_method(base, "__getitem__", reinterpret_cast<void*>(kGet));
  replace_method(base, "__setitem__", reinterpret_cast<void*>(kSet));
}

}  // namespace fake_tensor::python
