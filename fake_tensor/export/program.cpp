#include "dispatch/capture/record.h"
#include "fake_tensor/export.h"
#include "fake_tensor/export/archive.h"

namespace fake_tensor {

ExportedProgram::ExportedProgram(const internal::Exported& exported,
                                 const std::vector<at::Tensor>& inputs,
                                 const std::vector<DynamicDim>& dynamic_dims)
    : graph_(std::make_shared<capture::Graph>(capture::record(exported, inputs, dynamic_dims))) {
  for (int64_t index = 0; index < std::ssize(inputs); ++index) {
    std::map<int64_t, Dim> dynamic;
    for (const auto& [input, dim, range] : dynamic_dims) {
      if (input == index) dynamic[dim] = range;
    }
    input_specs_.push_back(TensorSpec::of(inputs[index], dynamic));
    input_specs_.back().device = graph_->values[graph_->inputs[index]].tensor.device();
  }
}

void ExportedProgram::save(const std::filesystem::path& path) const {
  archive::write(*graph_, path);
}

std::vector<std::string> ExportedProgram::guards() const {
  std::vector<std::string> texts;
  for (const symbolic::Guard& guard : graph_->guards) texts.push_back(guard.condition->text);
  return texts;
}

}  // namespace fake_tensor
