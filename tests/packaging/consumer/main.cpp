#include <ATen/ops/empty.h>
#include <fake_tensor/fake_tensor.h>

#include <iostream>

int main() {
  const fake_tensor::FakeTensorMode mode;
  const at::Tensor result = at::empty({2, 3}, at::kCUDA).relu();
  std::cout << result.sizes() << " " << result.device() << "\n";
}
