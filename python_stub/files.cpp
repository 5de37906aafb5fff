// Writing files whole or not at all, the record that lists a file's unknown tensors, and the CPU
// forms of the operators in an archive.
#include <pybind11/stl.h>
#include <torch/csrc/jit/python/pybind_utils.h>

#include "dispatch/values/cpu_substitutes.h"
#include "fake_tensor/export/placeholders.h"
#include "fake_tensor/export/whole_file.h"
#include "python_stub/bindings.h"

namespace fake_tensor::python {

namespace py = pybind11;
using archive::Placeholders;
using archive::WholeFile;

void bind_files(py::module_& module) {
  py::register_local_exception_translator([](std::exception_ptr error) {
    try {
      std::rethrow_exception(std::move(error));
    } catch (const archive::FileError& ours) {
      const py::object text = py::module_::import("os").attr("fsdecode")(py::bytes(ours.msg()));
      py::set_error(PyExc_OSError, py::make_tuple(ours.code, text));
    }
  });
  // A traceback may keep the object alive, so `close` removes the draft.
  struct Draft {
    explicit Draft(const std::string& target) : file(std::in_place, target) {}
    std::optional<WholeFile> file;
  };
  py::class_<Draft>(module, "WholeFile")
      .def(py::init<std::string>())
      .def("draft", [](Draft& open) { return py::bytes(open.file.value().draft()); })
      .def(
          "commit", [](Draft& open) { open.file.value().commit(); }, WithoutGil())
      .def("close", [](Draft& open) { open.file.reset(); });

  static const auto plan_of = [](const std::string& name) -> const dispatch::Plan& {
    return dispatch::plan_for(c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), ""));
  };
  module.def("substituted_results",
             [](const std::string& name) { return substituted_results(plan_of(name)); });
  module.def("run_cpu_substitute",
             [](const std::string& name, const py::args& args, const py::kwargs& kwargs) {
               const dispatch::Plan& plan = plan_of(name);
               return run_cpu_substitute(
                   plan, torch::jit::createStackForSchema(plan.op.schema(), args, kwargs, {}));
             });

  py::class_<Placeholders>(module, "Placeholders")
      .def(py::init())
      .def_readonly_static("RECORD", &Placeholders::kRecord)
      .def_static("parse", &Placeholders::parse)
      .def("values_to_write", &Placeholders::values_to_write, WithoutGil())
      .def("finish", [](const Placeholders& self, std::string_view op, const py::iterable& pairs) {
        const auto named = [&] {
          internal::NamedTensors tensors;
          for (const py::handle pair : pairs) {
            auto [name, tensor] = pair.cast<std::pair<std::string, at::Tensor>>();
            tensors.push_back({name, tensor});
          }
          return tensors;
        };
        return self.finish(op, named);
      });
}

}  // namespace fake_tensor::python
