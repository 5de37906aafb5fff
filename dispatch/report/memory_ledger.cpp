#include "dispatch/report/memory_ledger.h"

#include "dispatch/compat/autograd.h"
#include "dispatch/device/machine.h"
#include "dispatch/report/in_place.h"

namespace fake_tensor::dispatch {
namespace {

using Held = decltype(Allocation::block);

Held take(CachingAllocator& allocator, int64_t bytes, c10::StreamId stream) {
  const auto release = [](void* held) {
    static_cast<Block*>(held)->owner->free(static_cast<Block*>(held));
  };
  return {bytes > 0 ? allocator.allocate(bytes, stream) : nullptr, release};
}

// Out of line, since most calls have no steps.
[[gnu::noinline]] void take_steps(const Event& event) {
  using enum meta::Step::Kind;
  // A download runs on the CPU, and its temporaries are where its source is.
  const c10::Device device =
      event.device.is_cuda() ? event.device : event.operands.back().tensor->device();
  CachingAllocator& allocator = machine_of(event.mode).allocator(device.index());
  const c10::StreamId stream = current_device().streams[device.index()];
  absl::InlinedVector<std::pair<int64_t, Held>, 8> held;  // each with the position of its step
  for (int64_t position = 0; position < std::ssize(event.steps); ++position) {
    const meta::Step step = event.steps[position];
    const int64_t number = step.number();
    if (step.kind() == kResult) {
      FakeStorage* storage = fake_storage(*event.outputs[number]);
      if (storage != nullptr) MemoryLedger::follow_size(*storage);
    } else if (step.kind() == kWorkspace) {
      allocator.use_workspace(/*for_lt=*/number == 1, stream, &compat::in_backward);
    } else if (step.kind() == kBorrow) {
      allocator.borrow(number, stream);
    } else if (step.kind() == kAllocate) {
      held.emplace_back(position, take(allocator, number, stream));
    } else if (step.kind() == kFree) {
      held.erase(std::ranges::find(held, number, &std::pair<int64_t, Held>::first));
    }
  }
}

void record_stream(const Event& event) {
  const c10::IValue& stream = event.argument("s");
  FakeStorage* storage = stream.isStream() ? event.operands[0].storage : nullptr;
  auto* block =
      storage != nullptr ? static_cast<Block*>(storage->allocation().block.get()) : nullptr;
  if (block != nullptr && stream.toStream().id() != stream_of(block->pool)) {
    block->is_on_other_streams = true;
  }
}

}  // namespace

void MemoryLedger::on_call(const Event& event) {
  if (event.plan.traits.writes_nothing) record_stream(event);
  if (event.plan.traits.spares_temporary) reuse_spared_temporary(event);
  if (!event.steps.empty()) take_steps(event);
  for (const at::Tensor* output : event.outputs) {
    FakeStorage* storage = fake_storage(*output);
    if (storage == nullptr || output->_is_zerotensor()) continue;
    follow_size(*storage);
    storage->just_filled = event.plan.traits.values == meta::Values::kConstant;
  }
  if (!event.outputs.empty()) return;
  for (const Operand& operand : event.operands) {
    if (operand.written && operand.storage != nullptr) follow_size(*operand.storage);
  }
}

void MemoryLedger::follow_size(FakeStorage& storage) {
  const c10::Device device = storage.logical_device();
  if (!device.is_cuda()) return;
  const int64_t bytes = storage.sym_nbytes().maybe_as_int().value_or(0);
  if (bytes == storage.allocation().bytes) return;
  // As in a real resize, the new block is taken before the old one goes.
  storage.allocation() = {take(machine_of(*storage.mode()).allocator(device.index()), bytes,
                               current_device().streams[device.index()]),
                          bytes};
}

}  // namespace fake_tensor::dispatch
