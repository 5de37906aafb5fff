// The caching allocators of a mode and their history, in the forms that torch.cuda.memory has.
#include <pybind11/stl.h>
#include <torch/csrc/profiler/python/combined_traceback.h>

#include "dispatch/machine/machine.h"
#include "python_stub/bindings.h"

namespace fake_tensor::python {
namespace {

namespace py = pybind11;
using dispatch::Block;
using dispatch::CachingAllocator;
using dispatch::MemoryHistory;
using dispatch::MemoryStats;
using dispatch::Mode;
using py::literals::operator""_a;

// In the order of their enumerators.
constexpr std::array kPools{"large_pool", "small_pool", "all"};
constexpr std::array kMetrics{
    "allocation",       "allocated_bytes", "requested_bytes",      "segment",
    "reserved_bytes",   "inactive_split",  "inactive_split_bytes", "oversize_allocations",
    "oversize_segments"};
static_assert(kMetrics.size() == MemoryStats::kMetrics &&
              kPools.size() == dispatch::kBothSizes + 1);

py::dict settings_of(CachingAllocator& allocator) {
  const dispatch::AllocatorSettings settings = allocator.settings();
  const bool unlimited = settings.max_split_size == dispatch::AllocatorSettings::kUnlimited;
  return py::dict("PYTORCH_CUDA_ALLOC_CONF"_a = settings.text,
                  "max_split_size"_a = unlimited ? -1 : settings.max_split_size,
                  "expandable_segments"_a = settings.expandable_segments);
}

py::dict figures_of(const dispatch::Tally& tally) {
  py::dict pools;
  for (size_t pool = 0; pool < kPools.size(); ++pool) {
    const auto counter = tally.figures(static_cast<dispatch::SizeClass>(pool));
    pools[kPools.at(pool)] = py::dict("current"_a = counter.current, "peak"_a = counter.peak,
                                      "allocated"_a = counter.allocated, "freed"_a = counter.freed);
  }
  return pools;
}

py::dict stats_of(CachingAllocator& allocator) {
  const auto [tallies, private_pools, counts] = allocator.stats();
  py::dict all("num_alloc_retries"_a = counts.retries, "num_ooms"_a = counts.out_of_memory_errors,
               "num_sync_all_streams"_a = counts.flushes,
               "num_device_alloc"_a = counts.device_allocations,
               "num_device_free"_a = counts.device_frees);
  for (size_t metric = 0; metric < kMetrics.size(); ++metric) {
    all[kMetrics.at(metric)] = figures_of(tallies.at(metric));
  }
  py::dict by_pool;
  for (const auto& [pool, tally] : private_pools) by_pool[py::int_(pool)] = figures_of(tally);
  all["reserved_bytes_by_private_pools"] = by_pool;
  return all;
}

// For each segment, its private pool and its stream, whether it is small and whether it is
// expandable, and then the address, the size and the requested size of each block.
auto segments_of(CachingAllocator& allocator) {
  using Blocks = std::vector<std::tuple<uint64_t, int64_t, int64_t>>;
  std::vector<std::tuple<int64_t, c10::StreamId, bool, bool, Blocks>> segments;
  for (const std::vector<Block>& blocks : allocator.segments()) {
    Blocks rows;
    for (const Block& block : blocks) rows.emplace_back(block.address, block.size, block.requested);
    const int64_t pool = blocks[0].pool;
    segments.emplace_back(dispatch::private_pool_of(pool), dispatch::stream_of(pool),
                          dispatch::size_class(pool) == dispatch::kSmall,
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
      .def("available", &CachingAllocator::available)
      .def("empty_cache", &CachingAllocator::empty_cache)
      .def("clear_workspaces", &CachingAllocator::clear_workspaces)
      .def("reset_peaks", &CachingAllocator::reset_peaks)
      .def("reset_totals", &CachingAllocator::reset_totals)
      .def("hold_pool", &CachingAllocator::hold_pool)
      .def("holders_of", &CachingAllocator::holders_of)
      .def("enter_pool", &CachingAllocator::enter_pool)
      .def("leave_pool", &CachingAllocator::leave_pool)
      .def("configure", &CachingAllocator::configure)
      .def_property("fraction", &CachingAllocator::fraction, &CachingAllocator::set_fraction);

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
