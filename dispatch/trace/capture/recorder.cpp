#include "dispatch/trace/capture/recorder.h"

#include <ATen/ops/fill_ops.h>
#include <ATen/ops/select_ops.h>
#include <absl/strings/str_replace.h>

#include "dispatch/assume/assumptions.h"
#include "dispatch/trace/symbolic/operators.h"
#include "dispatch/trace/symbolic/tensor.h"
#include "dispatch/values/evaluate.h"

namespace fake_tensor::capture {
namespace {

using Key = c10::DispatchKey;
using Reason = dispatch::Unknown::Reason;
using symbolic::tensors_in;

// The key of the autocast that applies to this call, if one is on.
std::optional<Key> autocast_key(const BoxedCall& call) {
  for (const Key key : {Key::AutocastCUDA, Key::AutocastCPU}) {
    if (c10::impl::tls_is_dispatch_key_excluded(key)) continue;
    for (const at::Tensor& tensor : tensors_in(call.arguments())) {
      if (tensor.key_set().has(key)) return key;
    }
  }
  return std::nullopt;
}

bool is_autocast(const BoxedCall& call) {
  const std::optional<Key> key = autocast_key(call);
  return key && call.plan.op.hasKernelForDispatchKey(*key);
}

// "torch.ops.aten.add.Tensor"
std::string target_of(const c10::FunctionSchema& schema) {
  return c10::str("torch.ops.", absl::StrReplaceAll(schema.name(), {{"::", "."}}), ".",
                  schema.overload_name().empty() ? "default" : schema.overload_name());
}

struct Operands {
  explicit Operands(const BoxedCall& call) {
    const dispatch::Call described(call.plan, call.stack, *dispatch::current_mode(),
                                   /*on_cpu_too=*/true);
    draws = call.plan.draws_random_numbers(call.arguments());
    for (const dispatch::Operand& operand : described.operands) {
      all.push_back(*operand.tensor);
      if (operand.written && operand.storage != nullptr) written.push_back(*operand.tensor);
    }
  }

