#include <ATen/EmptyTensor.h>

#include <cstring>

#include "dispatch/core/tensor.h"
#include "dispatch/device/virtual_device.h"

namespace fake_tensor::dispatch {
namespace {

class VirtualGenerator final : public c10::GeneratorImpl {
 public:
  explicit VirtualGenerator(c10::Device device, uint64_t seed = c10::default_rng_seed_val)
      : GeneratorImpl(device, c10::DispatchKeySet(c10::DispatchKey::CUDA)),
        state_(std::make_shared<State>(State{seed, 0})) {}

  uint64_t current_seed() const override { return state_->seed; }
  void set_current_seed(uint64_t seed) override { *state_ = {seed, 0}; }
  uint64_t seed() override {
    *state_ = {c10::detail::getNonDeterministicRandom(/*is_cuda=*/true), 0};
    return state_->seed;
  }
  uint64_t get_offset() const override { return state_->offset; }
  void set_offset(uint64_t offset) override { state_->offset = offset; }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof(State)}, c10::kByte);
    std::memcpy(bytes.mutable_data_ptr(), state_.get(), sizeof(State));
    return bytes.getIntrusivePtr();
  }
  void set_state(const c10::TensorImpl& state) override {
    at::detail::check_rng_state(state);
    TORCH_CHECK(state.numel() == sizeof(State), "RNG state is wrong size");
    const at::Tensor bytes = at::Tensor::wrap_tensor_impl(
        c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(
            const_cast<c10::TensorImpl*>(&state)));
    std::array<uint8_t, sizeof(State)> values{};
    // A fake state gives its values only through operators.
    for (int index = 0; index < std::ssize(values); ++index) {
      values.at(index) =
          is_fake(bytes) ? bytes[index].item<uint8_t>() : bytes.const_data_ptr<uint8_t>()[index];
    }
    *state_ = std::bit_cast<State>(values);
  }

  // These two share the state and do not copy it. Compiled checkpointing replays dropout with them.
  c10::intrusive_ptr<c10::GeneratorImpl> graphsafe_get_state() const override {
    auto sharing = c10::make_intrusive<VirtualGenerator>(device());
    sharing->state_ = state_;
    return sharing;
  }
  void graphsafe_set_state(const c10::intrusive_ptr<c10::GeneratorImpl>& other) override {
    const auto* ours = dynamic_cast<const VirtualGenerator*>(other.get());
    TORCH_CHECK(ours != nullptr, "graphsafe_set_state: expected a CUDA generator of a fake mode");
    state_ = ours->state_;
  }

 private:
  // Laid out as the state of a real CUDA generator is.
  struct State {
    uint64_t seed;
    uint64_t offset;
  };

  VirtualGenerator* clone_impl() const override {
    auto* copy = new VirtualGenerator(device());
    *copy->state_ = *state_;
    return copy;
  }

  std::shared_ptr<State> state_;
};

}  // namespace

at::Generator new_virtual_generator(c10::Device device, uint64_t seed) {
  return at::make_generator<VirtualGenerator>(device, seed);
}

void advance_virtual_generator(const at::Generator& generator) {
  constexpr uint64_t kSmallestStep = 4;
  auto* ours = dynamic_cast<VirtualGenerator*>(generator.unsafeGetGeneratorImpl());
  if (ours == nullptr) return;
  const std::lock_guard lock(ours->mutex_);
  ours->set_offset(ours->get_offset() + kSmallestStep);
}

}  // namespace fake_tensor::dispatch
