// Exports models with no Python in the process, for test_archives.py: write_archives FOLDER
//
// It exports the torch::nn models below, and each NAME.script in the folder as NAME.call says. Each
// gives NAME.pt2, NAME.txt and, from the real model, NAME.expected.pt; or NAME.error.
#include <ATen/autocast_mode.h>
#include <fake_tensor/fake_tensor.h>
#include <torch/nn.h>
#include <torch/script.h>

#include <fstream>

namespace {

namespace fs = std::filesystem;
namespace nn = torch::nn;
using fake_tensor::Dim;
using fake_tensor::DynamicDim;
using torch::randn;
using torch::Tensor;
using Tensors = std::vector<Tensor>;

const Dim kBatch{"batch", 1, 32};
const Dim kSeq{"seq", 1, 64};

// A module made of named parts and a function.
struct Model : nn::Module {
  Model() = default;
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  c10::IValue forward(const Tensors& inputs) { return function(inputs); }

  std::function<c10::IValue(const Tensors&)> function;
  std::function<void()> place = [this] { to(torch::kCUDA); };
  std::vector<DynamicDim> dims;
  std::vector<Tensors> calls;  // the first is the example
};

void recurrent(Model& model) {
  auto lstm = model.register_module(
      "lstm", nn::LSTM(nn::LSTMOptions(4, 4).num_layers(2).batch_first(true)));
  auto gru = model.register_module("gru", nn::GRU(nn::GRUOptions(4, 3).bidirectional(true)));
  auto rnn = model.register_module("rnn", nn::RNN(4, 3));
  auto lstm_cell = model.register_module("lstm_cell", nn::LSTMCell(4, 4));
  auto gru_cell = model.register_module("gru_cell", nn::GRUCell(4, 4));
  auto rnn_cell = model.register_module("rnn_cell", nn::RNNCell(4, 4));
  model.function = [=](const Tensors& x) {
    return std::tuple(lstm->forward(x[0]), gru->forward(x[0]), rnn->forward(x[0]),
                      lstm_cell->forward(gru_cell->forward(rnn_cell->forward(x[0].sum(1)))));
  };
  model.dims = {{0, 0, kBatch}, {0, 1, kSeq}};
  model.calls = {{randn({3, 5, 4})}, {randn({2, 1, 4})}, {randn({1, 9, 4})}};
}

// Only one of these says when it runs.
template <bool kHasScope>
struct Residual : nn::Module {
  Tensor forward(const Tensor& x) {
    std::optional<fake_tensor::ModuleScope> scope;
    if (kHasScope) scope.emplace(*this);
    return x + relu(norm(linear(relu(x * 2))));
  }

  nn::Linear linear = register_module("linear", nn::Linear(4, 4));
  nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d(4));
  nn::ReLU relu = register_module("relu", nn::ReLU());
};

void nested(Model& model) {
  auto stack = model.register_module("stack", nn::Sequential(Residual<false>(), nn::Tanh()));
  auto scoped = model.register_module("scoped", std::make_shared<Residual<true>>());
  auto plain = model.register_module("plain", std::make_shared<Residual<false>>());
  model.eval();
  model.function = [=](const Tensors& x) {
    return plain->forward(scoped->forward(stack->forward(x[0]))).sin();
  };
  model.dims = {{0, 0, kBatch}};
  model.calls = {{randn({3, 4})}, {randn({5, 4})}};
}

void transformer(Model& model) {
  auto whole = model.register_module(
      "whole", nn::Transformer(nn::TransformerOptions(8, 2, 1, 1).dim_feedforward(16)));
  auto attention = model.register_module(
      "attention", nn::MultiheadAttention(
                       nn::MultiheadAttentionOptions(8, 4).add_bias_kv(true).add_zero_attn(true)));
  model.eval();
  model.function = [=](const Tensors& x) {
    const Tensor padding = x[0].select(2, 0).t() > 1;
    return attention->forward(whole->forward(x[0], x[1]), x[0], x[0].sin(), padding);
  };
  model.dims = {{0, 0, kSeq}, {0, 1, kBatch}, {1, 0, {"target", 1, 64}}, {1, 1, kBatch}};
  model.calls = {{randn({5, 3, 8}), randn({5, 3, 8})}, {randn({7, 1, 8}), randn({2, 1, 8})}};
}

