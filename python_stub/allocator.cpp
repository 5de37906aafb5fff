// The caching allocators of a mode and their history, in the forms that torch.cuda.memory has.
#include <pybind11/stl.h>
#include <torch/csrc/profiler/python/combined_traceback.h>

#include "dispatch/compat/cuda.h"
#include "dispatch/report/reports.h"
#include "python_stub/bindings.h"

namespace fake_tensor::python {
namespace {

namespace py = pybind11;
using dispatch::Block;
using dispatch::CachingAllocator;
using dispatch::MemoryHistory;
using dispatch::Mode;
using py::literals::operator""_a;

py::dict settings_of(CachingAllocator& allocator) {
  const dispatch::AllocatorSettings settings = allocator.settings();
  const bool unlimited = settings.max_split_size == dispatch::AllocatorSettings::kUnlimited;
  return py::dict("PYTORCH_CUDA_ALLOC_CONF"_a = settings.text,
                  "max_split_size"_a = unlimited ? -1 : settings.max_split_size,
                  "expandable_segments"_a = settings.expandable_segments);
}

py::dict figures_of(const c10::CachingAllocator::Stat& stat) {
  return py::dict("current"_a = stat.current, "peak"_a = stat.peak, "allocated"_a = stat.allocated,
                  "freed"_a = stat.freed);
}

py::dict figures_of(const c10::CachingAllocator::StatArray& stats) {
  return py::dict("all"_a = figures_of(stats[0]), "small_pool"_a = figures_of(stats[1]),
                  "large_pool"_a = figures_of(stats[2]));
}

py::dict stats_of(CachingAllocator& allocator) {
  c10::CachingDeviceAllocator::DeviceStats all = allocator.stats();
  py::dict by_pool;
  if (const auto* pools = compat::private_pools_in(all)) {
    for (const auto& [pool, stats] : *pools) by_pool[py::cast(pool)] = figures_of(stats);
  }
#define FAKE_TENSOR_COUNT(name) py::arg(#name) = all.name
#define FAKE_TENSOR_FIGURES(name) py::arg(#name) = figures_of(all.name)
  return py::dict(FAKE_TENSOR_COUNT(num_alloc_retries), FAKE_TENSOR_COUNT(num_ooms),
                  FAKE_TENSOR_COUNT(num_sync_all_streams), FAKE_TENSOR_COUNT(num_device_alloc),
                  FAKE_TENSOR_COUNT(num_device_free), FAKE_TENSOR_COUNT(max_split_size),
                  FAKE_TENSOR_FIGURES(allocation), FAKE_TENSOR_FIGURES(allocated_bytes),
                  FAKE_TENSOR_FIGURES(active), FAKE_TENSOR_FIGURES(active_bytes),
                  FAKE_TENSOR_FIGURES(segment), FAKE_TENSOR_FIGURES(reserved_bytes),
                  FAKE_TENSOR_FIGURES(inactive_split), FAKE_TENSOR_FIGURES(inactive_split_bytes),
                  FAKE_TENSOR_FIGURES(requested_bytes), FAKE_TENSOR_FIGURES(oversize_allocations),
                  FAKE_TENSOR_FIGURES(oversize_segments),
                  "num_oom_rejections"_a = allocator.early_refusals(),
                  "reserved_bytes_by_private_pools"_a = by_pool);
}

// For each segment, its private pool and its stream, whether it is small and whether it is
// expandable, and then the address, the size and the requested size of each block.
auto segments_of(CachingAllocator& allocator) {
  using Blocks = std::vector<std::tuple<uint64_t, int64_t, int64_t>>;
  std::vector<std::tuple<c10::MempoolId_t, c10::StreamId, bool, bool, Blocks>> segments;
  for (const std::vector<Block>& blocks : allocator.segments()) {
    Blocks rows;
    for (const Block& block : blocks) rows.emplace_back(block.address, block.size, block.requested);
    const int64_t pool = blocks[0].pool;
    segments.emplace_back(dispatch::pool_id(dispatch::private_pool_of(pool)),
                          dispatch::stream_of(pool), dispatch::size_class(pool) == dispatch::kSmall,
                          blocks[0].kind != Block::Kind::kPlain, std::move(rows));
  }
  return segments;
}

void record_history(Mode& mode, std::optional<size_t> max_entries, int stacks,
                    std::vector<std::string> skipped_actions, bool clear) {
  const auto gather = []() -> MemoryHistory::Stack {
    return torch::CapturedTraceback::gather(/*python=*/true, /*script=*/true, /*cpp=*/false);
  };
  std::optional<MemoryHistory::Settings> settings;
  if (max_entries) {
    settings = {*max_entries, static_cast<MemoryHistory::Stacks>(stacks), gather,
                std::move(skipped_actions)};
  }
  machine_of(mode).history.record(std::move(settings), clear);
}

// The entries, and the frames of live blocks and of segments by address.
py::tuple history_of(Mode& mode, c10::DeviceIndex index) {
  const MemoryHistory::Device history = machine_of(mode).history.of(index);
  std::vector<torch::CapturedTraceback*> stacks;
  std::vector<py::list> lists;
  // Stacks become frames in one batch, which fills these lists.
  const auto frames_of = [&](const MemoryHistory::Stack& stack) {
    if (stack == nullptr) return py::list();
    stacks.push_back(static_cast<torch::CapturedTraceback*>(stack.get()));
    return lists.emplace_back();
  };
  py::list entries;
  py::dict of_blocks;
  py::dict of_segments;
  for (const MemoryHistory::Entry& entry : history.entries) {
    py::dict fields("action"_a = entry.action, "size"_a = entry.size, "stream"_a = entry.stream,
                    "time_us"_a = entry.microseconds, "user_metadata"_a = entry.metadata,
                    "frames"_a = frames_of(entry.stack));
    fields[entry.action == "oom" ? "device_free" : "addr"] = entry.address;
    entries.append(fields);
  }
  for (const auto& [at, stack] : history.stack_of_block) of_blocks[py::int_(at)] = frames_of(stack);
  for (const auto& [at, stack] : history.stack_of_segment) {
    of_segments[py::int_(at)] = frames_of(stack);
  }
  const std::vector<py::object> frames = torch::py_symbolize(stacks);
  for (size_t each = 0; each < lists.size(); ++each) lists[each].attr("extend")(frames[each]);
  return py::make_tuple(entries, of_blocks, of_segments);
}

CachingAllocator& allocator_of(Mode& mode, c10::DeviceIndex index) {
  return machine_of(mode).allocator(index);
}

}  // namespace

void bind_allocator(py::module_& module) {
  py::class_<CachingAllocator>(module, "Allocator")
      .def("stats", &stats_of)
      .def("settings", &settings_of)
      .def("segments", &segments_of)
      .def("blocks_in_use",
           [](CachingAllocator& self) { return self.stats().allocation[0].current; })
      .def("clear_workspaces", &CachingAllocator::clear_workspaces)
      .def("hold_pool", &CachingAllocator::hold_pool)
      .def("holders_of", &CachingAllocator::holders_of)
      .def("set_pool_options", &CachingAllocator::set_pool_options)
      .def("available", &CachingAllocator::available)
      .def("enter_pool", &CachingAllocator::enter_pool)
      .def("leave_pool", &CachingAllocator::leave_pool)
      .def("configure", &CachingAllocator::configure)
      .def_property("fraction", &CachingAllocator::fraction, &CachingAllocator::set_fraction);
  module.def("new_pool_id", [] { return dispatch::new_pool_id(/*of_graph=*/false); });

  py::class_<Mode, std::shared_ptr<Mode>>(module.attr("Mode"))
      .def("allocator", &allocator_of, py::return_value_policy::reference_internal)
      .def("record_history", &record_history)
      .def("history", &history_of)
      .def_property_readonly("records_history",
                             [](Mode& mode) { return machine_of(mode).history.is_on(); })
      .def_property(
          "memory_metadata", [](Mode& mode) { return machine_of(mode).history.metadata(); },
          [](Mode& mode, std::string text) {
            machine_of(mode).history.set_metadata(std::move(text));
          });
}

}  // namespace fake_tensor::python
