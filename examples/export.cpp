// Exports ResNet-50 and a transformer for a GPU that is not there: export FOLDER
//
// Beside each NAME.pt2 it writes the graph as NAME.txt, and as NAME.expected.pt what the real model
// gives on the CPU for inputs of two other sizes, so that CI can check the archive.
#include <fake_tensor/fake_tensor.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <filesystem>
#include <fstream>
#include <iostream>

#include "examples/models/llama.h"
#include "examples/models/resnet.h"

namespace {

namespace fs = std::filesystem;
using fake_tensor::DynamicDim;

template <typename Model>
void write_archive(Model model, const torch::Tensor& example, const std::vector<DynamicDim>& dims,
                   const fs::path& stem) {
  const fake_tensor::FakeTensorMode mode;
  model->to(torch::kCUDA);
  const auto program = fake_tensor::export_program(model, {example.to(torch::kCUDA)}, dims);
  program.save(stem.string() + ".pt2");
  std::ofstream(stem.string() + ".txt") << program;
  std::cout << "Wrote " << stem.string() << ".pt2, which takes " << program.input_specs()[0]
            << "\n";
}

template <typename Model>
void write_expected(Model model, const std::vector<torch::Tensor>& inputs, const fs::path& stem) {
  fake_tensor::restore(model);
  const torch::NoGradGuard no_grad;
  std::vector<c10::IValue> pairs;
  pairs.reserve(inputs.size());
  for (const auto& input : inputs) pairs.emplace_back(std::tuple(input, model(input)));
  const std::vector<char> bytes = torch::jit::pickle_save(c10::ivalue::Tuple::create(pairs));
  std::ofstream(stem.string() + ".expected.pt", std::ios::binary)
      .write(bytes.data(), std::ssize(bytes));
}

void export_resnet(const fs::path& stem) {
  examples::ResNet model;
  model->eval();
  const auto images = [](int64_t batch) { return torch::randn({batch, 3, 224, 224}); };
  write_archive(model, images(2), {{0, 0, {"batch", 1, 256}}}, stem);
  write_expected(model, {images(1), images(3)}, stem);
}

void export_transformer(const fs::path& stem) {
  const examples::LlamaConfig config{.layers = 4,
                                     .width = 256,
                                     .heads = 8,
                                     .key_value_heads = 2,
                                     .feed_forward_width = 768,
                                     .vocabulary = 1000};
  const examples::Llama model(config);
  const auto tokens = [&](int64_t batch, int64_t seq) {
    return torch::randint(config.vocabulary, {batch, seq}, torch::kLong);
  };
  write_archive(model, tokens(2, 16), {{0, 0, {"batch", 1, 64}}, {0, 1, {"seq", 1, 4096}}}, stem);
  write_expected(model, {tokens(1, 7), tokens(5, 33)}, stem);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: export FOLDER\n";
    return 2;
  }
  try {
    const fs::path folder = argv[1];
    fs::create_directories(folder);
    export_resnet(folder / "resnet50");
    export_transformer(folder / "transformer");
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
