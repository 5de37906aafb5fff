#include "dispatch/trace/capture/bindings.h"

#include "dispatch/core/host.h"
#include "dispatch/core/tensor.h"
#include "dispatch/values/evaluate.h"
#include "dispatch/values/recipe.h"

namespace fake_tensor::capture {
namespace {

using dispatch::fake_like;
using dispatch::fake_storage;

// Text, since comparing symbolic sizes would put guards on them.
std::string view_text(const at::Tensor& tensor) {
  return c10::str(tensor.sym_sizes(), tensor.sym_strides(), tensor.sym_storage_offset(),
                  tensor.dtype(), tensor.is_conj(), tensor.is_neg());
}

c10::Storage snapshot(const at::Tensor& tensor) {
  c10::Storage copy = dispatch::new_fake_storage(tensor.storage().sym_nbytes(), tensor.device(),
                                                 *dispatch::current_mode());
  dispatch::FakeStorage::of(copy)->set_contents(fake_storage(tensor)->contents());
  return copy;
}

// Memory that from_blob only borrowed may be gone by the time the program is saved.
void own_borrowed_memory(const at::Tensor& tensor) {
  const dispatch::Contents contents = fake_storage(tensor)->contents();
  if (contents.recipe == nullptr || contents.recipe->results.size() <= contents.slot) return;
  const c10::Storage& real = contents.recipe->results[contents.slot].storage;
  if (!real || real.resizable() || !real.device().is_cpu()) return;
  const dispatch::ComputingForReal for_real;
  const at::Tensor bytes(c10::make_intrusive<c10::TensorImpl>(
      c10::Storage(real), c10::DispatchKeySet(c10::DispatchKey::CPU),
      c10::scalarTypeToTypeMeta(at::kByte)));
  bytes.unsafeGetTensorImpl()->set_sizes_contiguous({static_cast<int64_t>(real.nbytes())});
  fake_storage(tensor)->set_contents(dispatch::contents_of(bytes.clone().storage()));
}

// Some operators write what their schema does not mark, such as batch_norm.
bool was_written(const at::Tensor& now, const at::Tensor& initial) {
  const dispatch::Contents after = fake_storage(now)->contents();
  const dispatch::Contents before = fake_storage(initial)->contents();
  return after.recipe != before.recipe || after.unknown.origin != before.unknown.origin;
}

std::string unused_constant_name(const std::vector<Weight>& weights) {
  for (size_t number = 0;; ++number) {
    std::string name = c10::str("constant_", number);
    const auto taken = [&](const Weight& one) { return (one.name + ".").starts_with(name + "."); };
    if (std::ranges::none_of(weights, taken)) return name;
  }
}

}  // namespace

ValueId Bindings::bind(const at::Tensor& tensor, const std::string& stem) {
  if (!dispatch::is_fake(tensor)) {
    dispatch::raise(dispatch::Failure::kUnsupportedOperator,
                    c10::str("export_program: only dense tensors can be exported, and ", stem,
                             " is a ", tensor.toString()));
  }
  const ValueId id = graph_.add(stem, nullptr, fake_like(tensor, tensor.storage()));
  std::vector<ValueId>& values = memory_of(tensor).values;
  const auto old = bindings_.find(tensor.unsafeGetTensorImpl());
  if (old != bindings_.end()) std::erase(values, old->second.id);
  values.push_back(id);
  bindings_.insert_or_assign(tensor.unsafeGetTensorImpl(),
                             Binding{trace::WeakTensor(tensor.getIntrusivePtr()), id});
  return id;
}

ValueId Bindings::find(const at::Tensor& tensor) {
  const auto bound = bindings_.find(tensor.unsafeGetTensorImpl());
  if (bound != bindings_.end() && graph_.values[bound->second.id].tensor.is_alias_of(tensor)) {
    return bound->second.id;
  }
  // Factories, data() and set_data() make aliases without calling an operator.
  if (dispatch::is_fake(tensor)) {
    const Memory& memory = memory_of(tensor);
    const std::string wanted = view_text(tensor);
    for (auto id = memory.values.rbegin(); id != memory.values.rend(); ++id) {
      if (view_text(graph_.values[*id].tensor) == wanted) return *id;
    }
    TORCH_CHECK(memory.values.empty() || memory.initial, "export_program: a tensor of size ",
                tensor.sym_sizes(),
                " looks at a computed tensor in a way that no operator gave it");
    if (!memory.initial) own_borrowed_memory(tensor);
  }
  add_weight(Weight::Kind::kConstant, unused_constant_name(graph_.weights), tensor);
  return graph_.weights.back().id;
}

void Bindings::add_weight(Weight::Kind kind, const std::string& name, const at::Tensor& tensor) {
  const std::string stem = kind == Weight::Kind::kConstant    ? "constant"
                           : kind == Weight::Kind::kParameter ? "p_" + name
                                                              : "b_" + name;
  // A second name for a tensor gets a value of its own, which nothing uses.
  const bool tied = bindings_.contains(tensor.unsafeGetTensorImpl());
  const ValueId id =
      tied ? graph_.add(stem, nullptr, fake_like(tensor, tensor.storage())) : bind(tensor, stem);
  Memory& memory = memory_of(tensor);
  if (!memory.initial) memory.initial = snapshot(tensor);
  memory.weights.insert(graph_.weights.size());
  copies_[graph_.weights.size()] = tensor;
  at::Tensor initial = fake_like(tensor, memory.initial);
  if (kind == Weight::Kind::kParameter && tensor.requires_grad()) initial.set_requires_grad(true);
  graph_.weights.push_back({kind, name, id, std::move(initial)});
}

ValueId Bindings::add_copy(const at::Tensor& tensor) {
  return find(fake_like(tensor, snapshot(tensor)));
}

void Bindings::derive(const at::Tensor& result, const std::vector<at::Tensor>& sources) {
  // Looking at a factory's result would stop torch::tensor from filling it.
  if (sources.empty() || fake_storage(result)->contents().recipe == nullptr) return;
  std::set<size_t>& weights = memory_of(result).weights;
  for (const at::Tensor& source : sources) {
    if (dispatch::is_fake(source)) weights.merge(std::set(memory_of(source).weights));
  }
}

void Bindings::specialize(const std::vector<at::Tensor>& sources, const std::string& reader) {
  for (const at::Tensor& source : sources) {
    if (!dispatch::is_fake(source)) continue;
    find(source);
    for (const size_t weight : memory_of(source).weights) specialized_.emplace(weight, reader);
  }
}

void Bindings::refuse_assigned_members(const std::set<size_t>& let_go,
                                       const FakeCopies& copies) const {
  const auto outlives_the_call = [&](const auto& item) {
    const c10::Storage& storage = graph_.values[item.second.id].tensor.storage();
    return !item.second.tensor.expired() && !memories_.at(storage.unsafeGetStorageImpl()).initial;
  };
  if (std::ranges::none_of(bindings_, outlives_the_call)) return;
  for (const auto& [index, tensor] : copies_) {
    const Weight& weight = graph_.weights[index];
    const bool is_named = weight.kind != Weight::Kind::kConstant;
    const bool replaced = is_named ? let_go.contains(index) : copies.original_was_freed(tensor);
    TORCH_CHECK(!replaced || !graph_.computes_with(weight.id),
                "export_program: the code computes with ",
                is_named ? "'" + weight.name + "'" : c10::str("a tensor of size ", tensor.sizes()),
                " and assigns a new tensor to the variable that held it. That is no operator, so "
                "the program would start from the old value on every run. Write to it in place, "
                "with copy_() or add_(). The variable now holds a fake tensor.");
  }
}

void Bindings::finish(const FakeCopies& copies) {
  for (const auto& [index, tensor] : copies_) {
    Weight& weight = graph_.weights[index];
    weight.written = was_written(tensor, weight.initial);
    if (!weight.written) continue;
    if (const auto specialized = specialized_.find(index); specialized != specialized_.end()) {
      dispatch::raise(dispatch::Failure::kUnknownValue,
                      c10::str("export_program: ", specialized->second,
                               " reads a value that comes from '", weight.name,
                               "', which changes each time the program runs. Keep "
                               "computing with tensors instead of reading it."));
    }
    if (weight.kind != Weight::Kind::kConstant) continue;
    TORCH_CHECK(copies.has_original(tensor), "export_program: the program writes to a tensor of ",
                "size ", tensor.sym_sizes(), " that no operator made and that the module does not ",
                "hold. Register it as a buffer, or clone it first.");
    // The tensor lives on between calls, so it is state, whether or not it was registered.
    weight.kind = Weight::Kind::kBuffer;
  }
  std::ranges::stable_sort(graph_.weights, {}, &Weight::kind);
}

}  // namespace fake_tensor::capture
