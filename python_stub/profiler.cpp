// What takes a mode's memory and its time.
#include <ATen/core/functional.h>
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "dispatch/report/reports.h"
#include "python_stub/bindings.h"

namespace fake_tensor::python {
namespace {

namespace py = pybind11;
using dispatch::Profiler;

// The fields of Python's PeakMemory, and its text.
auto peak_fields(const PeakMemory& peak) {
  return std::tuple(peak.allocated, peak.categories, peak.modules, peak.lines, peak.op,
                    peak.location, c10::str(peak));
}

auto time_fields(Profiler& profiler, bool with_modules) {
  const TimeEstimate time = profiler.clock.estimate(with_modules);
  return std::tuple(time.seconds, time.flops, time.bytes_communicated, time.modules, time.parts,
                    time.seconds_at_peak);
}

// Those since the last call: their class, their seconds at the GPU's rates, and their operator.
auto take_kernels(Profiler& profiler) {
  const auto kernels = std::exchange(profiler.clock.kernels, std::vector<dispatch::KernelTime>());
  return c10::fmap(kernels.value_or(std::vector<dispatch::KernelTime>()), [](const auto& time) {
    return std::tuple(static_cast<int>(time.kernel), time.computing, time.accessing,
                      time.plan->name);
  });
}

}  // namespace

void bind_profiler(py::module_& module) {
  using dispatch::Clock;
  module.def("is_compiling", [] { return dispatch::is_compiling(); });
  module.def("set_compiling", [](bool is_on) { dispatch::is_compiling() = is_on; });
  py::class_<Clock>(module, "Clock")
      .def_property_readonly("network", &Clock::network_gigabits)
      .def("host_time", &Clock::host_time)
      .def("spend_on_host", &Clock::spend_on_host)
      .def("set_in_optimizer", [](Clock& self, bool is_in) { self.in_optimizer = is_in; })
      .def("begin_graph", &Clock::begin_graph)
      .def("end_and_replay", [](Clock& self) {
        self.replay(self.end_graph(), {c10::kCUDA, dispatch::current_device().device});
      });
  py::class_<Profiler>(module, "Profiler")
      .def_property_readonly("is_on", &Profiler::is_on)
      .def("now", [](Profiler& self) { return self.clock.now(); })
      .def("time", &time_fields, py::arg("with_modules") = true)
      .def("take_recent_peak", &Profiler::take_recent_peak)
      .def("end_step", &Profiler::end_step)
      .def("peak", [](Profiler& self, int device) { return peak_fields(self.peak(device)); })
      .def("open_window", &Profiler::open_window)
      .def("close_window",
           [](Profiler& self, int window, std::optional<int> device) {
             return peak_fields(self.close_window(window, device));
           })
      .def("classify",
           [](Profiler& self, const std::vector<at::Tensor>& tensors, uint8_t category) {
             for (const at::Tensor& tensor : tensors)
               self.classify(tensor, PeakMemory::Category{category});
           })
      .def("start_timeline", [](Profiler& self) { self.timeline.start(); })
      .def("transfer_events", [](Profiler& self) { return self.timeline.events(); })
      .def("waits_for_ranks", [](Profiler& self) { return self.clock.waits_for_ranks(); })
      .def("reserved_over_time", [](Profiler& self) { return self.timeline.reserved(); })
      .def("take_kernels", &take_kernels);

  py::class_<dispatch::Mode, std::shared_ptr<dispatch::Mode>>(module.attr("Mode"))
      .def_property_readonly("has_clock",
                             [](dispatch::Mode& mode) { return machine_of(mode).has_clock(); })
      .def_property_readonly("clock",
                             [](dispatch::Mode& mode) -> Clock& { return machine_of(mode).clock; })
      .def_property_readonly(
          "profiler", [](dispatch::Mode& mode) -> Profiler& { return reports_of(mode).profile; })
      .def(
          "whole_profile",
          [](dispatch::Mode& mode, std::string_view caller) -> Profiler& {
            return reports_of(mode).whole_profile(caller);
          },
          py::return_value_policy::reference_internal);
  module.def("kernel_seconds", py::vectorize(&dispatch::kernel_seconds));
  module.def("least_seconds",
             [](uint8_t kernel) { return dispatch::least_seconds(meta::KernelClass{kernel}); });
  module.attr("PARTS") = TimeEstimate::kPartNames;
  module.attr("CATEGORIES") = PeakMemory::kCategoryNames;
}

}  // namespace fake_tensor::python
