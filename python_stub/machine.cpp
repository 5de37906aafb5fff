// GPU profiles, and the ledgers of a mode's virtual machine.
#include <ATen/core/functional.h>
#include <absl/cleanup/cleanup.h>
#include <pybind11/stl.h>

#include "dispatch/core/tensor.h"
#include "dispatch/device/profiles.h"
#include "dispatch/report/reports.h"
#include "dispatch/values/computation.h"
#include "python_stub/bindings.h"

namespace fake_tensor::python {
namespace {

namespace py = pybind11;
using dispatch::Mode;
using py::literals::operator""_a;

constexpr auto kKinds = Transfer::kKindNames;

// Python's Gpu has only these fields. The name brings back the rest of a profile.
Gpu custom_gpu(int major, int minor, int64_t bytes, std::string name) {
  Gpu gpu(major, minor, bytes);
  gpu.name = std::move(name);
  gpu.multiprocessors = profile_of(gpu).multiprocessors;
  return gpu;
}

// By the names that torch.cuda.get_device_properties has for them.
py::dict properties_of(const Gpu& gpu) {
  const GpuProfile& profile = profile_of(gpu);
  const auto [since, threads, shared] = multiprocessor_of(gpu);
  const int reserved = gpu.capability >= 80 ? 1 : 0;  // KiB of shared memory that CUDA keeps
  return py::dict(
      "name"_a = gpu.name, "major"_a = gpu.capability / 10, "minor"_a = gpu.capability % 10,
      "total_memory"_a = gpu.memory, "multi_processor_count"_a = gpu.multiprocessors,
      "max_threads_per_multi_processor"_a = threads,
      "shared_memory_per_multiprocessor"_a = shared << 10,
      "shared_memory_per_block_optin"_a = (shared - reserved) << 10,
      "L2_cache_size"_a = profile.l2_mebibytes << 20, "clock_rate"_a = profile.clock_mhz * 1000,
      "memory_clock_rate"_a = profile.memory_clock_mhz * 1000,
      "memory_bus_width"_a = profile.bus_bits);
}

// The fields of Python's Transfer.
using Row = std::tuple<std::string, std::string, std::string, c10::Device, c10::Device, bool,
                       int64_t, int64_t>;

Transfer from_row(const Row& row) {
  const auto& [kind, op, location, source, destination, blocking, bytes, count] = row;
  const auto index = static_cast<Transfer::Kind>(std::ranges::find(kKinds, kind) - kKinds.begin());
  return {index, op, location, source, destination, blocking, bytes, count};
}

std::vector<Row> transfers_since(Mode& mode, const std::vector<Row>& earlier) {
  std::vector<Transfer> before;
  std::ranges::transform(earlier, std::back_inserter(before), from_row);
  std::vector<Row> rows;
  for (const Transfer& made : reports_of(mode).transfers.rows_since(before)) {
    rows.emplace_back(kKinds.at(static_cast<size_t>(made.kind)), made.op, made.location,
                      made.source, made.destination, made.blocking, made.bytes, made.count);
  }
  return rows;
}

// For tolist() and the like, which read a tensor without calling an operator.
void note_download(const at::Tensor& tensor, std::string op) {
  if (dispatch::is_computing()) {
    const auto stream =
        tensor.is_cuda() ? std::optional(dispatch::current_stream(tensor.device())) : std::nullopt;
    machine_of(*dispatch::current_mode()).races.check(tensor, stream, /*writes=*/false, op);
  }
  if (!dispatch::is_fake(tensor) || !tensor.is_cuda() ||
      tensor.sym_numel().maybe_as_int().value_or(0) == 0) {
    return;
  }
  Mode* mode = dispatch::current_mode();
  if (mode == nullptr) mode = dispatch::fake_storage(tensor)->mode().get();
  reports_of(*mode).transfers.add_copy(std::move(op), tensor.device(), c10::kCPU,
                                       static_cast<int64_t>(tensor.nbytes()),
                                       /*non_blocking=*/false);
}

// Storage.resize_ calls no operator either.
void resize_storage(const c10::Storage& storage, int64_t bytes) {
  TORCH_CHECK(bytes >= 0, "resize_: the size must not be negative, but is ", bytes);
  dispatch::FakeStorage& fake = *dispatch::FakeStorage::of(storage);
  const c10::SymInt before = storage.sym_nbytes();
  absl::Cleanup undo = [&] { storage.set_nbytes(before); };
  storage.set_nbytes(bytes);
  dispatch::MemoryLedger::follow_size(fake);
  std::move(undo).Cancel();
  if (fake.mode()->computes) {
    if (before != bytes) machine_of(*fake.mode()).races.note_free(storage);
    dispatch::own_memory(fake, c10::kFloat);
  } else if (before > bytes) {
    fake.set_contents({});
  }
}

auto memory_of(Mode& mode, int64_t index) {
  const auto [allocated, peak_allocated, reserved, peak_reserved] = machine_of(mode).memory(index);
  return std::tuple(allocated, peak_allocated, reserved, peak_reserved);
}

}  // namespace

void bind_machine(py::module_& module) {
  py::class_<Gpu>(module, "Gpu")
      .def(py::init<std::string>())
      .def(py::init(&custom_gpu))
      .def_readonly("name", &Gpu::name)
      .def_readonly("capability", &Gpu::capability)
      .def_readonly("memory", &Gpu::memory)
      .def_property_readonly("context", &dispatch::context_bytes)
      .def("properties", &properties_of);

  py::class_<Mode, std::shared_ptr<Mode>>(module.attr("Mode"))
      .def("memory", &memory_of)
      .def("refusals",
           [](Mode& mode, c10::DeviceIndex device) {
             return machine_of(mode).allocator(device).refusals();
           })
      .def("transfers", &transfers_since, "since"_a = py::list())
      .def_property(
          "sync_debug_mode", [](Mode& mode) { return machine_of(mode).on_blocking.load(); },
          [](Mode& mode, int level) { machine_of(mode).on_blocking = level; });

  module.attr("GPU_MEMORY") = kGpuMemory;
  module.def("gpu_profiles", [] {
    return c10::fmap(all_profiles(), [](const GpuProfile& one) { return std::string(one.key); });
  });
  module.def("parse_size", &parse_size);
  module.def("format_bytes", &dispatch::format_bytes);
  module.def("describe_transfer", [](const Row& row) { return c10::str(from_row(row)); });
  module.def("note_download", &note_download);
  module.def("resize_storage", &resize_storage);
}

}  // namespace fake_tensor::python
