#include "fake_tensor/infer_outputs.h"

#include "dispatch/report/reports.h"
#include "dispatch/trace/fake_copies.h"

namespace fake_tensor::internal {

struct OutputInference::State {
  explicit State(const trace::Subject& subject)
      : default_device(subject.default_device()),
        own_devices(devices_of(subject.state)),
        scope(dispatch::Scope::Kind::kEntered, dispatch::new_private_mode(options(subject))),
        copies(default_device.value_or(c10::kCPU)) {}

  static Options options(const trace::Subject& subject) {
    Options options = subject.options();
    // A callback belongs to the code inside its mode.
    if (!dispatch::active().entered) options.assume = nullptr;
    return options;
  }

  std::optional<c10::Device> default_device;
  std::vector<c10::Device> own_devices;
  dispatch::Scope scope;
  trace::FakeCopies copies;
};

OutputInference::OutputInference(NamedTensors state, std::vector<at::Tensor> tensors,
                                 const std::vector<TensorSpec>& specs) {
  trace::Subject subject{std::move(state), std::move(tensors)};
  for (const TensorSpec& spec : specs) subject.other_devices.push_back(spec.device);
  state_ = std::make_unique<State>(subject);
}

OutputInference::~OutputInference() = default;

at::Tensor OutputInference::fake_copy(const at::Tensor& tensor) {
  return tensor.defined() ? state_->copies.of(tensor) : tensor;
}

at::Tensor OutputInference::fake_copy(const TensorSpec& spec) {
  if (spec.dtype == c10::ScalarType::Undefined) return {};
  TensorSpec arrived = spec;
  // As between the stages of a pipeline, what another GPU sends is received on the module's own.
  const std::vector<c10::Device>& own = state_->own_devices;
  if (spec.device.is_cuda() && own.size() == 1 && own[0].is_cuda()) arrived.device = own[0];
  return arrived.empty();
}

TensorSpec OutputInference::describe(const at::Tensor& output) {
  if (!output.defined()) return {.shape = {}, .strides = {}, .dtype = c10::ScalarType::Undefined};
  TensorSpec spec = TensorSpec::of(state_->copies.of(output));
  // With nothing but meta tensors, the CPU has only stood in for the meta device.
  if (!state_->default_device && !state_->copies.met_cpu_tensor() && spec.device.is_cpu()) {
    spec.device = c10::kMeta;
  }
  return spec;
}

SpecTree OutputInference::describe(const c10::IValue& output) {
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
