// Writes each call that the user's code makes into a graph.
#pragma once

#include "dispatch/capture/bindings.h"

namespace fake_tensor::capture {

class Recorder final : public Layer {
 public:
  explicit Recorder(Graph& graph) : graph_(graph), bindings_(graph) {}

  Bindings& bindings() { return bindings_; }

  // The value of a tensor that is about to be used.
  ValueId use(const at::Tensor& tensor);

 private:
  // torch::tensor makes an empty CPU tensor and fills it, through its pointer or element by
  // element.
  struct Literal {
    at::Tensor tensor;
    size_t node;
    std::vector<size_t> steps{};
  };

  void on_call(Call& call) override;
  void pass_unrecorded(Call& call);
  bool casts_inside(const Call& call);
  void record(Call& call);
  Literal* literal_being_filled(const Call& call);
  void finish_literal(const at::Tensor& tensor);
  void check_fitted_sizes(const std::vector<at::Tensor>& results, const std::string& op);

  Graph& graph_;
  Bindings bindings_;
  std::map<const c10::StorageImpl*, Literal> literals_;
  bool in_operator_ = false;
  bool met_autocast_ = false;
};

}  // namespace fake_tensor::capture