void images(Model& model) {
  namespace F = nn::functional;
  model.function = [](const Tensors& x) {
    nn::Upsample doubled(nn::UpsampleOptions().scale_factor(std::vector{2.0, 2.0}));
    const Tensor y = nn::LocalResponseNorm(2)(doubled(x[0]));
    return Tensors{nn::AdaptiveAvgPool2d(nn::AdaptiveAvgPool2dOptions({2, std::nullopt}))(y),
                   nn::AdaptiveMaxPool2d(2)(y), nn::AdaptiveAvgPool3d(2)(y),
                   nn::AdaptiveMaxPool3d(2)(y), F::adaptive_avg_pool2d(y, {1})};
  };
  model.dims = {{0, 0, kBatch}, {0, 2, {"height", 2, 99}}, {0, 3, {"width", 2, 99}}};
  model.calls = {{randn({2, 2, 4, 4})}, {randn({1, 2, 3, 7})}};
}

// A U-Net's way up, and the other ways to resize.
void resized(Model& model) {
  namespace F = nn::functional;
  model.function = [](const Tensors& x) {
    const auto scaled = [](const Tensor& image, std::vector<double> factors, auto mode) {
      auto options = F::InterpolateFuncOptions().scale_factor(factors).mode(mode);
      return F::interpolate(image, options.recompute_scale_factor(factors[0] < 1));
    };
    Tensor up = scaled(torch::max_pool2d(x[0], 2), {2, 2}, torch::kNearest);
    const c10::SymInt rows = x[0].sym_size(2) - up.sym_size(2);
    const c10::SymInt columns = x[0].sym_size(3) - up.sym_size(3);
    up = torch::constant_pad_nd_symint(up, {columns / 2, columns - columns / 2, 0, rows});
    nn::Upsample larger(nn::UpsampleOptions().scale_factor(std::vector{1.5}));
    return Tensors{torch::cat({x[0], up}, 1), scaled(x[0], {1.5, 3}, torch::kNearestExact),
                   scaled(x[0], {0.5, 0.5}, torch::kArea), larger(x[0].sum(3))};
  };
  model.dims = {{0, 2, {"height", 4, 99}}, {0, 3, {"width", 4, 99}}};
  model.calls = {{randn({1, 2, 8, 6})}, {randn({1, 2, 5, 9})}, {randn({1, 2, 4, 7})}};
}

void sliding_window(Model& model) {
  model.function = [](const Tensors& x) {
    const Tensor window = torch::cat({x[0], x[0].slice(1, 0, 1)}, 1).slice(1, -4);
    const c10::SymInt hidden = (x[0].sym_size(1) - 4).max(0);
    return Tensors{window.matmul(window.mT()).softmax(-1).matmul(window).flatten(1),
                   x[0].slice(1, 0, 3) * 2, x[0].slice(1, 2, -2) + 1,
                   torch::zeros_symint({hidden}, x[0].options())};
  };
  model.dims = {{0, 0, kBatch}, {0, 1, kSeq}};
  model.calls = {{randn({2, 6, 3})}, {randn({1, 1, 3})}, {randn({3, 3, 3})}, {randn({2, 40, 3})}};
}

void losses(Model& model) {
  model.function = [](const Tensors& x) {
    const Tensor a = x[0].sigmoid();
    const Tensor b = a * a;
    return Tensors{nn::MSELoss()(a, b),           nn::HuberLoss()(a, b),
                   nn::SmoothL1Loss()(a, b),      nn::BCELoss()(a, b),
                   nn::BCEWithLogitsLoss()(a, b), nn::NLLLoss()(a, b.argmax(1))};
  };
  model.dims = {{0, 0, kBatch}};
  model.calls = {{randn({2, 4})}, {randn({5, 4})}};
}

// libtorch takes the first two views only at plain sizes, and the third is contiguous for the
// example only. Writing to their copies must leave the base alone.
void copied_views(Model& model) {
  model.function = [](const Tensors& x) {
    const Tensor windows = x[0].unfold(2, 2, 3).contiguous().add_(1);
    const Tensor diagonal = x[0].unflatten(2, {2, 3}).diagonal(1, 2, 3).contiguous().add_(1);
    const Tensor table = torch::zeros({2, 3}, x[0].options());
    const Tensor columns = table.slice_symint(1, 0, x[0].sym_size(1)).contiguous().add_(1);
    return Tensors{windows.view({-1}), diagonal.view({-1}), columns, x[0].clone(), table};
  };
  model.dims = {{0, 0, kBatch}, {0, 1, {"seq", 1, 3}}};
  model.calls = {{randn({2, 3, 6})}, {randn({5, 2, 6})}};
}

