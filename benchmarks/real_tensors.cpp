// Real training on tiny tensors, where any cost added to dispatch shows most. It is built twice:
// without the library, and with it and a mode that has been used and has ended.
#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/full.h>

#include <iostream>

#ifdef WITH_FAKE_TENSOR
#include <fake_tensor/fake_tensor.h>
#endif

namespace {

at::Tensor train(int steps, at::Device device) {
  const at::Tensor input = at::full({2, 2}, 0.5, device);
  at::Tensor weight = at::full({2, 2}, 0.25, device);
  for (int step = 0; step < steps; ++step) {
    weight.requires_grad_();
    (input.mm(weight.t()).relu() + input).view(-1).sum().backward();
    weight = weight.detach().sub_(weight.grad(), /*alpha=*/1e-4);
  }
  return weight;
}

}  // namespace

// callgrind counts the instructions inside the function of this name.
extern "C" [[gnu::noinline]] float measured() { return train(500, at::kCPU).sum().item<float>(); }

int main() {
  at::set_num_threads(1);
#ifdef WITH_FAKE_TENSOR
  {
    const fake_tensor::FakeTensorMode mode;
    TORCH_CHECK(fake_tensor::is_fake(train(1, at::kCUDA)));
  }
#endif
  train(1, at::kCPU);  // Keeps libtorch's lazy start out of the count.
  std::cout << measured() << "\n";
}
