#include "dispatch/device/races.h"

#include "dispatch/compat/fields.h"
#include "dispatch/device/caching_allocator.h"
#include "dispatch/device/cuda_graph.h"

namespace fake_tensor::dispatch {
namespace {

// Of one storage. To forget an old use can hide a race, and never makes one up.
constexpr size_t kMaxUses = 64;

const c10::DataPtr* key_of(const c10::Storage& storage) {
  return compat::pointer_field(*storage.unsafeGetStorageImpl());
}

bool has_bytes_in_use(const at::Tensor& tensor) {
  return tensor.has_storage() && tensor.sym_numel().maybe_as_int().value_or(0) > 0;
}

void for_each_byte(int64_t start, std::span<const std::pair<int64_t, int64_t>> steps,
                   c10::function_ref<void(int64_t)> visit) {
  if (steps.empty()) return visit(start);
  for (int64_t index = 0; index < steps[0].first; ++index) {
    for_each_byte(start + index * steps[0].second, steps.subspan(1), visit);
  }
}

std::string name_of(c10::Stream stream) {
  if (stream.id() < 0) return c10::str("NCCL's stream of ", stream.device());
  if (stream.id() == 0) return c10::str("the default stream of ", stream.device());
  return c10::str("stream ", stream.id(), " of ", stream.device());
}

std::string at_line(const char* line) { return line != nullptr ? c10::str(" at ", line) : ""; }

}  // namespace

Races::Region Races::Region::of(const at::Tensor& tensor) {
  const int64_t item = tensor.element_size();
  Region region{tensor.storage_offset() * item,
                bytes_for(tensor.sizes(), tensor.strides(), item, tensor.storage_offset())};
  if (tensor.is_non_overlapping_and_dense()) return region;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.stride(dim) != 0)
      region.steps.emplace_back(tensor.size(dim), tensor.stride(dim) * item);
  }
  region.steps.emplace_back(item, 1);
  return region;
}

bool Races::Region::covers(const Region& other) const {
  return steps.empty() ? begin <= other.begin && other.end <= end
                       : begin == other.begin && steps == other.steps;
}

bool Races::Region::overlaps(const Region& other) const {
  const int64_t first = std::max(begin, other.begin);
  const int64_t last = std::min(end, other.end);
  if (first >= last || (steps.empty() && other.steps.empty())) return first < last;
  if (other.steps.empty()) return other.overlaps(*this);
  std::vector<bool> seen(last - first, steps.empty());
  bool found = false;
  for_each_byte(begin, steps, [&](int64_t at) {
    if (at >= first && at < last) seen[at - first] = true;
  });
  for_each_byte(other.begin, other.steps,
                [&](int64_t at) { found |= at >= first && at < last && seen[at - first]; });
  return found;
}

bool Races::has_ended(const Use& use, std::optional<c10::Stream> for_stream) const {
  const auto knows = [&](const Progress& progress) {
    const auto found = progress.find(use.stream);
    return found != progress.end() && found->second >= use.launch;
  };
  if (for_stream == use.stream || knows(host_)) return true;
  const auto waits = for_stream ? streams_.find(*for_stream) : streams_.end();
  return waits != streams_.end() && knows(waits->second);
}

void Races::release(Memory& memory) {
  for (const Use& use : memory.uses) {
    if (!memory.pool || use.before_free || std::ranges::count(memory.recorded, use.stream) > 0)
      continue;
    // A collective holds on to its tensors until it has ended.
    if (use.stream.id() == stream_of(*memory.pool) || use.stream.id() < 0) continue;
    freed_.push_back({*memory.pool, {use.stream, use.launch, false, use.op, use.line, {}, true}});
  }
  memory = {memory.storage, std::nullopt};
}