void masked_attention(Model& model) {
  const Tensor mask = model.register_buffer("mask", torch::ones({64, 64}, torch::kBool).triu(1));
  model.function = [mask](const Tensors& x) {
    const c10::SymInt seq = x[0].sym_size(1);
    const Tensor scores = x[0].matmul(x[0].mT()) / c10::SymFloat(seq).sqrt();
    const Tensor visible = mask.slice_symint(0, 0, seq).slice_symint(1, 0, seq);
    return scores.masked_fill(visible, -INFINITY).softmax(-1).matmul(x[0]) * x[0].size(2);
  };
  model.dims = {{0, 0, kBatch}, {0, 1, kSeq}};
  model.calls = {{randn({1, 4, 4})}, {randn({3, 1, 4})}, {randn({2, 64, 4})}};
}

void tied(Model& model) {
  auto embedding = model.register_module("embedding", nn::Embedding(11, 4));
  const Tensor head = model.register_parameter("head", embedding->weight);
  model.function = [=](const Tensors& x) { return torch::linear(embedding->forward(x[0]), head); };
  model.dims = {{0, 0, kSeq}};
  model.calls = {{torch::arange(3)}, {torch::arange(11)}};
}

void training(Model& model) {
  auto layers = model.register_module(
      "layers",
      nn::Sequential(nn::Conv2d(2, 3, 3), nn::BatchNorm2d(3), nn::ReLU(), nn::MaxPool2d(2),
                     nn::AdaptiveAvgPool2d(2), nn::Flatten(), nn::Linear(12, 2)));
  model.function = [layers](const Tensors& x) {
    const Tensor output = layers->forward(x[0]);
    const Tensors buffers = layers->buffers();
    return std::tuple(output, buffers[0].clone(), buffers[2].clone());
  };
  model.dims = {{0, 0, kBatch}, {0, 2, {"height", 6, 99}}, {0, 3, {"width", 6}}};
  model.calls = {{randn({2, 2, 8, 8})}, {randn({1, 2, 13, 6})}, {randn({4, 2, 7, 20})}};
}

void several_devices(Model& model) {
  auto first = model.register_module("first", nn::Linear(4, 5));
  auto second = model.register_module("second", nn::Linear(5, 2));
  model.place = [=]() {
    first->to(torch::Device("cuda:0"));
    second->to(torch::Device("cuda:1"));
  };
  model.function = [=](const Tensors& x) {
    const Tensor hidden = first->forward(torch::cat({x[0], x[0], x[1]}));
    return std::tuple(second->forward(hidden.to(second->weight.device())),
                      hidden.cpu().chunk(5, 1));
  };
  model.dims = {{0, 0, kBatch}, {1, 0, kSeq}};
  model.calls = {{randn({2, 4}), randn({2, 4})}, {randn({1, 4}), randn({7, 4})}};
}

void constants(Model& model) {
  // It has the name that the first constant would get.
  model.register_module("constant_0", nn::PReLU());
  model.function = [outside = randn({3}), total = torch::zeros({3})](const Tensors& x) {
    std::vector<float> values = {4, 5, 6};
    const Tensor borrowed = torch::from_blob(values.data(), {3}).to(x[0].device());
    const Tensor literal = torch::tensor({1.0F, 2.0F, 3.0F}).mul_(2).to(x[0].device());
    const Tensor listed = torch::tensor(values, x[0].options());
    total.add_(x[0].sum(0).cpu());
    return (x[0] * literal) + borrowed + listed + (outside + total).to(x[0].device());
  };
  model.dims = {{0, 0, kBatch}};
  model.calls = {{randn({2, 3})}, {randn({5, 3})}};
}

void even_sizes(Model& model) {
  model.function = [](const Tensors& x) { return x[0].view({-1, 2}).sum(1); };
  model.dims = {{0, 0, kSeq}};
  model.calls = {{randn({4})}, {randn({10})}};
}

