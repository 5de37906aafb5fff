#include "python_stub/bindings.h"

PYBIND11_MODULE(_C, module) {
  fake_tensor::python::bind_builtins(module);
  fake_tensor::python::bind_cuda(module);
  fake_tensor::python::bind_host(module);
  fake_tensor::python::bind_files(module);
  fake_tensor::python::bind_mode(module);
  fake_tensor::python::bind_machine(module);
  fake_tensor::python::bind_allocator(module);
  fake_tensor::python::bind_profiler(module);
  fake_tensor::python::bind_report(module);
  fake_tensor::python::bind_sites(module);
  fake_tensor::python::bind_tensors(module);
  fake_tensor::python::bind_distributed(module);
  fake_tensor::python::bind_infer_outputs(module);
}
