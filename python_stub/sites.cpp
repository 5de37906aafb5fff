// Finds the user's line and the running module on Python's stack. A profile asks for each operator.
#include <absl/container/flat_hash_map.h>

#include <set>

#include "dispatch/core/host.h"
#include "python_stub/bindings.h"

namespace fake_tensor::python {
namespace {

namespace py = pybind11;

// As _sites.py has them.
enum class Code : uint8_t { kPyTorchs, kModuleCall, kLibrarys, kUsers };

// Protected by the GIL. Keeps each code object, so that no other gets its address.
struct Sites {
  py::module_ rules;
  bool looks_past_libraries = false;
  std::set<std::string> texts{};
  absl::flat_hash_map<PyObject*, std::pair<py::object, Code>> codes{};
  absl::flat_hash_map<std::pair<PyObject*, int>, const char*> lines{};
  absl::flat_hash_map<PyObject*, std::pair<py::weakref, const char*>> modules{};
  py::str self{"self"};
};
Sites* sites = nullptr;

const char* kept_text(const py::object& text) {
  return sites->texts.insert(text.attr("encode")("utf-8", "replace").cast<std::string>())
      .first->c_str();
}

py::object owned(void* object) {
  return py::reinterpret_steal<py::object>(static_cast<PyObject*>(object));
}
PyFrameObject* as_frame(const py::object& frame) {
  return reinterpret_cast<PyFrameObject*>(frame.ptr());
}

Code kind_of(const py::object& code) {
  if (const auto found = sites->codes.find(code.ptr()); found != sites->codes.end())
    return found->second.second;
  const Code kind{sites->rules.attr("kind_of")(code).cast<uint8_t>()};
  sites->codes[code.ptr()] = {code, kind};
  return kind;
}

const char* line_of(const py::object& frame) {
  const std::pair place(owned(PyFrame_GetCode(as_frame(frame))).ptr(),
                        PyFrame_GetLasti(as_frame(frame)));
  if (const auto found = sites->lines.find(place); found != sites->lines.end())
    return found->second;
  const char* line = kept_text(sites->rules.attr("line_of")(frame));
  return sites->lines[place] = line;
}

const char* module_of(const py::object& frame) {
  const py::object module = owned(PyFrame_GetLocals(as_frame(frame)))[sites->self];
  const auto found = sites->modules.find(module.ptr());
  if (found != sites->modules.end() && found->second.first().is(module))
    return found->second.second;
  const char* name = kept_text(sites->rules.attr("name_of")(module, frame));
  sites->modules[module.ptr()] = {py::weakref(py::handle(module)), name};
  return name;
}

}  // namespace

dispatch::Site find_site(bool with_module) {
  if (Py_IsInitialized() == 0) return {};
  const py::gil_scoped_acquire gil;
  dispatch::Site site;
  py::object in_library;
  auto frame = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame && (site.line == nullptr || (with_module && site.module == nullptr))) {
    const Code kind = kind_of(owned(PyFrame_GetCode(as_frame(frame))));
    if (kind == Code::kModuleCall && with_module && site.module == nullptr)
      site.module = module_of(frame);
    if (kind == Code::kLibrarys && !in_library) in_library = frame;
    if (site.line == nullptr &&
        kind >= (sites->looks_past_libraries ? Code::kUsers : Code::kLibrarys))
      site.line = line_of(frame);
    frame = owned(PyFrame_GetBack(as_frame(frame)));
  }
  if (site.line == nullptr && in_library) site.line = line_of(in_library);
  return site;
}

void bind_sites(py::module_& module) {
  module.def("set_sites", [](py::module_ rules) { sites = new Sites{std::move(rules)}; });
  module.def("location", &dispatch::user_location);
  module.def("look_past_libraries", [] { sites->looks_past_libraries = true; });
}

}  // namespace fake_tensor::python
