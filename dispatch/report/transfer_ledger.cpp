#include "dispatch/report/transfer_ledger.h"

#include "dispatch/compat/autograd.h"
#include "dispatch/core/host.h"

namespace fake_tensor::dispatch {
namespace {

using Kind = Transfer::Kind;

// Past this many rows, transfers from new lines are counted without their line.
constexpr size_t kMaxRows = 10'000;

int64_t saturating_sum(int64_t a, int64_t b) {
  return a + std::min(b, std::numeric_limits<int64_t>::max() - a);
}

bool flag(const Event& event, std::string_view name) {
  return event.argument(name).isBool() && event.argument(name).toBool();
}

int64_t bytes_of(const at::Tensor& tensor, size_t item_size) {
  return tensor.sym_numel().maybe_as_int().value_or(0) * static_cast<int64_t>(item_size);
}

// The operator that the user called, and not one that its kernel did.
const std::string& name_of(const Event& event) {
  const Plan* plan = &event.plan;
  for (const Caller* caller = event.caller; caller != nullptr; caller = caller->outer) {
    if (caller->plan.kernel != Kernel::kUser) plan = &caller->plan;
  }
  return plan->name;
}

}  // namespace

bool& is_compiling() {
  thread_local bool flag = false;
  return flag;
}

void TransferLedger::on_call(const Event& event) {
  for (const meta::Step step : event.steps) {
    if (step.kind() >= meta::Step::Kind::kWait) add_step(event, step);
  }
  if (event.plan.traits.traffic != meta::Traffic::kNone) add_collective(event);
  if (!event.plan.traits.transfers) return;
  add_copy(event, *event.operands[event.plan.writes ? 1 : 0].tensor, *event.outputs[0]);
}

void TransferLedger::add_collective(const Event& event) {
  // The whole buffer is the largest argument, or the result.
  int64_t whole = 0;
  c10::Device device = c10::kCPU;
  const auto size_of = [&](const at::Tensor& tensor) {
    device = tensor.device();
    return bytes_of(tensor, tensor.itemsize());
  };
  for (const c10::IValue& argument : event.arguments()) {
    int64_t bytes = 0;
    for_each_tensor(argument, [&](const at::Tensor& tensor) { bytes += size_of(tensor); });
    whole = std::max(whole, bytes);
  }
  int64_t results = 0;
  for (const at::Tensor* output : event.outputs) results += size_of(*output);
  whole = std::max(whole, results);

  const c10::IValue& named = event.argument("group_name");
  const Group group =
      host().group_of != nullptr
          ? host().group_of(named.isNone() ? event.argument("process_group") : named)
          : Group{event.mode.options.devices};
  if (!device.is_cuda() || group.size < 2) return;
  machine_.allocator(device.index()).connect(group, event.plan.traits.peers);
  const meta::Traffic traffic = event.plan.traits.traffic;
  const int64_t sent =
      traffic == meta::Traffic::kWhole
          ? whole
          : (whole - whole / group.size) * (traffic == meta::Traffic::kAllReduce ? 2 : 1);
  add({Kind::kCollective, event.plan.name, user_location(), device, device, false, sent});
  if (!machine_.has_clock()) return;
  machine_.clock.on_collective(device, sent, event.plan.traits, group,
                               flag(event, "async_op") && compat::in_backward());
}

void TransferLedger::add_step(const Event& event, meta::Step step) {
  if (step.kind() == meta::Step::Kind::kWait) {
    add({Kind::kSynchronization, name_of(event), user_location(), event.device, c10::kCPU, true,
         step.number()});
  } else {
    add_copy(name_of(event), c10::kCPU, event.device, step.number(),
             /*non_blocking=*/step.kind() == meta::Step::Kind::kAsyncUpload);
  }
}

void TransferLedger::add_copy(const Event& event, const at::Tensor& from, const at::Tensor& to) {
  if (from.device() == to.device() || from.is_meta() || to.is_meta()) return;
  if (to.sym_numel().maybe_as_int() == 0) return;
  const bool non_blocking = flag(event, "non_blocking");
  // A blocking copy converts on the CPU, and any other on the GPU or at its source.
  const bool converts_at_source = from.is_cpu() ? !non_blocking : non_blocking || to.is_cuda();
  add_copy(name_of(event), from.device(), to.device(),
           bytes_of(to, converts_at_source ? to.itemsize() : from.itemsize()), non_blocking);
}

void TransferLedger::add_copy(std::string op, c10::Device source, c10::Device destination,
                              int64_t bytes, bool non_blocking) {
  const Kind kind = source.is_cpu()        ? Kind::kHostToDevice
                    : destination.is_cpu() ? Kind::kDeviceToHost
                                           : Kind::kPeer;
  // The host never waits for a copy between two GPUs.
  const bool blocking = !non_blocking && kind != Kind::kPeer;
  add({kind, std::move(op), user_location(), source, destination, blocking, bytes});
}

void TransferLedger::add(Transfer transfer) {
  if (transfer.blocking) {
    machine_.check_may_block(transfer);
    const c10::Device gpu = transfer.source.is_cuda() ? transfer.source : transfer.destination;
    if (machine_.computes && gpu.is_cuda()) machine_.races.synchronize(current_stream(gpu));
  }
  if (is_compiling()) return;
  if (machine_.has_clock() && transfer.kind != Kind::kCollective)
    machine_.clock.on_transfer(transfer);
  const auto key = [&] {
    return Key(transfer.op, transfer.location, transfer.kind, transfer.source.index(),
               transfer.destination.index(), transfer.blocking);
  };
  const std::lock_guard lock(mutex_);
  if (rows_.size() >= kMaxRows && !positions_.contains(key())) transfer.location.clear();
  const auto [entry, is_new] = positions_.try_emplace(key(), rows_.size());
  if (timeline_.is_on())
    timeline_.add_transfer(machine_.clock.now() * 1e6, entry->second, transfer.bytes);
  if (is_new) return rows_.push_back(std::move(transfer));
  Transfer& row = rows_[entry->second];
  row.bytes = saturating_sum(row.bytes, transfer.bytes);
  ++row.count;
}

std::vector<Transfer> TransferLedger::rows() {
  const std::lock_guard lock(mutex_);
  return rows_;
}

std::vector<Transfer> TransferLedger::rows_since(const std::vector<Transfer>& earlier) {
  std::vector<Transfer> added = rows();
  for (size_t row = 0; row < std::min(earlier.size(), added.size()); ++row) {
    added[row].bytes -= earlier[row].bytes;
    added[row].count -= earlier[row].count;
  }
  std::erase_if(added, [](const Transfer& transfer) { return transfer.count == 0; });
  return added;
}

}  // namespace fake_tensor::dispatch

std::ostream& fake_tensor::operator<<(std::ostream& stream, const Transfer& transfer) {
  if (!transfer.location.empty()) stream << transfer.location << ": ";
  if (transfer.kind == Transfer::Kind::kSynchronization) {
    stream << transfer.op << " waits for " << transfer.source;
  } else if (transfer.kind == Transfer::Kind::kCollective) {
    stream << transfer.op << " exchanges " << dispatch::format_bytes(transfer.bytes)
           << " with other ranks";
  } else {
    stream << transfer.op << " copies " << dispatch::format_bytes(transfer.bytes) << " from "
           << transfer.source << " to " << transfer.destination;
  }
  if (transfer.count > 1) stream << " (" << transfer.count << " calls)";
  return stream;
}
