// The parts of the extension module. They only forward: the logic is in the C++ library.
#pragma once

#include <torch/csrc/utils/pybind.h>

namespace fake_tensor::dispatch {
struct Mode;
struct Site;
}  // namespace fake_tensor::dispatch

namespace fake_tensor::python {

using WithoutGil = pybind11::call_guard<pybind11::gil_scoped_release>;

void bind_allocator(pybind11::module_& module);
void bind_builtins(pybind11::module_& module);
void bind_cuda(pybind11::module_& module);
void bind_distributed(pybind11::module_& module);
void bind_infer_outputs(pybind11::module_& module);
void bind_files(pybind11::module_& module);
void bind_host(pybind11::module_& module);
void bind_machine(pybind11::module_& module);
void bind_mode(pybind11::module_& module);
void bind_profiler(pybind11::module_& module);
void bind_report(pybind11::module_& module);
void bind_sites(pybind11::module_& module);
void bind_tensors(pybind11::module_& module);

dispatch::Site find_site(bool with_module);

// The calling thread's mode. Throws if it is in none.
dispatch::Mode& required_mode();

// A device of the calling thread's mode, with a negative index for the current one.
c10::Device cuda_device(int64_t index);

// Lets CUDA calls past Python's check that a driver is present. It stays so, since fake tensors
// outlive their mode; a call that would need the driver then fails further down, in the same words.
void skip_cuda_startup();
// Undoes that, until the next mode begins.
void require_cuda_startup();

// The steps of `skip_cuda_startup` that are taken once and with the GIL.
void replace_ddp_timer();
void wrap_indexing();

}  // namespace fake_tensor::python