void autocast(Model& model) {
  auto linear = model.register_module("linear", nn::Linear(4, 4));
  model.function = [linear](const Tensors& x) {
    const c10::DeviceType type = x[0].device().type();
    at::autocast::set_autocast_dtype(type, torch::kBFloat16);
    at::autocast::set_autocast_enabled(type, true);
    const Tensor output = linear->forward(x[0]).relu();
    at::autocast::set_autocast_enabled(type, false);
    at::autocast::clear_cache();
    return output;
  };
  model.dims = {{0, 0, kBatch}};
  model.calls = {{randn({2, 4})}, {randn({5, 4})}};
}

template <typename Module>
void write_archive(Module& module, const std::function<void()>& place, Tensors inputs,
                   const std::vector<DynamicDim>& dims, const std::string& stem) {
  try {
    const fake_tensor::FakeTensorMode mode;
    place();
    for (Tensor& input : inputs) input = input.to(torch::kCUDA);
    const auto program = fake_tensor::export_program(module, inputs, dims);
    std::ofstream(stem + ".txt") << program;
    program.save(stem + ".pt2");
  } catch (const std::exception& error) {
    std::ofstream(stem + ".error") << error.what();
  }
}

void write_model(void (*define)(Model&), const std::string& stem) {
  Model model;
  define(model);
  write_archive(model, model.place, model.calls[0], model.dims, stem);
  fake_tensor::restore(model);
  const torch::NoGradGuard no_grad;
  std::vector<c10::IValue> pairs;
  pairs.reserve(model.calls.size());
  for (const Tensors& inputs : model.calls)
    pairs.emplace_back(std::tuple(inputs, model.forward(inputs)));
  const std::vector<char> bytes = torch::jit::pickle_save(c10::ivalue::Tuple::create(pairs));
  std::ofstream(stem + ".expected.pt", std::ios::binary).write(bytes.data(), std::ssize(bytes));
}

void write_with_an_unknown_weight(const fs::path& path) {
  nn::Linear linear(3, 2);
  const fake_tensor::FakeTensorMode mode({.save_unknown = true});
  linear->to(torch::kCUDA);
  nn::init::ones_(linear->weight);
  nn::init::normal_(linear->bias);
  fake_tensor::export_program(linear, {torch::empty({4, 3}, torch::kCUDA)}).save(path);
}

// NAME.call holds the inputs, then (input, dim, name, min, max) for each dynamic dimension.
void write_script(const std::string& stem) {
  torch::jit::Module module = torch::jit::load(stem + ".script");
  std::ifstream file(stem + ".call", std::ios::binary);
  const c10::IValue call = torch::jit::pickle_load({std::istreambuf_iterator<char>(file), {}});
  Tensors inputs;
  std::vector<DynamicDim> dims;
  for (const c10::IValue& item : call.toTupleRef().elements()) {
    if (item.isTensor()) {
      inputs.push_back(item.toTensor());
      continue;
    }
    const auto& row = item.toTupleRef().elements();
    dims.push_back(
        {row[0].toInt(), row[1].toInt(), {row[2].toStringRef(), row[3].toInt(), row[4].toInt()}});
  }
  write_archive(
      module, [&] { module.to(torch::kCUDA); }, inputs, dims, stem);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const fs::path folder = argv[1];
  torch::manual_seed(0);
  for (const auto& [name, define] :
       std::map<std::string, void (*)(Model&)>{{"recurrent", recurrent},
                                               {"transformer", transformer},
                                               {"images", images},
                                               {"losses", losses},
                                               {"copied_views", copied_views},
                                               {"masked_attention", masked_attention},
                                               {"tied", tied},
                                               {"nested", nested},
                                               {"training", training},
                                               {"several_devices", several_devices},
                                               {"constants", constants},
                                               {"even_sizes", even_sizes},
                                               {"autocast", autocast},
                                               {"resized", resized},
                                               {"sliding_window", sliding_window}}) {
    write_model(define, folder / name);
  }
  write_with_an_unknown_weight(folder / "unknown.pt2");
  for (fs::path path : std::vector<fs::path>(fs::directory_iterator(folder), {})) {
    if (path.extension() == ".script") write_script(path.replace_extension());
  }
}
