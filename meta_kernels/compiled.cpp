// The launch of a kernel that Triton or Inductor has compiled, as an operator of our own.
#include <torch/library.h>

#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

TORCH_LIBRARY_FRAGMENT(fake_tensor, library) {
  library.def("compiled_kernel(Tensor(a!)[] written, Tensor[] read) -> ()");
}

Results launch(const Call& /*call*/) { return {}; }

const Rules kCompiledRules = {
    {"fake_tensor::compiled_kernel",
     launch,
     {.values = Values::kNotRun, .anywhere = "written read", .writes_expanded = true}},
};

}  // namespace
}  // namespace fake_tensor::meta
