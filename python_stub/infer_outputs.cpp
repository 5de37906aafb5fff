// The scope in which infer_outputs runs a module on fake copies.
#include "fake_tensor/infer_outputs.h"

#include <pybind11/stl.h>

#include "python_stub/bindings.h"

namespace fake_tensor::python {
namespace {

namespace py = pybind11;
using Sizes = std::vector<int64_t>;

// Python decides when it ends, and its garbage collector must not.
struct OpenOutputInference {
  OpenOutputInference(const std::vector<at::Tensor>& state, std::vector<at::Tensor> tensors,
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

  std::optional<internal::OutputInference> run;
};

}  // namespace

void bind_infer_outputs(py::module_& module) {
  py::class_<OpenOutputInference>(module, "OutputInference")
      .def(py::init<const std::vector<at::Tensor>&, std::vector<at::Tensor>,
                    const std::vector<c10::Device>&>())
      .def("end", [](OpenOutputInference& open) { open.run.reset(); })
      .def("fake_copy", &OpenOutputInference::fake_copy)
      .def("empty", &OpenOutputInference::empty)
      .def("device_of", &OpenOutputInference::device_of);
}

}  // namespace fake_tensor::python
