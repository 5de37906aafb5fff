// Builds Llama 405B with the given number of layers, spreads it over eight devices and takes one
// training step. Prints what that cost, as JSON.
#include <fake_tensor/fake_tensor.h>
#include <torch/optim/adamw.h>

#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "examples/models/llama.h"
#include "examples/resident_memory.h"

namespace {

constexpr c10::DeviceIndex kDevices = 8;

// Returns the number of parameters that the optimizer updated.
int64_t train(const examples::LlamaConfig& config) {
  const fake_tensor::FakeTensorMode mode;
  std::vector<torch::Device> devices;
  devices.reserve(kDevices);
  for (c10::DeviceIndex i = 0; i < kDevices; ++i) devices.emplace_back(torch::kCUDA, i);

  examples::Llama model(config);
  model->to(torch::kBFloat16);
  model->spread_over(devices);
  torch::optim::AdamW optimizer(model->parameters());

  const auto text =
      torch::randint(config.vocabulary, {8193}, torch::device(devices[0]).dtype(torch::kLong));
  const auto logits = model(text.slice(0, 0, -1).unsqueeze(0)).squeeze(0).to(torch::kFloat);
  torch::cross_entropy_loss(logits, text.slice(0, 1).to(devices.back())).backward();
  optimizer.step();

  TORCH_CHECK(fake_tensor::devices_of(*model).size() == devices.size());
  TORCH_CHECK(optimizer.state().size() == model->parameters().size());
  int64_t updated = 0;
  for (const auto& parameter : model->parameters()) updated += parameter.grad().numel();
  return updated;
}

}  // namespace

int main(int argc, char** argv) {
  examples::LlamaConfig config = examples::kLlama405B;
  if (argc > 1) config.layers = std::stoi(argv[1]);

  const examples::ResidentGrowth growth;
  const auto start = std::chrono::steady_clock::now();
  const int64_t parameters = train(config);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  std::cout << nlohmann::json{{"layers", config.layers},
                              {"billions of parameters", parameters / 1e9},
                              {"seconds", elapsed.count()},
                              {"MB of resident growth", growth.bytes() / 1e6}}
            << "\n";
}
