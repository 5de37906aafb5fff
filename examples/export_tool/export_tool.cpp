#include <fake_tensor/fake_tensor.h>
#include <torch/nn.h>

#include <iostream>

namespace nn = torch::nn;

struct Classifier : nn::Module {
  torch::Tensor forward(const torch::Tensor& images) {
    return head(conv(images).relu().mean({2, 3}));
  }

  nn::Conv2d conv = register_module("conv", nn::Conv2d(3, 16, 3));
  nn::Linear head = register_module("head", nn::Linear(16, 10));
};

int main(int argc, char** argv) try {
  TORCH_CHECK(argc == 3, "usage: export_tool WEIGHTS ARCHIVE.pt2");
  const fake_tensor::FakeTensorMode mode;
  Classifier model;
  fake_tensor::load_weights(model, argv[1]);
  model.eval();
  model.to(torch::kCUDA);

  const auto images = torch::empty({2, 3, 32, 32}, torch::kCUDA);
  const fake_tensor::Dim batch{"batch", 1, 64};
  fake_tensor::export_program(model, {images}, {{0, 0, batch}}).save(argv[2]);
} catch (const c10::Error& error) {
  std::cerr << error.what_without_backtrace() << '\n';
  return 1;
}
