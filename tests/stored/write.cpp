// Wrote from_cpp.pt2.
#include <fake_tensor/fake_tensor.h>
#include <torch/nn/modules/linear.h>

int main() {
  torch::nn::Linear model(3, 2);
  model->weight.detach().copy_(torch::arange(6).view({2, 3}));
  model->bias.detach().fill_(1);
  const fake_tensor::FakeTensorMode mode;
  model->to(torch::kCUDA);
  fake_tensor::export_program(model, {torch::empty({4, 3}, torch::kCUDA)},
                              {{.input = 0, .dim = 0, .range = {"batch", 2, 64}}})
      .save("from_cpp.pt2");
}
