// The scope in which infer_outputs runs a module on fake copies.
#include "fake_tensor/dry_run.h"

#include <pybind11/stl.h>

#include "python_stub/bindings.h"

namespace fake_tensor::python {
namespace {

namespace py = pybind11;
using Sizes = std::vector<int64_t>;

// Python decides when it ends, and its garbage collector must not.
struct OpenDryRun {
  OpenDryRun(const std::vector<at::Tensor>& state, std::vector<at::Tensor> tensors,
             const std::vector<c10::Device>& spec_devices) {
    internal::NamedTensors named;
    for (const at::Tensor& tensor : state) named.push_back({"", tensor});
    std::vector<TensorSpec> specs(spec_devices.size());
    for (size_t index = 0; index < specs.size(); ++index) specs[index].device = spec_devices[index];
    run.emplace(std::move(named), std::move(tensors), specs);
    skip_cuda_startup();
  }

  at::Tensor fake_copy(const at::Tensor& tensor) { return run.value().fake_copy(tensor); }
  at::Tensor empty(Sizes shape, Sizes strides, at::ScalarType dtype, c10::Device device) {
    return run.value().fake_copy(TensorSpec{std::move(shape), std::move(strides), dtype, device});
  }
  c10::Device device_of(const at::Tensor& output) { return run.value().describe(output).device; }

  std::optional<internal::DryRun> run;
};

}  // namespace

void bind_dry_run(py::module_& module) {
  py::class_<OpenDryRun>(module, "DryRun")
      .def(py::init<const std::vector<at::Tensor>&, std::vector<at::Tensor>,
                    const std::vector<c10::Device>&>())
      .def("end", [](OpenDryRun& open) { open.run.reset(); })
      .def("fake_copy", &OpenDryRun::fake_copy)
      .def("empty", &OpenDryRun::empty)
      .def("device_of", &OpenDryRun::device_of);
}

}  // namespace fake_tensor::python
