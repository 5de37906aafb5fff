#include "fake_tensor/dry_run.h"

#include "dispatch/capture/stand_ins.h"

namespace fake_tensor::internal {

struct DryRun::State {
  explicit State(const capture::Given& given)
      : home(given.home()),
        own_devices(devices_of(given.state)),
        scope(dispatch::Scope::Kind::kEntered, std::make_shared<dispatch::Mode>(options(given))),
        stand_ins(home.value_or(c10::kCPU)) {}

  static Options options(const capture::Given& given) {
    Options options = given.options();
    // A callback belongs to the code inside its mode.
    if (!dispatch::active().entered) options.assume = nullptr;
    return options;
  }

  std::optional<c10::Device> home;
  std::vector<c10::Device> own_devices;
  dispatch::Scope scope;
  capture::StandIns stand_ins;
};

DryRun::DryRun(NamedTensors state, std::vector<at::Tensor> tensors,
               const std::vector<TensorSpec>& specs) {
  capture::Given given{std::move(state), std::move(tensors)};
  for (const TensorSpec& spec : specs) given.other_devices.push_back(spec.device);
  state_ = std::make_unique<State>(given);
}

DryRun::~DryRun() = default;

at::Tensor DryRun::stand_in(const at::Tensor& tensor) {
  return tensor.defined() ? state_->stand_ins.of(tensor) : tensor;
}

at::Tensor DryRun::stand_in(const TensorSpec& spec) {
  if (spec.dtype == c10::ScalarType::Undefined) return {};
  TensorSpec arrived = spec;
  // As between the stages of a pipeline, what another GPU sends is received on the module's own.
  const std::vector<c10::Device>& own = state_->own_devices;
  if (spec.device.is_cuda() && own.size() == 1 && own[0].is_cuda()) arrived.device = own[0];
  return arrived.empty();
}

TensorSpec DryRun::describe(const at::Tensor& output) {
  if (!output.defined()) return {.shape = {}, .strides = {}, .dtype = c10::ScalarType::Undefined};
  TensorSpec spec = TensorSpec::of(state_->stand_ins.of(output));
  // With nothing but meta tensors, the CPU has only stood in for the meta device.
  if (!state_->home && !state_->stand_ins.met_cpu_tensor() && spec.device.is_cpu()) {
    spec.device = c10::kMeta;
  }
  return spec;
}

SpecTree DryRun::describe(const c10::IValue& output) {
  SpecTree tree;
  if (output.isTensor()) {
    tree.spec = describe(output.toTensor());
  } else if (output.isTuple() || output.isList()) {
    for (const c10::IValue& item :
         output.isList() ? output.toListRef() : output.toTupleRef().elements().asArrayRef()) {
      tree.items.push_back(describe(item));
    }
  } else if (output.isGenericDict()) {
    for (const auto& entry : output.toGenericDict()) {
      tree.keys.push_back(c10::str(entry.key()));
      tree.items.push_back(describe(entry.value()));
    }
  }
  return tree;
}

}  // namespace fake_tensor::internal
