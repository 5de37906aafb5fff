// Values under Options::compute_values. Each cuda storage has memory of its own on the host, and a
// call's recipe runs on that memory at once.
#pragma once

#include <ATen/core/Generator.h>

#include <functional>

#include "dispatch/values/follow.h"

namespace fake_tensor::dispatch {

// The storage's memory, which has its values and its present size. Where nothing was written it
// holds NaN, true or a large integer, as `dtype` has it.
const c10::Storage& own_memory(FakeStorage& storage, c10::ScalarType dtype);

// A real tensor that shares the memory of a fake one. A real tensor is returned as it is.
at::Tensor on_host(const at::Tensor& tensor);

// A fake tensor with the values of a real one, whose memory it takes if nobody else has that.
at::Tensor on_device(const at::Tensor& real, c10::Device device, Mode& mode);

// Computes the results of a call, and what it writes. `generator` is the GPU's, if the call draws.
void compute(const Call& call, const FreshTensors& fresh, const at::Generator& generator);

// For a CUDA graph. The function does the same each time, on what the memory holds by then.
std::function<void()> computation_of(const Call& call, const FreshTensors& fresh,
                                     at::Generator generator);

}  // namespace fake_tensor::dispatch
