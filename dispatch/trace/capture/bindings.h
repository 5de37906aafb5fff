// Which value of the graph each tensor is, and what the graph brings in from outside.
#pragma once

#include <set>

#include "dispatch/trace/capture/graph.h"
#include "dispatch/trace/fake_copies.h"

namespace fake_tensor::capture {

using trace::BoxedCall;
using trace::FakeCopies;

class Bindings {
 public:
  explicit Bindings(Graph& graph) : graph_(graph) {}

  // Makes the tensor a new value. After an in-place operator, that replaces the value it was.
  ValueId bind(const at::Tensor& tensor, const std::string& stem);

  // Its value. A tensor that no recorded operator made becomes a constant.
  ValueId find(const at::Tensor& tensor);

  void add_weight(Weight::Kind kind, const std::string& name, const at::Tensor& tensor);

  // A constant with the values that the tensor has now, to which the tensor is not bound.
  ValueId add_copy(const at::Tensor& tensor);

  // Notes that the known values of `result` were computed from those of `sources`.
  void derive(const at::Tensor& result, const std::vector<at::Tensor>& sources);

  // Notes that these tensors' values have decided the shape of the graph.
  void specialize(const std::vector<at::Tensor>& sources, const std::string& reader);

  // Throws if the code replaced a tensor that it computed with, as `total_ = total_ + x` does.
  // `let_go` has the weights that lost a holder. Call it once the inputs and outputs are freed.
  void refuse_assigned_members(const std::set<size_t>& let_go, const FakeCopies& copies) const;

  // Marks the weights that were written. Throws if the graph would be wrong on its second run.
  void finish(const FakeCopies& copies);

 private:
  struct Binding {
    trace::WeakTensor tensor;  // keeps the address from being reused
    ValueId id;
  };
  struct Memory {
    std::vector<ValueId> values;
    c10::Storage initial;      // for a weight
    std::set<size_t> weights;  // that its known values come from
  };

  Memory& memory_of(const at::Tensor& tensor) {
    return memories_[tensor.storage().unsafeGetStorageImpl()];
  }

  Graph& graph_;
  absl::flat_hash_map<const c10::TensorImpl*, Binding> bindings_;
  // The graph's values keep these storages alive.
  std::map<const c10::StorageImpl*, Memory> memories_;
  std::map<size_t, at::Tensor> copies_;        // of the weights
  std::map<size_t, std::string> specialized_;  // weights, and who read them
};

}  // namespace fake_tensor::capture
