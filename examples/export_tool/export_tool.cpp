#include <fake_tensor/fake_tensor.h>
#include <torch/script.h>

#include <iostream>

int main(int argc, char** argv) try {
  TORCH_CHECK(argc == 3, "usage: export_tool MODEL.pt ARCHIVE.pt2");
  torch::jit::Module model = torch::jit::load(argv[1]);
  model.eval();

  const fake_tensor::FakeTensorMode mode;
  model.to(torch::kCUDA);
  const auto images = torch::empty({2, 3, 32, 32}, torch::kCUDA);
  const fake_tensor::Dim batch{"batch", 1, 64};
  fake_tensor::export_program(model, {images}, {{0, 0, batch}}).save(argv[2]);
} catch (const c10::Error& error) {
  std::cerr << error.what_without_backtrace() << '\n';
  return 1;
}
