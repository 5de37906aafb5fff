// Descriptions of tensors, and a check of arguments against them.
//
//   auto spec = fake_tensor::TensorSpec::of(example, {{0, {"batch", 1, 64}}});
//   fake_tensor::check_inputs({spec}, {tensor});
#pragma once

#include <ATen/core/Tensor.h>

#include <iosfwd>
#include <map>
#include <vector>

#include "fake_tensor/dim.h"

namespace fake_tensor {

struct TensorSpec {
  static TensorSpec of(const at::Tensor& tensor, const std::map<int64_t, Dim>& dynamic = {});

  // An uninitialized tensor of this description: fake inside a mode, and real outside.
  at::Tensor empty() const;

  bool operator==(const TensorSpec&) const = default;

  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  c10::ScalarType dtype = at::kFloat;
  c10::Device device = at::kCPU;
  // The dimensions that check_inputs lets differ from `shape`.
  std::map<int64_t, Dim> dynamic{};
};

// "Float[batch, 16] on cuda:0"
std::ostream& operator<<(std::ostream& stream, const TensorSpec& spec);

// Throws c10::ValueError unless each argument has its spec's shape, dtype and device. A spec on
// the meta device accepts any device. Strides are not compared.
void check_inputs(const std::vector<TensorSpec>& specs, const std::vector<at::Tensor>& arguments);

}  // namespace fake_tensor
