// The two steps of torch::nn::parallel::data_parallel that only libtorch_cuda defines. They are
// written with plain operators, and so serve real tensors too.
#include <ATen/ops/cat.h>
#include <torch/csrc/autograd/function.h>

// torch/csrc/autograd/functions/comm.h needs CUDA's headers, so its declarations are repeated here.
// The names, the parameters and the members must stay as they are there.
namespace c10::cuda {
class CUDAStream {
  [[maybe_unused]] Stream stream_;
};
}  // namespace c10::cuda

namespace torch::autograd {

struct Scatter : Node {
  using Streams = std::optional<std::vector<std::optional<c10::cuda::CUDAStream>>>;

  Scatter(std::vector<at::Device> devices, std::optional<std::vector<int64_t>> chunk_sizes,
          int64_t dim, Streams streams, bool unsqueeze_scalars);
  ~Scatter() override;
  variable_list apply(variable_list&& inputs) override;

  std::vector<at::Device> devices_;
  std::optional<std::vector<int64_t>> chunk_sizes_;
  int64_t dim_;
  Streams streams_;
  bool unsqueeze_scalars_;
};

struct Gather : Node {
  Gather(const at::Device& destination, int64_t dim);
  ~Gather() override;
  variable_list apply(variable_list&& inputs) override;

  at::Device destination_device_;
  int64_t dim_;
};

Scatter::Scatter(std::vector<at::Device> devices, std::optional<std::vector<int64_t>> chunk_sizes,
                 int64_t dim, Streams streams, bool unsqueeze_scalars)
    : devices_(std::move(devices)),
      chunk_sizes_(std::move(chunk_sizes)),
      dim_(dim),
      streams_(std::move(streams)),
      unsqueeze_scalars_(unsqueeze_scalars) {}

Scatter::~Scatter() = default;

variable_list Scatter::apply(variable_list&& inputs) {
  const at::Tensor& whole = inputs.at(0);
  variable_list parts = chunk_sizes_ ? whole.split_with_sizes(*chunk_sizes_, dim_)
                                     : whole.chunk(std::ssize(devices_), dim_);
  for (size_t index = 0; index < parts.size(); ++index) {
    at::Tensor& part = parts[index];
    part = part.to(devices_.at(index), part.scalar_type(), /*non_blocking=*/true);
    if (unsqueeze_scalars_) part = part[0];
  }
  return parts;
}

Gather::Gather(const at::Device& destination, int64_t dim)
    : destination_device_(destination), dim_(dim) {}

Gather::~Gather() = default;

variable_list Gather::apply(variable_list&& inputs) {
  for (at::Tensor& part : inputs) {
    TORCH_CHECK(part.is_cuda(), "All inputs to Gather must be CUDA tensors, got ", part.toString());
    part = (part.dim() == 0 ? part.view(1) : part).to(destination_device_);
  }
  return {at::cat(inputs, dim_)};
}

}  // namespace torch::autograd
