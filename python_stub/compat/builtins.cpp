// Changes what a function written in C does, while it stays the same Python object.
#include "dispatch/core/mode.h"
#include "python_stub/bindings.h"

namespace fake_tensor::python {
namespace {

namespace py = pybind11;

// Handlers and definitions are never released, since C functions last as long as the process.
struct Intercepted : PyMethodDef {
  PyObject* handler;
  std::string doc{};
};

PyObject* call_function(PyObject* function, PyObject* const* args, size_t count, PyObject* names) {
  PyMethodDef* definition = reinterpret_cast<PyCFunctionObject*>(function)->m_ml;
  return PyObject_Vectorcall(static_cast<Intercepted*>(definition)->handler, args, count, names);
}

// A function's hash comes from `ml_meth`, so that stays, or Dynamo's tables would lose it. With no
// calling convention in its flags, the interpreter calls `vectorcall` instead.
void intercept_function(PyCFunctionObject& function, PyObject* handler) {
  const py::handle self(reinterpret_cast<PyObject*>(&function));
  const py::object signature = self.attr("__text_signature__");
  auto* definition = new Intercepted{*function.m_ml, handler};
  function.m_ml = definition;
  definition->ml_flags = 0;
  function.vectorcall = &call_function;
  if (signature.equal(self.attr("__text_signature__"))) return;
  // Python 3.13 had it from the flags. It also reads one from the start of the docstring.
  definition->doc = c10::str(definition->ml_name, signature.cast<std::string>(), "\n--\n\n",
                             definition->ml_doc != nullptr ? definition->ml_doc : "");
  definition->ml_doc = definition->doc.c_str();
}

std::vector<Intercepted> methods;

PyObject* call_method(size_t index, PyObject* self, PyObject* argument, PyObject* keywords) {
  const int flags = methods[index].ml_flags;
  const auto bound = py::reinterpret_steal<py::object>(PyMethod_New(methods[index].handler, self));
  if (!bound) return nullptr;
  if ((flags & METH_NOARGS) != 0) return PyObject_CallNoArgs(bound.ptr());
  if ((flags & METH_O) != 0) return PyObject_CallOneArg(bound.ptr(), argument);
  return PyObject_Call(bound.ptr(), argument, (flags & METH_KEYWORDS) != 0 ? keywords : nullptr);
}

// A method is not told which one it is, so each needs a C function of its own.
constexpr auto kEntries = []<size_t... kIndex>(std::index_sequence<kIndex...>) {
  return std::array{+[](PyObject* self, PyObject* argument, PyObject* keywords) {
    return call_method(kIndex, self, argument, keywords);
  }...};
}
(std::make_index_sequence<48>());

// Bound methods share the definition, so those that were bound earlier follow.
void intercept_method(PyMethodDef& method, PyObject* handler) {
  TORCH_CHECK_TYPE((method.ml_flags & METH_FASTCALL) == 0 && methods.size() < kEntries.size(),
                   "cannot intercept the method ", method.ml_name);
  methods.push_back({method, handler});
  method.ml_meth = _PyCFunction_CAST(kEntries[methods.size() - 1]);
}

void intercept(py::handle builtin, py::object handler) {
  PyObject* target = builtin.ptr();
  if (PyCFunction_CheckExact(target)) {
    intercept_function(*reinterpret_cast<PyCFunctionObject*>(target), handler.release().ptr());
  } else {
    TORCH_CHECK_TYPE(Py_IS_TYPE(target, &PyMethodDescr_Type), "expected a function written in C");
    intercept_method(*reinterpret_cast<PyMethodDescrObject*>(target)->d_method,
                     handler.release().ptr());
  }
}

// Another object that does what this one does now, whatever becomes of this one.
py::object copy_builtin(py::handle builtin) {
  if (Py_IS_TYPE(builtin.ptr(), &PyMethodDescr_Type)) {
    auto* method = reinterpret_cast<PyMethodDescrObject*>(builtin.ptr());
    return py::reinterpret_steal<py::object>(
        PyDescr_NewMethod(PyDescr_TYPE(method), new PyMethodDef(*method->d_method)));
  }
  TORCH_CHECK_TYPE(PyCFunction_CheckExact(builtin.ptr()), "expected a function written in C");
  const auto& function = *reinterpret_cast<PyCFunctionObject*>(builtin.ptr());
  static PyMethodDef blank{"", nullptr, METH_NOARGS, nullptr};  // intercepted flags are refused
  PyObject* copy = PyCFunction_NewEx(&blank, function.m_self, function.m_module);
  if (copy == nullptr) throw py::error_already_set();
  reinterpret_cast<PyCFunctionObject*>(copy)->m_ml = function.m_ml;
  reinterpret_cast<PyCFunctionObject*>(copy)->vectorcall = function.vectorcall;
  return py::reinterpret_steal<py::object>(copy);
}

ternaryfunc plain_call = nullptr;
PyObject* caches_by_mode = nullptr;

PyObject* call_cache(PyObject* cache, PyObject* args, PyObject* keywords) {
  const dispatch::Active scope = dispatch::active();
  if (scope.mode == nullptr) return plain_call(cache, args, keywords);
  const auto mode = py::reinterpret_steal<py::object>(PyLong_FromVoidPtr(scope.mode));
  const auto caches =
      py::reinterpret_steal<py::object>(PyObject_GetItem(caches_by_mode, mode.ptr()));
  if (!caches) return nullptr;
  const auto id = py::reinterpret_steal<py::object>(PyLong_FromVoidPtr(cache));
  auto own = py::reinterpret_borrow<py::object>(PyDict_GetItem(caches.ptr(), id.ptr()));
  if (!own) own = py::reinterpret_steal<py::object>(PyObject_CallOneArg(caches.ptr(), cache));
  return own ? plain_call(own.ptr(), args, keywords) : nullptr;
}

// In a mode, a call of one of functools' caches goes to `by_mode[mode.key][id(cache)]`, which that
// dict makes when it is called with the cache. `type.__call__` still leads to the cache itself.
void intercept_caches(py::handle type, py::object by_mode) {
  caches_by_mode = by_mode.release().ptr();
  plain_call = std::exchange(reinterpret_cast<PyTypeObject*>(type.ptr())->tp_call, &call_cache);
}

}  // namespace

void bind_builtins(py::module_& module) {
  module.def("intercept_caches", &intercept_caches);
  module.def("intercept", &intercept);
  module.def("copy_builtin", &copy_builtin);
}

}  // namespace fake_tensor::python
