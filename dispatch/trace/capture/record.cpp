// Drives a recording: the placeholders, the run, and the checks that its graph starts with.
#include <c10/core/GradMode.h>

#include "dispatch/core/host.h"
#include "dispatch/report/reports.h"
#include "dispatch/trace/capture/recorder.h"
#include "dispatch/trace/symbolic/operators.h"
#include "dispatch/trace/symbolic/plain_reads.h"
#include "dispatch/trace/symbolic/tensor.h"

namespace fake_tensor::capture {
namespace {

using symbolic::Formula;
using symbolic::PlainReads;

// An assumed value would be written into the program as if it were a fact.
std::optional<c10::Scalar> refuse_to_assume(const Assumption& asked) {
  dispatch::raise(
      dispatch::Failure::kUnknownValue,
      c10::str("export_program: ", asked.op,
               " needs the values of a tensor that come from an input, a random draw or an "
               "unknown weight. A program cannot branch on those or take a size from them: use "
               "torch::where or a mask."));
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
at::Tensor placeholder(const at::Tensor& example, const meta::Shape& sizes,
                       c10::Device default_device) {
  const bool is_permuted = !example.is_contiguous() && example.is_non_overlapping_and_dense();
  const symbolic::InsideOperator no_guards;
  const c10::Device device = example.is_meta() ? default_device : example.device();
  return symbolic::with_readable_sizes(
      symbolic::new_fake(symbolic::dense_like(example, sizes, is_permuted), device));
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

std::shared_ptr<dispatch::Mode> mode_for(const trace::Subject& subject) {
  Options options = subject.options();
  options.assume = &refuse_to_assume;
  std::shared_ptr<dispatch::Mode> mode = dispatch::new_private_mode(std::move(options));
  mode->is_exporting = true;
  return mode;
}

// One run of the function, in a mode of its own.
class Run {
 public:
  Run(const internal::Exported& exported, const trace::Subject& subject,
      compat::CallSite site_to_verify = {})
      : exported_(exported),
        default_device_(subject.default_device().value_or(c10::kCPU)),
        scope_(dispatch::Scope::Kind::kEntered, mode_for(subject)),
        reads_(PlainReads::Runs::kAgainIfNeeded, std::move(site_to_verify)) {}

  Graph record(const std::vector<at::Tensor>& examples,
               const std::vector<DynamicDim>& dynamic_dims) {
    add_weights();
    const std::vector<size_t> holders =
        c10::fmap(exported_.state, [](const auto& named) { return named.tensor.use_count(); });
    record_call(add_inputs(examples, dynamic_dims));
    recorder_.bindings().refuse_assigned_members(let_go_since(holders), copies_);
    recorder_.bindings().finish(copies_);
    graph_.symbols = operators_.dimensions().symbols();
    graph_.guards = operators_.dimensions().guards();
    check_guards_first(graph_);
    graph_.drop_unused_nodes();
    submodules_.mark_sequentials();
    return std::move(graph_);
  }

  const PlainReads::Unverified& unverified_reads() const { return reads_.unverified(); }

 private:
  void add_weights() {
    for (size_t index = 0; index < exported_.state.size(); ++index) {
      const auto& [name, tensor] = exported_.state[index];
      recorder_.bindings().add_weight(
          index < exported_.parameters ? Weight::Kind::kParameter : Weight::Kind::kBuffer, name,
          copies_.of(tensor));
    }
    for (const Weight& weight : graph_.weights) submodules_.add_weight(weight.name, weight.id);
  }

  std::vector<at::Tensor> add_inputs(const std::vector<at::Tensor>& examples,
                                     const std::vector<DynamicDim>& dynamic_dims) {
    std::vector<at::Tensor> inputs;
    for (const at::Tensor& example : examples) {
      meta::Shape sizes(example.sym_sizes());
      for (const auto& [input, dim, range] : dynamic_dims) {
        if (input != std::ssize(inputs)) continue;
        sizes[c10::maybe_wrap_dim(dim, example.dim())] =
            operators_.dimensions().declare(range, example.size(dim));
      }
      inputs.push_back(placeholder(example, sizes, default_device_));
      graph_.inputs.push_back(recorder_.bindings().bind(inputs.back(), "input"));
      read_dimensions(graph_, graph_.inputs.back());
    }
    submodules_.mark_new_nodes();
    return inputs;
  }

  void record_call(const std::vector<at::Tensor>& inputs) {
    c10::IValue outputs;
    try {
      outputs = exported_.function(inputs);
    } catch (...) {
      reads_.rethrow(std::current_exception());
    }
    reads_.refuse_open_read();
    TORCH_CHECK(!copies_.undoes_assignment(),
                "export_program: the program moves a parameter or assigns to its data, which is no "
                "operator. Move the module before exporting it, and write with copy_().");
    graph_.nesting = record_outputs(outputs, graph_, [&](const at::Tensor& tensor) {
      return recorder_.use(copies_.of(tensor));
    });
  }

  std::set<size_t> let_go_since(const std::vector<size_t>& holders) const {
    std::set<size_t> weights;
    for (size_t index = 0; index < holders.size(); ++index) {
      if (exported_.state[index].tensor.use_count() < holders[index]) weights.insert(index);
    }
    return weights;
  }

  const internal::Exported& exported_;
  c10::Device default_device_;
  dispatch::Scope scope_;
  c10::NoGradGuard no_grad_;
  Graph graph_;
  Submodules submodules_{exported_.module, graph_};
  // A call goes through these from the last to the first.
  symbolic::Operators operators_;
  Recorder recorder_{graph_, submodules_};
  FakeCopies copies_{default_device_};
  PlainReads reads_;
};

}  // namespace

Graph record(const internal::Exported& exported, const std::vector<at::Tensor>& inputs,
             const std::vector<DynamicDim>& dynamic_dims) {
  check_dynamic_dims(inputs, dynamic_dims);
  const trace::Subject subject{exported.state, inputs};
  std::optional<Run> first(std::in_place, exported, subject);
  Graph graph = first->record(inputs, dynamic_dims);
  const PlainReads::Unverified unverified = first->unverified_reads();
  first.reset();
  for (const auto& [site, error] : unverified) {
    try {
      Run(exported, subject, site).record(inputs, dynamic_dims);
    } catch (const PlainReads::WasLibtorchsCheck&) {
      continue;
    }
    std::rethrow_exception(error);
  }
  return graph;
}

}  // namespace fake_tensor::capture