  std::vector<at::Tensor> all;
  std::vector<at::Tensor> written;
  bool draws = false;
};

}  // namespace

ValueId Recorder::use(const at::Tensor& tensor) {
  finish_literal(tensor);
  return bindings_.find(tensor);
}

void Recorder::on_call(BoxedCall& call) {
  if (in_operator()) {
    met_autocast_ = met_autocast_ || is_autocast(call);
    return pass(call);
  }
  // Autocast calls the operator again after its casts, and all of those calls are recorded.
  if (is_autocast(call) || casts_inside(call)) return run(call);
  // Such as the profiler's marks.
  if (call.plan.tensors.empty() && !call.plan.returns_tensors) return pass_operator(call);
  record(call);
}

// A composite operator whose parts autocast changes is recorded as those parts.
bool Recorder::casts_inside(const BoxedCall& call) {
  if (call.plan.writes || !autocast_key(call) ||
      !call.plan.op.hasKernelForDispatchKey(Key::CompositeImplicitAutograd)) {
    return false;
  }
  torch::jit::Stack copy = call.arguments().vec();
  for (const at::Tensor& tensor : tensors_in(copy)) {
    if (dispatch::is_fake(tensor) && !literals_.contains(tensor.storage().unsafeGetStorageImpl())) {
      bindings_.find(tensor);
    }
  }
  BoxedCall rehearsal{call.plan, copy};
  met_autocast_ = false;
  pass_operator(rehearsal);
  return met_autocast_;
}

void Recorder::record(BoxedCall& call) {
  symbolic::spell_out_slice(call);
  const Operands operands(call);
  Literal* literal = literal_being_filled(call);
  if (literal == nullptr) {
    for (const at::Tensor& tensor : operands.all) finish_literal(tensor);
  }
  Node node{target_of(call.plan.op.schema()), {}, {}};
  if (!call.returns_only_numbers()) node.inputs = record_inputs(call, graph_, bindings_);

  const uint64_t reads_before = dispatch::value_reads();
  pass_operator(call);
  const bool values_decide =
      call.returns_only_numbers() || call.plan.op.hasTag(at::Tag::dynamic_output_shape);
  if (values_decide && dispatch::value_reads() != reads_before) {
    bindings_.specialize(operands.all, call.plan.name);
  }
  if (call.returns_only_numbers()) return;

  for (const c10::IValue& result : call.results()) {
    node.outputs.push_back(record_result(result, call, graph_, bindings_));
  }
  const std::vector<at::Tensor> results = tensors_in(call.results());
  for (const std::vector<at::Tensor>* changed : {&results, &operands.written}) {
    for (const at::Tensor& tensor : *changed) {
      // The mode knows small draws on the CPU, but the program draws anew each time it runs.
      if (operands.draws) symbolic::forget_values(tensor, call.plan, Reason::kRandom);
      bindings_.derive(tensor, operands.all);
    }
  }
  // Splitting an empty tensor gives an empty list, which an archive cannot hold.
  node.optional = call.plan.is_view && results.empty();
  graph_.nodes.push_back(std::move(node));
  const size_t index = graph_.nodes.size() - 1;
  if (literal != nullptr) literal->steps.push_back(index);
  if (call.plan.traits.special == dispatch::Special::kEmpty && results[0].is_cpu() &&
      !symbolic::is_symbolic(results[0])) {
    literals_.emplace(results[0].storage().unsafeGetStorageImpl(),
                      Literal{dispatch::fake_like(results[0], results[0].storage()), index});
  }
  if (call.sizes_fitted) check_fitted_sizes(results, call.plan.name);
  submodules_.mark_new_nodes();
}

Recorder::Literal* Recorder::literal_being_filled(const BoxedCall& call) {
  const bool fills = call.plan.is<at::_ops::fill__Scalar>();
  if (!fills && !call.plan.is<at::_ops::select_int>()) return nullptr;
  const at::Tensor& self = call.arguments()[0].toTensor();
  if (!dispatch::is_fake(self) || (fills && self.dim() > 0)) return nullptr;
  if (symbolic::formula_of(call.arguments().back()) != nullptr) return nullptr;
  const auto found = literals_.find(self.storage().unsafeGetStorageImpl());
  return found != literals_.end() ? &found->second : nullptr;
}

// The program gets a fresh copy of a constant each time, so that it may write to it.
void Recorder::finish_literal(const at::Tensor& tensor) {
  if (!dispatch::is_fake(tensor)) return;
  const auto found = literals_.extract(tensor.storage().unsafeGetStorageImpl());
  if (found.empty() || !dispatch::read(found.mapped().tensor)) return;
  const Literal& literal = found.mapped();
  const ValueId constant = bindings_.add_copy(literal.tensor);
  graph_.nodes[literal.node].target = "torch.ops.aten.lift_fresh_copy.default";
  graph_.nodes[literal.node].inputs = {{"self", reference(constant)}};
  for (const size_t index : literal.steps) {
    Node& step = graph_.nodes[index];
    step.optional = true;
    if (step.target != "torch.ops.aten.fill_.Scalar") continue;
    step.target = "torch.ops.aten.alias.default";
    step.inputs.resize(1);
  }
}

// The running program confirms what was only inferred from trials.
void Recorder::check_fitted_sizes(const std::vector<at::Tensor>& results, const std::string& op) {
  for (const at::Tensor& result : results) {
    for (int64_t dim = 0; dim < result.dim(); ++dim) {
      const symbolic::Formula expected = symbolic::formula_of(result.sym_size(dim));
      if (expected->is_constant()) continue;
      const Argument size = reference(graph_.add("sym_size", expected));
      graph_.nodes.push_back({"torch.ops.aten.sym_size.int",
                              {{"self", reference(use(result))}, {"dim", {c10::IValue(dim)}}},
                              {size}});
      const Argument equal =
          reference(graph_.add("eq", symbolic::constant(1, symbolic::Type::kBool)));
      Node comparison{"_operator.eq", {{"a", size}, {"b", graph_.compute(expected)}}, {equal}};
      graph_.nodes.push_back(std::move(comparison));
      graph_.add_check(equal, c10::str(op, " was expected to give size ", expected->text));
    }
  }
}

}  // namespace fake_tensor::capture
