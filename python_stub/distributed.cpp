// The backend that stands in for NCCL, and the job whose ranks it joins.
#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include <fstream>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "dispatch/distributed/backend.h"
#include "python_stub/bindings.h"

namespace fake_tensor::python {
namespace {

namespace py = pybind11;
using dispatch::Job;
using dispatch::Launcher;

std::shared_ptr<Job> new_job(dispatch::StorePtr store, int rank,
                             decltype(Launcher::new_gloo) new_gloo,
                             decltype(Launcher::running) running, decltype(Launcher::start) start,
                             decltype(Launcher::has_ended) has_ended) {
  required_mode();
  return std::make_shared<Job>(
      std::move(store), rank,
      Launcher{std::move(running), std::move(start), std::move(has_ended), std::move(new_gloo)});
}

// Python's own exit handlers are not told the status.
void note_exit_status(std::string path) {
  on_exit([](int status,
             void* file) { std::ofstream(*static_cast<std::string*>(file)) << (status & 255); },
          new std::string(std::move(path)));
}

}  // namespace

void bind_distributed(py::module_& module) {
  py::class_<Job, std::shared_ptr<Job>>(module, "Job")
      .def(py::init(&new_job), py::arg("store"), py::arg("rank"), py::arg("new_gloo"),
           py::arg("running") = py::none(), py::arg("start") = py::none(),
           py::arg("has_ended") = py::none())
      .def_property_readonly("all_run", &Job::all_run)
      .def("stop", &Job::stop)
      .def("new_backend", &dispatch::new_backend);
  module.def(
      "outlasting_store",
      [](const dispatch::StorePtr& store, int rank, int size) {
        return dispatch::outlasting_store(*store, rank, size);
      },
      WithoutGil());
  module.def("note_exit_status", &note_exit_status);
}

}  // namespace fake_tensor::python
