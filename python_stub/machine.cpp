// GPU profiles, and the ledgers of a mode's virtual machine.
#include "dispatch/machine/machine.h"

#include <absl/cleanup/cleanup.h>
#include <pybind11/stl.h>

#include "dispatch/fake_impl.h"
#include "dispatch/mode.h"
#include "python_stub/bindings.h"

namespace fake_tensor::python {
namespace {

namespace py = pybind11;
using dispatch::CachingAllocator;
using dispatch::Machine;
using dispatch::MemoryStats;

// In the order of their enumerators.
constexpr std::array kKinds{"host_to_device", "device_to_host", "peer", "synchronization"};
constexpr std::array kPools{"large_pool", "small_pool", "all"};
constexpr std::array kMetrics{"allocation",     "allocated_bytes", "requested_bytes",     "segment",
                              "reserved_bytes", "inactive_split",  "inactive_split_bytes"};
static_assert(kMetrics.size() == MemoryStats::kMetrics &&
              kPools.size() == dispatch::kBothSizes + 1);

py::tuple to_tuple(const Transfer& made) {
  return py::make_tuple(kKinds.at(static_cast<size_t>(made.kind)), made.op, made.location,
                        made.source, made.destination, made.blocking, made.bytes, made.count);
}

py::list to_list(const std::vector<Transfer>& transfers) {
  py::list rows;
  for (const Transfer& transfer : transfers) rows.append(to_tuple(transfer));
  return rows;
}

py::dict stats_of(CachingAllocator& allocator) {
  using py::literals::operator""_a;
  const MemoryStats stats = allocator.stats();
  py::dict all("num_alloc_retries"_a = stats.retries, "num_ooms"_a = stats.out_of_memory_errors);
  for (size_t metric = 0; metric < kMetrics.size(); ++metric) {
    py::dict pools;
    for (size_t pool = 0; pool < kPools.size(); ++pool) {
      const auto counter = stats.tallies.at(metric).figures(static_cast<dispatch::SizeClass>(pool));
      pools[kPools.at(pool)] =
          py::dict("current"_a = counter.current, "peak"_a = counter.peak,
                   "allocated"_a = counter.allocated, "freed"_a = counter.freed);
    }
    all[kMetrics.at(metric)] = pools;
  }
  return all;
}

py::list samples_of(Machine& machine) {
  py::list rows;
  for (const auto& [device, samples] : machine.timeline.samples()) {
    for (const auto& [time, allocated, reserved] : samples) {
      rows.append(py::make_tuple(time, device, allocated, reserved));
    }
  }
  return rows;
}

py::list events_of(Machine& machine) {
  py::list rows;
  for (const auto& [time, row, bytes] : machine.timeline.events()) {
    rows.append(py::make_tuple(time, row, bytes));
  }
  return rows;
}

// For tolist() and the like, which read a tensor without calling an operator.
void note_download(const at::Tensor& tensor, std::string op) {
  if (!dispatch::is_fake(tensor) || !tensor.is_cuda() ||
      tensor.sym_numel().maybe_as_int().value_or(0) == 0) {
    return;
  }
  dispatch::Mode* mode = dispatch::current_mode();
  if (mode == nullptr) mode = dispatch::fake_storage(tensor)->mode().get();
  mode->machine->transfers.add_copy(std::move(op), tensor.device(), c10::kCPU,
                                    static_cast<int64_t>(tensor.nbytes()), /*non_blocking=*/false);
}

// Storage.resize_ calls no operator either.
void resize_storage(const c10::Storage& storage, int64_t bytes) {
  TORCH_CHECK(bytes >= 0, "resize_: the size must not be negative, but is ", bytes);
  dispatch::FakeStorage& fake = *dispatch::FakeStorage::of(storage);
  const c10::SymInt before = storage.sym_nbytes();
  absl::Cleanup undo = [&] { storage.set_nbytes(before); };
  storage.set_nbytes(bytes);
  dispatch::observe_size(fake);
  std::move(undo).Cancel();
  if (before > bytes) fake.set_contents({});
}

void bind_allocator(py::module_& module) {
  py::class_<CachingAllocator>(module, "Allocator")
      .def("stats", &stats_of)
      .def("available", &CachingAllocator::available)
      .def("empty_cache", &CachingAllocator::empty_cache)
      .def("reset_peaks", &CachingAllocator::reset_peaks)
      .def("reset_totals", &CachingAllocator::reset_totals)
      .def_property("fraction", &CachingAllocator::fraction, &CachingAllocator::set_fraction);
}

}  // namespace

void bind_machine(py::module_& module) {
  py::class_<Gpu>(module, "Gpu")
      .def(py::init<std::string>())
      .def(py::init<int, int, int64_t>())
      .def_readwrite("name", &Gpu::name)
      .def_readonly("capability", &Gpu::capability)
      .def_readonly("memory", &Gpu::memory)
      .def_readonly("multiprocessors", &Gpu::multiprocessors);

  bind_allocator(module);
  py::class_<Machine>(module, "Machine")
      .def(
          "allocator", [](Machine & machine, int64_t index) -> auto& {
            return machine.allocator(cuda_device(index).index());
          },
          py::return_value_policy::reference_internal)
      .def("memory",
           [](Machine& machine, int64_t index) {
             const auto [allocated, peak_allocated, reserved, peak_reserved] =
                 machine.memory(index);
             return py::make_tuple(allocated, peak_allocated, reserved, peak_reserved);
           })
      .def("out_of_memory_errors",
           [](Machine& machine, c10::DeviceIndex index) {
             return machine.allocator(index).stats().out_of_memory_errors;
           })
      .def("transfers", [](Machine& machine) { return to_list(machine.transfers.rows()); })
      .def_property(
          "sync_debug_mode", [](Machine& machine) { return machine.transfers.on_blocking.load(); },
          [](Machine& machine, int level) { machine.transfers.on_blocking = level; })
      .def("start_timeline", [](Machine& machine) { machine.timeline.start(); })
      .def("memory_samples", &samples_of)
      .def("transfer_events", &events_of);

  module.def("format_bytes", &dispatch::format_bytes);
  module.def("note_download", &note_download);
  module.def("resize_storage", &resize_storage);
}

}  // namespace fake_tensor::python
