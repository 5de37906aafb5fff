// How a FakeTensorMode behaves.
//
//   fake_tensor::FakeTensorMode mode({.gpu = "H100", .devices = 2});
#pragma once

#include <c10/core/Scalar.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>

#include "fake_tensor/gpu.h"

namespace fake_tensor {

// An answer that the mode gave without knowing it.
struct Assumption {
  std::string op;        // the operator that asked, such as "aten::nonzero"
  std::string cause;     // where the value became unknown
  std::string location;  // the user's "file:line" under Python, else empty
  bool is_size = false;  // a size that depends on data, as opposed to a value
  c10::Scalar answer;
  int64_t count = 1;  // how often this very assumption was made
};

enum class UnknownValues : uint8_t {
  kError,   // throw UnknownValueError
  kAssume,  // zeros and evenly spread indices for values, the upper bound for a size
};

enum class CudaDraws : uint8_t {
  kUnknown,  // so no weight that was never loaded gets into a file
  kCpu,      // valid samples from the CPU's generator, which are not those of a GPU
};

// As a memory_limit, it stands for the memory that the GPU has, less the CUDA context.
inline constexpr int64_t kGpuMemory = std::numeric_limits<int64_t>::max();

struct Options {
  Gpu gpu = "A100-80GB";

  // How many GPUs the virtual machine has, from 1 to 64.
  int devices = 8;

  // The bytes that may be reserved on each device. Going over throws c10::OutOfMemoryError.
  std::optional<int64_t> memory_limit = std::nullopt;

  // When false, a real tensor is accepted only as the source of a move or a copy.
  bool allow_non_fake_inputs = true;

  UnknownValues unknown_values = UnknownValues::kError;

  // Asked first about every unknown value, with the answer that kAssume would give. It returns the
  // answer to use, or nothing to leave the question to `unknown_values`.
  std::function<std::optional<c10::Scalar>(const Assumption&)> assume = nullptr;

  // Values that a GPU or a network computes are followed while every tensor involved has at most
  // this many elements. Moves, casts, copies and the host's data are followed at any size.
  int64_t known_value_limit = int64_t{1} << 24;

  // Lets tensors whose values are unknown be saved, as placeholders that only a mode can load.
  bool save_unknown = false;

  // The values of random numbers that are drawn on cuda.
  CudaDraws cuda_draws = CudaDraws::kUnknown;

  // Records what holds each device's memory, and estimates time. Each operator then takes longer.
  bool profile = false;

  // For tests. CPU tensors are real, each call on cuda is computed by the CPU's kernels, and races
  // between streams are errors. Nothing is assumed, so the options on values above do not apply.
  bool compute_values = false;

  // The rate between nodes for each GPU, such as "400Gb/s". If it is empty, the variable
  // FAKE_TENSOR_NETWORK gives it, or else the GPU's usual cluster.
  std::string network{};
};

}  // namespace fake_tensor
