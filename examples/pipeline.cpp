// Works out the buffers that four pipeline stages exchange, from the first stage's input alone.
#include <fake_tensor/fake_tensor.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/pooling.h>

#include <iostream>
#include <vector>

namespace {

namespace nn = torch::nn;

nn::Sequential halving(int64_t in, int64_t out) {
  return nn::Sequential(nn::Conv2d(nn::Conv2dOptions(in, out, 3).stride(2).padding(1)),
                        nn::BatchNorm2d(out), nn::ReLU());
}

}  // namespace

int main() {
  const fake_tensor::FakeTensorMode mode;
  const std::vector<nn::Sequential> stages = {
      halving(3, 64), halving(64, 128), halving(128, 256),
      nn::Sequential(nn::AdaptiveAvgPool2d(1), nn::Flatten(), nn::Linear(256, 1000))};

  auto sent = fake_tensor::TensorSpec::of(torch::empty({32, 3, 224, 224}, torch::kCUDA));
  c10::DeviceIndex rank = 0;
  for (nn::Sequential stage : stages) {
    fake_tensor::TensorSpec received = sent;
    received.device = torch::Device(torch::kCUDA, rank);
    stage->to(received.device);
    sent = fake_tensor::infer_outputs(stage, received);
    std::cout << "stage " << int{rank++} << " receives " << received << " and sends " << sent
              << "\n";
  }
}
