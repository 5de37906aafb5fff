// A recorded program, in the form that torch.export calls training IR: ATen calls in order, with
// in-place operators and composite ones kept as they were called.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <variant>

#include "dispatch/trace/symbolic/dimensions.h"
#include "fake_tensor/module_state.h"

namespace fake_tensor::capture {

// A tensor, or with `number` a size or something computed from sizes.
struct Value {
  std::string name;
  symbolic::Formula number{};
  // Metadata only: a fake tensor as this value was when it was made.
  at::Tensor tensor{};
};

using ValueId = size_t;

struct Argument {
  struct Reference {
    ValueId id;
  };
  struct List {
    c10::TypeKind item;  // TensorType, OptionalType (of tensors), IntType, FloatType...
    std::vector<Argument> items;
  };

  // An IValue is None, a number, a string or a device.
  std::variant<c10::IValue, Reference, List, c10::ScalarType, c10::Layout, c10::MemoryFormat> value;
};

// A submodule of the exported one.
struct Submodule {
  std::string path;  // "layers.0.mlp"
  std::string type;
};

// One call of a submodule.
struct SubmoduleCall {
  size_t submodule;  // a position in Graph::submodules
  uint64_t number;   // tells the calls of one submodule apart
};

struct Node {
  struct Input {
    std::string name;
    Argument argument;
    bool keyword = false;
  };

  std::string target;  // "torch.ops.aten.add.Tensor"
  std::vector<Input> inputs;
  std::vector<Argument> outputs;
  // Dropped when nothing uses its outputs.
  bool optional = false;
  std::vector<SubmoduleCall> calls{};  // those that were running, the outermost first
};

// A parameter, a buffer or a constant.
struct Weight {
  enum class Kind : uint8_t { kParameter, kBuffer, kConstant };

  Kind kind;
  std::string name;
  ValueId id;
  // A fake tensor with the values it had before the program ran. Ties share its storage.
  at::Tensor initial;
  bool written = false;
};

// How the outputs were nested.
struct Nesting {
  enum class Kind : uint8_t { kLeaf, kTuple, kList, kDict };

  Kind kind = Kind::kLeaf;
  std::vector<Nesting> items{};
  std::vector<std::string> keys{};
};

struct Graph {
  ValueId add(const std::string& stem, symbolic::Formula number, at::Tensor tensor = {});

  // The value of a formula, adding the nodes that compute it unless there are some.
  Argument compute(const symbolic::Formula& formula);

  // Makes the running program stop unless this value is true.
  void add_check(Argument condition, const std::string& message);

  // Whether a node takes this value, other than to move or cast it.
  bool computes_with(ValueId id) const;

  void drop_unused_nodes();

  std::vector<Value> values;
  std::vector<Weight> weights;
  std::vector<ValueId> inputs;
  std::vector<Node> nodes;
  std::vector<Submodule> submodules;
  std::vector<Argument> outputs;
  Nesting nesting;
  std::vector<symbolic::Formula> symbols;
  std::vector<symbolic::Guard> guards;

  std::map<std::string, ValueId> computed;  // by the text of its formula
  std::map<std::string, int> stem_counts;
};

inline Argument reference(ValueId id) { return {Argument::Reference{id}}; }

// Runs a function on fake copies with symbolic sizes, and gives the graph of what it did.
Graph record(const internal::Exported& exported, const std::vector<at::Tensor>& inputs,
             const std::vector<DynamicDim>& dynamic_dims);

}  // namespace fake_tensor::capture
