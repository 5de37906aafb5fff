// The virtual machine's current device, streams, graphs and generators, for torch.cuda.
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include <bit>

#include "dispatch/device/virtual_device.h"
#include "dispatch/report/reports.h"
#include "python_stub/bindings.h"

namespace fake_tensor::python {
namespace {

namespace py = pybind11;

c10::impl::VirtualGuardImpl guard() { return c10::impl::VirtualGuardImpl(c10::kCUDA); }

// An instance of `subclass` that only `base` has set up. Python's own `base.__new__(subclass)`
// refuses to pass over torch.cuda's classes in between, which would ask the driver.
py::object construct_as(const py::type& base, const py::type& subclass, const py::args& arguments,
                        const py::kwargs& keywords) {
  auto* base_type = reinterpret_cast<PyTypeObject*>(base.ptr());
  auto* type = reinterpret_cast<PyTypeObject*>(subclass.ptr());
  TORCH_CHECK_TYPE(PyType_IsSubtype(type, base_type), type->tp_name, " is no ", base_type->tp_name);
  PyObject* made = base_type->tp_new(type, arguments.ptr(), keywords.ptr());
  if (made == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(made);
}

// pybind11 refuses an instance whose C++ constructor has not run, and torch.cuda's would ask the
// driver. The instance has no C++ object, so its class must override every method.
void skip_constructor(py::handle instance) {
  for (auto& part : py::detail::values_and_holders(instance.ptr())) part.set_holder_constructed();
}

// What Inductor's code makes its views with. Unlike as_strided, it is no operator.
at::Tensor reinterpret(const at::Tensor& base, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                       int64_t offset) {
  at::Tensor view = dispatch::fake_over(base.storage(), base.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, base.storage_offset() + offset);
  return view;
}

// Inductor's CUDA graphs take back the memory of an earlier run's outputs, named by address.
void free_memory_of(uintptr_t storage) {
  auto* fake = dispatch::FakeStorage::of(std::bit_cast<c10::StorageImpl*>(storage));
  if (fake != nullptr) fake->allocation().block.reset();
}

}  // namespace

c10::Device cuda_device(int64_t index) {
  const int64_t narrowed = std::clamp<int64_t>(index, -1, std::numeric_limits<int8_t>::max());
  return dispatch::resolve_cuda_device(static_cast<c10::DeviceIndex>(narrowed), required_mode());
}

void bind_cuda(py::module_& module) {
  using dispatch::CudaGraph;
  py::class_<CudaGraph, std::shared_ptr<CudaGraph>>(module, "CudaGraph")
      .def(py::init())
      .def("begin_capture", &CudaGraph::begin_capture)
      .def("end_capture", &CudaGraph::end_capture)
      .def("reset", &CudaGraph::reset)
      .def("pools", &CudaGraph::pools)
      .def("retain_pool", &CudaGraph::retain_pool)
      .def("replay", &CudaGraph::replay, WithoutGil());
  module.def("run_or_capture", [](const std::function<void()>& kernel) {
    CudaGraph* graph = CudaGraph::being_captured();
    graph != nullptr ? graph->add(kernel) : kernel();
  });
  module.def("check_not_capturing", &dispatch::check_not_capturing);
  module.def(
      "synchronize", [] { guard().synchronizeDevice(guard().getDevice().index()); }, WithoutGil());
  module.def("construct_as", &construct_as);
  module.def("skip_constructor", &skip_constructor);
  module.def("reinterpret", &reinterpret);
  module.def("free_memory_of", &free_memory_of);
  module.def("cudnn_version", [] { return at::detail::getCUDAHooks().versionCuDNN(); });
  module.def("check_for_driver", [] {
    if (!dispatch::has_working_gpu()) at::detail::getCUDAHooks().init();
  });
  module.def("resolve_device", [](int64_t index) { return cuda_device(index).index(); });
  module.def("current_device", [] { return guard().getDevice().index(); });
  module.def("exchange_device",
             [](int64_t index) { return guard().exchangeDevice(cuda_device(index)).index(); });
  module.def("current_stream", [](int64_t index) {
    const c10::Stream stream = guard().getStream(cuda_device(index));
    return std::pair(stream.id(), stream.device_index());
  });
  module.def("set_stream", [](c10::StreamId id, int64_t index) {
    guard().setDevice(cuda_device(index));
    guard().exchangeStream(c10::Stream(c10::Stream::UNSAFE, cuda_device(index), id));
  });
  module.def("default_generator", [](int64_t index) {
    return machine_of(required_mode()).generator(cuda_device(index));
  });
}

}  // namespace fake_tensor::python
