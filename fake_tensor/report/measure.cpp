#include <absl/strings/str_format.h>
#include <sys/resource.h>

#include <cerrno>

#include "dispatch/device/profiles.h"
#include "fake_tensor/mode.h"
#include "fake_tensor/report/report.h"

namespace fake_tensor::report {
namespace {

using dispatch::Reports;

constexpr int kFormatVersion = 1;
// A job whose GPU waits for launches for this share of its time runs at the speed of its CPU.
constexpr double kHostShare = 0.2;

// The GPUs on which jobs of a kind were published, as their names begin, and how far off the
// estimate may be. docs/reference/time.md derives them.
struct KindOfJob {
  std::string name;
  std::vector<std::string_view> gpus;
  double error;
};

KindOfJob kind_of(const TimeEstimate& span) {
  if (span.parts[TimeEstimate::kHost] > kHostShare * span.seconds)
    return {"host-bound", {""}, 0.35};
  if (span.parts[TimeEstimate::kBackward] > 0) {
    return {"training",
            {"NVIDIA A100", "NVIDIA H100 80GB", "NVIDIA GeForce RTX 4090", "Tesla V100"},
            0.14};
  }
  return {"inference",
          {"NVIDIA A100", "NVIDIA GeForce RTX 4090", "NVIDIA GeForce RTX 5090", "Tesla T4"},
          0.2};
}

Json by_name(const auto& names, const auto& amounts) {
  Json object;
  for (size_t index = 0; index < names.size(); ++index) {
    object[names[index]] = std::max(amounts[index], {});
  }
  return object;
}

Json listed(const auto& rows, const char* key, const char* unit) {
  Json list = Json::array();
  for (const auto& [name, amount] : rows) list.push_back({{key, name}, {unit, amount}});
  return list;
}

Json span_of(const TimeEstimate& time) {
  return {{"seconds", time.seconds},
          {"flops", time.flops},
          {"bytes_communicated", time.bytes_communicated},
          {"parts", by_name(TimeEstimate::kPartNames, time.parts)},
          {"utilization", time.seconds > 0 ? time.seconds_at_peak / time.seconds : 0.0}};
}

Json time_of(Reports& machine) {
  const TimeEstimate whole = machine.clock.estimate();
  const std::optional<TimeEstimate> step = machine.profile.typical_step();
  const double seconds = step.value_or(whole).seconds;
  const KindOfJob kind = kind_of(step.value_or(whole));
  const bool has_peers = std::ranges::any_of(
      kind.gpus, [&](std::string_view gpu) { return machine.gpu.name.starts_with(gpu); });
  Json time = span_of(whole);
  time["steps"] = machine.profile.steps();
  time["per_step"] = step ? span_of(*step) : Json();
  time["range"] = has_peers ? Json{seconds / (1 + kind.error), seconds / (1 - kind.error)} : Json();
  time["error"] = has_peers ? "by published " + kind.name + " jobs"
                            : "there is no published " + kind.name + " job on this GPU to go by";
  time["network"] = absl::StrFormat("%gGb/s", machine.clock.network_gigabits());
  time["modules"] = listed(whole.modules, "module", "seconds");
  return time;
}

c10::DeviceIndex index_of(const Json& device) {
  return c10::Device(device.at("device").get<std::string>()).index();
}

void put_on(Json& device, Reports& machine, const Gpu& gpu) {
  device["capacity"] = gpu.memory;
  device["context"] = dispatch::context_bytes(gpu);
  device["nccl"] = nccl_bytes(gpu, machine.allocator(index_of(device)).communicators());
  device["fits"] = fits(device);
}

Json devices_of(Reports& machine, const Json& known) {
  Json devices = Json::array();
  const auto count = static_cast<c10::DeviceIndex>(machine.options.devices);
  for (c10::DeviceIndex index = 0; index < count; ++index) {
    const MemoryUsage usage = machine.memory(index);
    const bool has_refused = machine.allocator(index).refusals() > 0;
    if (usage.peak_reserved == 0 && !has_refused) continue;
    const PeakMemory peak = machine.profile.peak(index);
    Json device = {{"device", c10::Device(c10::kCUDA, index).str()},
                   {"peak_allocated", usage.peak_allocated},
                   {"peak_reserved", usage.peak_reserved},
                   {"other_processes", 0},
                   {"ran_out", has_refused},
                   {"peak_after_recovery", nullptr},
                   {"kept_by_step", 0},
                   {"growth", 0},
                   {"stepped_after_recovery", false},
                   {"at_peak", by_name(PeakMemory::kCategoryNames, peak.categories)},
                   {"peak_op", peak.op},
                   {"peak_location", peak.location},
                   {"modules", listed(peak.modules, "module", "bytes")},
                   {"lines", listed(peak.lines, "location", "bytes")}};
    if (index < std::ssize(known)) device.update(known[index]);
    put_on(device, machine, machine.gpu);
    devices.push_back(std::move(device));
  }
  return devices;
}

// The known GPUs that have the job's dtypes and room for its peak, the smallest first.
Json gpus_for(Reports& machine, Json devices) {
  std::vector<GpuProfile> found;
  for (const GpuProfile& profile : all_profiles()) {
    const Gpu gpu(profile.key);
    for (Json& device : devices) put_on(device, machine, gpu);
    if (gpu.capability >= machine.profile.capability_needed && std::ranges::all_of(devices, fits)) {
      found.push_back(profile);
    }
  }
  std::ranges::stable_sort(found, {}, &GpuProfile::mebibytes);
  Json names = Json::array();
  for (const GpuProfile& profile : found) names.push_back(profile.key);
  return names;
}

Json transfers_of(Reports& machine) {
  Json rows = Json::array();
  for (const Transfer& made : machine.transfers.rows()) {
    rows.push_back({{"kind", Transfer::kKindNames.at(static_cast<size_t>(made.kind))},
                    {"op", made.op},
                    {"location", made.location},
                    {"source", made.source.str()},
                    {"destination", made.destination.str()},
                    {"blocking", made.blocking},
                    {"bytes", made.bytes},
                    {"times", made.count}});
  }
  return rows;
}

// What JSON has no number for is a text.
Json answer_of(const c10::Scalar& answer) {
  if (answer.isBoolean()) return answer.toBool();
  if (answer.isIntegral(/*includeBool=*/false)) return answer.toLong();
  if (!answer.isComplex()) {
    return std::isfinite(answer.toDouble()) ? Json(answer.toDouble())
                                            : Json(c10::str(answer.toDouble()));
  }
  const c10::complex<double> number = answer.toComplexDouble();
  return absl::StrFormat("(%g%+gj)", number.real(), number.imag());
}

Json assumptions_of(Reports& machine) {
  const std::lock_guard lock(machine.mutex);
  Json rows = Json::array();
  for (const Assumption& made : machine.assumptions) {
    rows.push_back({{"op", made.op},
                    {"cause", made.cause},
                    {"location", made.location},
                    {"is_size", made.is_size},
                    {"answer", answer_of(made.answer)},
                    {"times", made.count}});
  }
  return rows;
}

Json unseen_by(Reports& machine) {
  Json entries = Json::array();
  const std::string option = machine.allocator(0).settings().not_modelled;
  if (!option.empty()) {
    entries.push_back(entry("allocator", "unknown",
                            "the allocator's option " + option + " is not modelled",
                            "The figures are those of a run without it."));
  }
  const std::lock_guard lock(machine.mutex);
  for (const std::string& cause : machine.hangs) entries.push_back(entry("hang", "unknown", cause));
  return entries;
}

}  // namespace

Json measure(Reports& machine, const std::string& script, int64_t resident, const Json& known) {
  const Gpu& gpu = machine.gpu;
  const Json devices = devices_of(machine, known);
  return {{"version", kFormatVersion},
          {"script", script},
          {"exit_status", 0},
          {"gpu",
           {{"capability", {gpu.capability / 10, gpu.capability % 10}},
            {"memory", gpu.memory},
            {"name", gpu.name}}},
          {"devices", machine.options.devices},
          {"memory", devices},
          {"fits_on", gpus_for(machine, devices)},
          {"time", time_of(machine)},
          {"transfers", transfers_of(machine)},
          {"assumptions", assumptions_of(machine)},
          {"unseen", unseen_by(machine)},
          {"host_memory", resident + machine.profile.host_memory.peak()},
          {"rank", nullptr},
          {"ranks", Json::array()},
          {"notes", Json::array()},
          {"skipped_writes", Json::array()},
          {"kept_writes", Json::array()},
          {"outputs", ""}};
}

Json memory_over_time(Reports& machine, const Json& report) {
  Json all = Json::object();
  for (const Json& device : report.at("memory")) {
    Json& rows = all[device.at("device").get<std::string>()] = Json::array();
    for (const auto& sample : machine.profile.timeline.samples(index_of(device))) {
      rows.push_back({sample.microseconds, sample.allocated, sample.reserved, sample.categories});
    }
  }
  return all;
}

}  // namespace fake_tensor::report

fake_tensor::Report fake_tensor::FakeTensorMode::report() const {
  using namespace report;  // NOLINT(google-build-using-namespace)
  Reports& machine = dispatch::reports_of(*mode_);
  machine.whole_profile("report");
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  Json whole = measure(machine, program_invocation_name, usage.ru_maxrss * 1024, Json::array());
  Json unseen = whole["unseen"];
  for (const Json& each : entries_of(whole, /*is_cut_short=*/false)) unseen.push_back(each);
  if (whole["memory"].empty()) unseen.push_back(entry_for_no_gpu());
  // The command would run the job again to find out.
  if (machine.could_be_worse) {
    unseen.push_back(entry("assumption", "unknown", "sizes were assumed that could be larger",
                           "Give those of your data through Options::assume."));
  }
  whole["unseen"] = unseen;
  whole.update(judge(whole));
  return {whole["verdict"], whole["reason"], as_text(whole), dump(whole),
          as_page(whole, memory_over_time(machine, whole))};
}
