// Which device a call runs on, and which mixtures of devices real CUDA accepts.
#pragma once

#include <c10/core/Device.h>

namespace fake_tensor::dispatch {

struct Invocation;
struct Plan;

// Fills in the plan's placements from the table of exceptions.
void assign_placements(Plan& plan);

// The device that was asked for, else that of the tensors, else the CPU.
c10::Device device_of_call(const Invocation& call);

// Throws PyTorch's error for an operand or a generator on the wrong device.
void check_devices(const Invocation& call);

}  // namespace fake_tensor::dispatch
