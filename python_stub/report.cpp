// The command's report. Its parts cross between the languages as JSON.
#include "fake_tensor/report/report.h"

#include <pybind11/stl.h>

#include "fake_tensor/report/phrases.h"
#include "python_stub/bindings.h"

template <>
struct pybind11::detail::type_caster<fake_tensor::report::Json> {
  PYBIND11_TYPE_CASTER(fake_tensor::report::Json, const_name("object"));

  bool load(handle source, bool /*convert*/) {
    const object text = module_::import("json").attr("dumps")(source, arg("ensure_ascii") = false);
    value = fake_tensor::report::Json::parse(
        text.attr("encode")("utf-8", "replace").cast<std::string>());
    return true;
  }
  static handle cast(const fake_tensor::report::Json& source, return_value_policy /*policy*/,
                     handle /*parent*/) {
    return module_::import("json").attr("loads")(fake_tensor::report::dump(source)).release();
  }
};

namespace fake_tensor::python {

void bind_report(pybind11::module_& module) {
  using report::Json;
  module.def("measure",
             [](dispatch::Mode& mode, const Json& script, int64_t resident, const Json& known) {
               return report::measure(reports_of(mode), script, resident, known);
             });
  module.def("memory_over_time", [](dispatch::Mode& mode, const Json& measured) {
    return report::memory_over_time(reports_of(mode), measured);
  });
  module.def("entry_for_no_gpu", &report::entry_for_no_gpu);
  module.def("spare", &report::spare);
  module.def("fits", &report::fits);
  module.def("entries_of", &report::entries_of);
  module.def("entries_at_worst", &report::entries_at_worst);
  module.def("judge", &report::judge);
  // As JSON, since a line of the user's source may not be UTF-8.
  module.def("report_as_text", [](const Json& whole) { return Json(report::as_text(whole)); });
  module.def("report_as_page", [](const Json& whole, const Json& samples) {
    return Json(report::as_page(whole, samples));
  });
  module.def("sweep_as_page", [](const Json& script, const Json& rows, const Json& cells) {
    return Json(report::sweep_as_page(script, rows, cells));
  });
  module.def("format_seconds", &report::duration);
  module.attr("WORST_FIRST") = report::kWorstFirst;
  module.attr("PAGE_START") = report::kPageStart;
}

}  // namespace fake_tensor::python
