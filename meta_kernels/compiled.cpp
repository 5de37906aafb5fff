// The launch of a kernel that Triton or Inductor has compiled, as an operator of our own.
#include <torch/library.h>

#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

TORCH_LIBRARY_FRAGMENT(fake_tensor, library) {
  // The last three are for the clock: the bytes that it touches, and its products.
  library.def(
      "compiled_kernel(Tensor(a!)[] written, Tensor[] read, float bytes, float flops, "
      "ScalarType dtype) -> ()");
}

Results launch(const Call& /*call*/) { return {}; }

const Rules kCompiledRules = {
    {"fake_tensor::compiled_kernel",
     launch,
     {.values = Values::kNotRun, .anywhere = "written read", .writes_expanded = true}},
};

}  // namespace
}  // namespace fake_tensor::meta
