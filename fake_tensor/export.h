// torch.export for libtorch programs, with no GPU and no Python.
//
//   fake_tensor::FakeTensorMode mode;
//   model->to(torch::kCUDA);
//   const fake_tensor::Dim batch{"batch", 1, 64};
//   auto program = fake_tensor::export_program(model, {torch::empty({8, 16}, torch::kCUDA)},
//                                              {{.input = 0, .dim = 0, .range = batch}});
//   program.save("model.pt2");
#pragma once

#include <filesystem>
#include <iosfwd>
#include <memory>

#include "fake_tensor/calling.h"
#include "fake_tensor/tensor_spec.h"

namespace fake_tensor {

namespace capture {
struct Graph;
}  // namespace capture

// A graph of ATen operators, with the weights that its module had when it was exported.
class ExportedProgram {
 public:
  // Use export_program.
  ExportedProgram(const internal::Exported& exported, const std::vector<at::Tensor>& inputs,
                  const std::vector<DynamicDim>& dynamic_dims);

  // Writes a .pt2 archive that torch.export.load reads, one weight at a time. The file appears
  // whole or not at all. Throws UnknownValueError, with their names, if the values of weights are
  // unknown, unless the option save_unknown is set.
  void save(const std::filesystem::path& path) const;

  // What the program accepts, for check_inputs.
  const std::vector<TensorSpec>& input_specs() const { return input_specs_; }

  // What it relies on, such as "seq % 2 == 0". The archive checks what the ranges do not imply.
  std::vector<std::string> guards() const;

  friend std::ostream& operator<<(std::ostream& stream, const ExportedProgram& program);

 private:
  std::shared_ptr<const capture::Graph> graph_;
  std::vector<TensorSpec> input_specs_;
};

namespace internal {

inline constexpr size_t kMaxInputs = 12;

// Finds at run time the call that has as many tensors as there are inputs.
template <typename Target, typename... Tensors>
c10::IValue call_with(Target& target, const std::vector<at::Tensor>& inputs,
                      const Tensors&... taken) {
  constexpr size_t kCount = sizeof...(Tensors);
  if constexpr (Callable<Target, Tensors...>) {
    if (inputs.size() == kCount) return call(target, taken...);
  }
  if constexpr (kCount < kMaxInputs) {
    if (inputs.size() > kCount) return call_with(target, inputs, taken..., inputs[kCount]);
  }
  if constexpr (Callable<Target, std::vector<at::Tensor>>) return call(target, inputs);
  TORCH_CHECK_TYPE(false, "export_program: the module or function does not take ", inputs.size(),
                   " tensors. It may take up to ", kMaxInputs, ", or one std::vector of them.");
}

}  // namespace internal

// Runs `target` on fake copies for `inputs`, and records what it does. Nothing in it changes.
//
// `target` is a torch::nn module, a torch::jit::Module or a callable. It takes tensors, and returns
// a tensor, or tuples, vectors and optionals of them, or an IValue. The inputs give sizes, dtypes
// and devices, and their values are not used.
template <typename Target>
ExportedProgram export_program(Target&& target, const std::vector<at::Tensor>& inputs,
                               const std::vector<DynamicDim>& dynamic_dims = {}) {
  internal::Exported exported{[&](const std::vector<at::Tensor>& tensors) {
    if constexpr (internal::Script<Target>) {
      return internal::run_script(target, {tensors.begin(), tensors.end()}, /*write_back=*/true);
    } else {
      return internal::call_with(target, tensors);
    }
  }};
  if constexpr (internal::Module<Target>) {
    exported.state = internal::tensors_of(target);
    for (const at::Tensor& parameter : internal::pointee(target).parameters()) {
      exported.parameters += parameter.defined() ? 1 : 0;
    }
  }
  if constexpr (std::is_convertible_v<decltype(&internal::pointee(target)),
                                      const torch::nn::Module*>) {
    exported.module = &internal::pointee(target);
  }
  return {exported, inputs, dynamic_dims};
}

}  // namespace fake_tensor
