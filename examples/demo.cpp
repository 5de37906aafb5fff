// Trains ResNet-50 and an 8-billion-parameter Llama for one step on a GPU that is not there.
#include <fake_tensor/fake_tensor.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <iomanip>
#include <iostream>
#include <string_view>

#include "examples/models/llama.h"
#include "examples/models/resnet.h"
#include "examples/resident_memory.h"

namespace {

void report(std::string_view name, const torch::nn::Module& model, const torch::Tensor& logits) {
  int64_t count = 0;
  int64_t bytes = 0;
  for (const auto& parameter : model.parameters()) {
    count += parameter.numel();
    bytes += parameter.nbytes() + parameter.grad().nbytes();
  }
  std::cout << name << " took a training step on " << fake_tensor::device_of(model).value() << "\n"
            << "  parameters: " << count << ", with their gradients " << bytes / 1e9
            << " GB (logical)\n"
            << "  logits:     " << logits.sizes() << " " << logits.scalar_type() << " on "
            << logits.device() << "\n";
}

void train_resnet() {
  examples::ResNet model;
  model->to(torch::kCUDA);
  torch::optim::SGD optimizer(model->parameters(), torch::optim::SGDOptions(0.1).momentum(0.9));

  const auto images = torch::randn({64, 3, 224, 224}, torch::kCUDA);
  const auto labels = torch::randint(1000, {64}, torch::device(torch::kCUDA).dtype(torch::kLong));
  const auto logits = model(images);
  torch::cross_entropy_loss(logits, labels).backward();
  optimizer.step();
  report("ResNet-50", *model, logits);
}

void train_llama() {
  const torch::Device device(torch::kCUDA, 1);
  const examples::LlamaConfig config;
  examples::Llama model(config);
  model->to(device, torch::kBFloat16);
  torch::optim::AdamW optimizer(model->parameters());

  const auto text =
      torch::randint(config.vocabulary, {2049}, torch::device(device).dtype(torch::kLong));
  const auto logits = model(text.slice(0, 0, -1).unsqueeze(0));
  torch::cross_entropy_loss(logits.squeeze(0).to(torch::kFloat), text.slice(0, 1)).backward();
  optimizer.step();
  report("Llama 8B", *model, logits);
}

}  // namespace

int main() {
  const examples::ResidentGrowth growth;
  std::cout << std::fixed << std::setprecision(1);

  const fake_tensor::FakeTensorMode mode;
  train_resnet();
  train_llama();

  std::cout << "Resident memory grew by " << growth.bytes() / 1e6 << " MB\n";
}