Races::Memory& Races::memory_of(const c10::Storage& storage) {
  const bool sweeps = memories_.size() >= sweep_at_;
  const auto found = memories_.find(key_of(storage));
  Memory* memory = found != memories_.end() ? &found->second : nullptr;
  FakeStorage* fake = FakeStorage::of(storage);
  const auto* block =
      fake != nullptr ? static_cast<Block*>(fake->allocation().block.get()) : nullptr;
  if (memory != nullptr && (memory->pool || block == nullptr)) return *memory;

  std::erase_if(watched_, [&](Memory* each) {
    if (each->storage.expired()) release(*each);
    return !each->is_watched;
  });
  if (sweeps) {
    absl::erase_if(memories_, [](const auto& entry) { return entry.second.storage.expired(); });
    sweep_at_ = 2 * memories_.size() + 1024;
  }
  memory = &memories_.try_emplace(key_of(storage), Memory{storage.getWeakStorageImpl(), {}})
                .first->second;
  if (block == nullptr) return *memory;
  memory->pool = block->pool;
  // Which block the allocator picks depends on all that came before, so any of the pool's counts.
  const auto home = [&](int64_t pool, const Use& use) {
    return c10::Stream(c10::Stream::UNSAFE, use.stream.device(), stream_of(pool));
  };
  std::erase_if(
      freed_, [&](const auto& one) { return has_ended(one.second, home(one.first, one.second)); });
  for (const auto& [pool, use] : freed_) {
    if (pool == block->pool && use.stream.device() == fake->logical_device())
      memory->uses.push_back(use);
  }
  return *memory;
}

void Races::check(const Memory& memory, const Use& use, bool on_host) const {
  for (const Use& earlier : memory.uses) {
    if (!(use.writes || earlier.writes) ||
        has_ended(earlier, on_host ? std::nullopt : std::optional(use.stream)) ||
        !use.region.overlaps(earlier.region)) {
      continue;
    }
    const char* way_out =
        earlier.before_free
            ? "That tensor was freed, and the allocator may hand out its memory at once. Call "
              "record_stream on it, or wait for that stream before freeing it."
        : on_host ? "Wait for the copy first, with torch.cuda.synchronize() or an event."
        : earlier.stream.id() < 0 ? "Call wait() on the collective's work first."
                                  : "Make this stream wait first, with wait_stream or an event.";
    TORCH_CHECK(false, "data race: ", use.op, at_line(use.line), use.writes ? " writes" : " reads",
                " memory on ", on_host ? "the host" : name_of(use.stream), ", while ", earlier.op,
                at_line(earlier.line), " may still be ", earlier.writes ? "writing" : "using",
                " it on ", name_of(earlier.stream), ". ", way_out);
  }
}

void Races::add(const at::Tensor& tensor, c10::Stream stream, bool writes, std::string_view op,
                const char* line) {
  if (!has_bytes_in_use(tensor)) return;
  Memory& memory = memory_of(tensor.storage());
  Use use{stream, streams_[stream][stream] = ++launches_, writes, op, line, Region::of(tensor)};
  check(memory, use, /*on_host=*/false);
  std::erase_if(memory.uses, [&](const Use& earlier) {
    const bool is_replaced = writes || (!earlier.writes && earlier.stream == stream);
    return (is_replaced && (earlier.before_free || use.region.covers(earlier.region))) ||
           has_ended(earlier, std::nullopt);
  });
  if (memory.uses.size() >= kMaxUses) memory.uses.erase(memory.uses.begin());
  memory.uses.push_back(std::move(use));
  if (tensor.is_cpu()) uses_host_memory_ = true;
  if (memory.pool && stream.id() != stream_of(*memory.pool) &&
      !std::exchange(memory.is_watched, true)) {
    watched_.push_back(&memory);
  }
}

void Races::check(const at::Tensor& tensor, std::optional<c10::Stream> stream, bool writes,
                  std::string_view op) {
  if (!is_on_ || !has_bytes_in_use(tensor)) return;
  const std::lock_guard lock(lock_);
  const auto found = memories_.find(key_of(tensor.storage()));
  if (found == memories_.end() || found->second.uses.empty()) return;
  const c10::Stream where = stream.value_or(c10::Stream(c10::Stream::DEFAULT, c10::kCPU));
  const char* line = host().locate(/*with_module=*/false).line;
  check(found->second, {where, 0, writes, op, line, Region::of(tensor)}, /*on_host=*/!stream);
}

void Races::launch(const at::Tensor& tensor, c10::Stream stream, bool writes, std::string_view op) {
  if (!is_on_) return;
  const char* line = host().locate(/*with_module=*/false).line;
  const std::lock_guard lock(lock_);
  add(tensor, stream, writes, op, line);
}

