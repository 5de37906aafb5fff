#include "dispatch/capture/record.h"

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <numeric>

#include "dispatch/apply_specs.h"
#include "dispatch/capture/arguments.h"
#include "dispatch/capture/recorder.h"
#include "dispatch/host.h"
#include "dispatch/symbolic/node.h"
#include "dispatch/symbolic/operators.h"
#include "dispatch/symbolic/tensor.h"

namespace fake_tensor::capture {
namespace {

using symbolic::Formula;

// An assumed value would be written into the program as if it were a fact.
std::optional<c10::Scalar> refuse_to_assume(const Assumption& asked) {
  dispatch::raise(
      dispatch::Failure::kUnknownValue,
      c10::str("export_program: ", asked.op,
               " needs the values of a tensor that come "
               "from an input, a random draw or an unknown weight. A program cannot "
               "branch on those or take a size from them: use torch::where or a mask."));
}

void check_dynamic_dims(const std::vector<at::Tensor>& inputs,
                        const std::vector<DynamicDim>& dynamic_dims) {
  for (size_t index = 0; index < inputs.size(); ++index) {
    TORCH_CHECK_VALUE(inputs[index].defined() && inputs[index].layout() == c10::kStrided &&
                          !inputs[index].is_nested() && !inputs[index].is_quantized(),
                      "export_program: input ", index, " is not a dense tensor");
  }
  std::set<std::pair<int64_t, int64_t>> seen;
  for (const auto& [input, dim, range] : dynamic_dims) {
    TORCH_CHECK_INDEX(input >= 0 && input < std::ssize(inputs), "export_program: ", range.name,
                      " is a dimension of input ", input, ", but there are ", inputs.size(),
                      " inputs");
    const int64_t rank = inputs[input].dim();
    TORCH_CHECK_INDEX(dim >= -rank && dim < rank, "export_program: ", range.name, " is dimension ",
                      dim, " of input ", input, ", which has ", rank, " dimensions");
    TORCH_CHECK_VALUE(seen.emplace(input, (dim + rank) % rank).second, "export_program: dimension ",
                      dim, " of input ", input, " is declared dynamic twice");
  }
}

// Dense, in the example's order of dimensions, and with unknown values.
at::Tensor placeholder(const at::Tensor& example, const meta::Shape& sizes, c10::Device home) {
  c10::DimVector order(example.dim());
  std::iota(order.begin(), order.end(), 0);
  if (!example.is_contiguous() && example.is_non_overlapping_and_dense()) {
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return example.stride(a) > example.stride(b); });
  }
  const symbolic::InsideOperator no_guards;
  const meta::Spec spec = meta::permuted(sizes, example.scalar_type(), order);
  const at::Tensor tensor = dispatch::fake_over(
      dispatch::new_fake_storage(
          dispatch::bytes_for(spec.sizes, spec.strides, example.itemsize(), 0),
          example.is_meta() ? home : example.device(), *dispatch::current_mode()),
      example.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(spec.sizes, spec.strides);
  return symbolic::with_readable_sizes(tensor);
}

// Each dimension is read once, from the first input that has it, and that value stands for it.
void read_dimensions(Graph& graph, ValueId input) {
  const at::Tensor tensor = graph.values[input].tensor;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    const Formula size = symbolic::formula_of(tensor.sym_size(dim));
    if (size->is_constant() || graph.computed.contains(size->text)) continue;
    const ValueId id = graph.computed[size->text] = graph.add("sym_size", size);
    graph.nodes.push_back({"torch.ops.aten.sym_size.int",
                           {{"self", reference(input)}, {"dim", {c10::IValue(dim)}}},
                           {reference(id)},
                           /*optional=*/true});
  }
}

// The checks go right after the nodes that read the dimensions.
void check_guards_first(Graph& graph) {
  const auto body_end = std::ssize(graph.nodes);
  std::erase_if(graph.computed, [&](const auto& item) {
    return graph.values[item.second].number->symbol == nullptr;
  });
  for (const Formula& size : graph.symbols) {
    // PyTorch checks the declared range, except for a lower bound under 3.
    const int64_t min = size->symbol->min;
    if (min < 1 || min > 2) continue;
    const Formula condition = symbolic::tree(symbolic::Op::kGe, size, symbolic::constant(min));
    graph.add_check(graph.compute(condition), "expected " + symbolic::describe(*size->symbol));
  }
  for (const symbolic::Guard& guard : graph.guards) {
    if (guard.implied) continue;
    graph.add_check(graph.compute(guard.condition),
                    guard.origin + " needs " + guard.condition->text);
  }
  std::rotate(graph.nodes.begin() + std::ssize(graph.symbols), graph.nodes.begin() + body_end,
              graph.nodes.end());
}

// A provisional read of sizes that is still open is the cause of whatever followed it.
c10::IValue run(const internal::Exported& exported, const std::vector<at::Tensor>& inputs) {
  try {
    c10::IValue outputs = exported.function(inputs);
    symbolic::settle_provisional_read();
    return outputs;
  } catch (...) {
    symbolic::settle_provisional_read();
    throw;
  }
}

}  // namespace

Graph record(const internal::Exported& exported, const std::vector<at::Tensor>& inputs,
             const std::vector<DynamicDim>& dynamic_dims) {
  check_dynamic_dims(inputs, dynamic_dims);
  const Given given{exported.state, inputs};
  const c10::Device home = given.home().value_or(c10::kCPU);
  Options options = given.options();
  options.assume = &refuse_to_assume;
  const dispatch::Scope scope(dispatch::Scope::Kind::kEntered,
                              std::make_shared<dispatch::Mode>(std::move(options)));
  const c10::NoGradGuard no_grad;

  Graph graph;
  symbolic::Operators operators;
  Recorder recorder(graph);
  StandIns stand_ins(home);

  for (size_t index = 0; index < exported.state.size(); ++index) {
    const auto& [name, tensor] = exported.state[index];
    recorder.bindings().add_weight(
        index < exported.parameters ? Weight::Kind::kParameter : Weight::Kind::kBuffer, name,
        stand_ins.of(tensor));
  }
  std::vector<at::Tensor> placeholders;
  for (const at::Tensor& example : inputs) {
    meta::Shape sizes(example.sym_sizes());
    for (const auto& [input, dim, range] : dynamic_dims) {
      if (input != std::ssize(placeholders)) continue;
      sizes[c10::maybe_wrap_dim(dim, example.dim())] =
          operators.dimensions().declare(range, example.size(dim));
    }
    placeholders.push_back(placeholder(example, sizes, home));
    graph.inputs.push_back(recorder.bindings().bind(placeholders.back(), "input"));
    read_dimensions(graph, graph.inputs.back());
  }

  const c10::IValue outputs = run(exported, placeholders);
  TORCH_CHECK(!stand_ins.undoes_assignment(), "export_program: the program moves a parameter or ",
              "assigns to its data, which is no operator. Move the module before exporting it, and "
              "write with copy_().");
  graph.nesting = record_outputs(
      outputs, graph, [&](const at::Tensor& tensor) { return recorder.use(stand_ins.of(tensor)); });
  recorder.bindings().finish(stand_ins);
  graph.symbols = operators.dimensions().symbols();
  graph.guards = operators.dimensions().guards();
  check_guards_first(graph);
  graph.drop_unused_nodes();
  return graph;
}

}  // namespace fake_tensor::capture