void Races::on_call(const Event& event) {
  const Plan& plan = event.plan;
  if (plan.traits.writes_nothing && event.argument("s").isStream()) {
    const c10::Storage& storage = event.operands[0].tensor->storage();
    return record_stream(*key_of(storage), event.argument("s").toStream());
  }
  // Operators that return no tensor only ask about metadata, unless they wait for a value.
  const bool touches_data = plan.writes || plan.returns_tensors || !event.steps.empty();
  if (event.is_composite || plan.is_view || plan.traits.changes_metadata || !touches_data ||
      CudaGraph::being_captured() != nullptr) {
    return;
  }
  const char* line = host().locate(/*with_module=*/false).line;
  const std::lock_guard lock(lock_);
  const auto for_each_use = [&](const auto& visit) {
    for (const Operand& one : event.operands) {
      if (one.argument->read || one.written) visit(*one.tensor, one.written);
    }
    for (const at::Tensor* output : event.outputs) {
      if (plan.traits.values == meta::Values::kUninitialized) {
        if (output->is_cuda()) memory_of(output->storage());
      } else if (!plan.writes || std::ranges::none_of(event.operands, [&](const Operand& one) {
                   return one.tensor->is_same(*output);
                 })) {
        visit(*output, true);
      }
    }
  };
  // A copy between two GPUs makes their current streams wait for each other, before and after.
  c10::SmallVector<c10::Stream, 2> streams;
  for_each_use([&](const at::Tensor& tensor, bool /*writes*/) {
    if (!tensor.is_cuda() || std::ranges::count(streams, tensor.device(), &c10::Stream::device) > 0)
      return;
    streams.push_back(current_stream(tensor.device()));
  });
  const auto join = [&] {
    if (!plan.traits.transfers || streams.size() != 2) return;
    wait(streams[0], record(streams[1]));
    wait(streams[1], record(streams[0]));
  };
  join();
  const bool is_queued = plan.traits.transfers && !streams.empty();
  bool waits = false;
  for_each_use([&](const at::Tensor& tensor, bool writes) {
    if (tensor.is_cuda())
      return add(tensor, current_stream(tensor.device()), writes, plan.name, line);
    if (is_queued && is_pinned(tensor)) {
      return add(tensor, streams[0], writes, plan.name, line);
    }
    // Even with non_blocking, a copy to pageable memory has ended when the call returns.
    waits |= is_queued && writes;
    if (has_host_memory_in_use()) check(tensor, std::nullopt, writes, plan.name);
  });
  join();
  if (waits) synchronize(streams[0]);
}

Races::Progress Races::record(c10::Stream stream) {
  if (!is_on_) return {};
  const std::lock_guard lock(lock_);
  return streams_[stream];
}

void Races::wait(std::optional<c10::Stream> stream, const Progress& progress) {
  if (progress.empty()) return;
  const std::lock_guard lock(lock_);
  Progress& known = stream ? streams_[*stream] : host_;
  for (const auto& [other, launch] : progress) known[other] = std::max(known[other], launch);
  if (stream) return;
  // What the host has seen end holds for every stream, so their lists stay short.
  absl::erase_if(streams_, [&](auto& entry) {
    absl::erase_if(entry.second, [&](const auto& one) { return one.second <= host_[one.first]; });
    return entry.second.empty();
  });
  if (streams_.empty()) uses_host_memory_ = false;
}

void Races::synchronize(c10::DeviceIndex device) {
  const std::lock_guard lock(lock_);
  for (const auto& [stream, progress] : decltype(streams_)(streams_)) {
    if (stream.device_index() == device) wait(std::nullopt, progress);
  }
}

void Races::record_stream(const c10::DataPtr& memory, c10::Stream stream) {
  const std::lock_guard lock(lock_);
  const auto found = memories_.find(&memory);
  if (found != memories_.end() && std::ranges::count(found->second.recorded, stream) == 0) {
    found->second.recorded.push_back(stream);
  }
}

void Races::note_free(const c10::Storage& storage) {
  const std::lock_guard lock(lock_);
  const auto found = memories_.find(key_of(storage));
  if (found == memories_.end()) return;
  std::erase(watched_, &found->second);
  release(found->second);
}

}  // namespace fake_tensor::dispatch
