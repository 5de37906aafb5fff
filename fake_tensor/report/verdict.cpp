// Judges a run by its memory and by what it did not see, as docs/reference/verdict.md explains.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "fake_tensor/report/phrases.h"

namespace fake_tensor::report {
namespace {

using absl::StrCat;
using dispatch::format_bytes;
using dispatch::kMiB;

// How far the estimates of memory outside the allocator were from published figures.
constexpr int64_t kContextError = 256 * kMiB;
constexpr int64_t kNcclError = 768 * kMiB;
// Memory that would take longer than this to fill the device counts as level.
constexpr double kMostSteps = 1e6;
// A script that halves its work until it fits still uses more than one such part of the device.
constexpr int64_t kPartsOfRealWork = 16;

// Null counts as zero.
int64_t bytes_at(const Json& object, const char* key) {
  return object.at(key).is_null() ? 0 : object.at(key).get<int64_t>();
}

int64_t room_of(const Json& device) {
  return bytes_at(device, "capacity") - bytes_at(device, "context") - bytes_at(device, "nccl") -
         bytes_at(device, "other_processes");
}

int64_t peak_of(const Json& report) {
  int64_t peak = 0;
  for (const Json& device : report.at("memory"))
    peak = std::max(peak, bytes_at(device, "peak_reserved"));
  return peak;
}

// How much less, and how much more, may lie outside the allocator than is estimated.
int64_t error_below(const Json& device) { return std::min(bytes_at(device, "nccl"), kNcclError); }
int64_t error_above(const Json& device) {
  return error_below(device) + (bytes_at(device, "context") > 0 ? kContextError : 0);
}

bool any_has(const Json& rows, const char* key, const Json& value) {
  return std::ranges::any_of(rows, [&](const Json& row) { return row.at(key) == value; });
}

void add_entries_of_short_run(const Json& device, int64_t steps, Json& entries) {
  const std::string name = device.at("device");
  const auto free = static_cast<double>(room_of(device) - bytes_at(device, "peak_allocated"));
  const double growth = device.at("growth");
  if (free > 0 && growth * kMostSteps > free) {
    entries.push_back(entry(
        "growth", "unknown",
        StrCat("the run was cut short while the memory of ", name, " grew by ",
               format_bytes(std::llround(growth)), " with each step, so it would be full at step ",
               steps + static_cast<int64_t>(free / growth) + 1),
        "Run more steps, or find what each one keeps."));
  }
  const int64_t past_margin = spare(device) - error_above(device);
  if (steps == 1 && 0 <= past_margin && past_margin < bytes_at(device, "kept_by_step")) {
    entries.push_back(
        entry("one step", "unknown",
              "the run ended after one step, and the next one starts with more memory in use",
              "Run at least two steps."));
  }
}

void add_entries_of_device(const Json& device, Json& entries) {
  const std::string name = device.at("device");
  if (const int64_t after = bytes_at(device, "peak_after_recovery")) {
    const std::string cause = "the script went on after " + name + " ran out of memory";
    const bool worked_on = device.at("stepped_after_recovery") == true ||
                           after > bytes_at(device, "capacity") / kPartsOfRealWork;
    entries.push_back(
        worked_on ? entry("recovery", "fits", cause, "Check that it skipped no work.")
                  : entry("recovery", "unknown",
                          cause + ", and then took no step and used only " + format_bytes(after),
                          "Run it with the sizes that it settled on."));
  }
  if (const int64_t left = spare(device); left < error_above(device)) {
    entries.push_back(entry(
        "outside memory", "tight",
        StrCat(name, " has ", format_bytes(std::abs(left)), left >= 0 ? " to spare" : " too much",
               ", and memory outside the allocator is uncertain by ",
               format_bytes(error_above(device))),
        "Leave more room, or try it on the GPU."));
  }
}

std::string reason_to_fit(const Json& report) {
  if (report.at("memory").empty()) return "this rank used no GPU memory";
  int64_t least = INT64_MAX;
  for (const Json& device : report.at("memory")) least = std::min(least, spare(device));
  std::string reason = format_bytes(least) + " to spare";
  if (!any_has(report.at("unseen"), "kind", "cut short")) return reason;
  return StrCat(reason, ", over the first ", report.at("time").at("steps").get<int64_t>(),
                " steps");
}

}  // namespace

Json entry(const std::string& kind, const std::string& verdict, const std::string& cause,
           const std::string& way_out) {
  return {{"kind", kind}, {"verdict", verdict}, {"cause", cause}, {"way_out", way_out}};
}

Json entry_for_no_gpu() {
  return entry("no GPU", "unknown", "the script used no GPU memory",
               "Check that it got as far as its work, and that it puts that on cuda.");
}

// A script that has recovered from running out of memory is judged by what came after.
int64_t spare(const Json& device) {
  const int64_t after = bytes_at(device, "peak_after_recovery");
  return room_of(device) - (after > 0 ? after : bytes_at(device, "peak_reserved"));
}

bool fits(const Json& device) { return spare(device) >= 0 && device.at("ran_out") == false; }

Json entries_of(const Json& report, bool is_cut_short) {
  const int status = report.at("exit_status");
  const int64_t steps = report.at("time").at("steps");
  Json entries = Json::array();
  if (status != 0) {
    entries.push_back(entry("failure", "unknown", StrCat("the script ended with status ", status),
                            "The figures are those up to that point."));
  }
  for (const Json& device : report.at("memory")) {
    if (is_cut_short) add_entries_of_short_run(device, steps, entries);
    add_entries_of_device(device, entries);
  }
  if (any_has(report.at("assumptions"), "is_size", false)) {
    entries.push_back(
        entry("assumption", "fits",
              "values were assumed, and code that only other values would reach did not run",
              StrCat(dispatch::spelled("Options::assume", "--assume"), " gives other values.")));
  }
  if (is_cut_short && status == 0) {
    entries.push_back(
        entry("cut short", "fits",
              StrCat("only the first ", steps, steps == 1 ? " step ran" : " steps ran"),
              "A longer batch or an evaluation may come later."));
  }
  return entries;
}

Json entries_at_worst(const Json& report, const Json& worst) {
  const std::string way_out = "--assume gives the sizes of your data.";
  const auto is_tight = [](const Json& device) { return spare(device) < error_above(device); };
  Json entries = Json::array();
  if (!std::ranges::any_of(worst.at("memory"), is_tight)) {
    if (worst.at("exit_status") == 0) return entries;
    entries.push_back(
        entry("assumption", "fits",
              "the script fails with the assumed sizes at their worst, so that peak is not known",
              way_out));
  } else if (peak_of(worst) > peak_of(report)) {
    entries.push_back(entry("assumption", "tight",
                            StrCat("the peak is ", format_bytes(peak_of(report)),
                                   " with the sizes and the values that were assumed, and ",
                                   format_bytes(peak_of(worst)), " at their worst"),
                            way_out));
  }
  return entries;
}

Json judge(const Json& report) {
  std::vector<Json> entries = report.at("unseen");
  std::ranges::stable_sort(entries, {}, [](const Json& each) {
    return std::find(kWorstFirst.begin(), kWorstFirst.end(), each.at("verdict").get<std::string>());
  });
  Lines full;
  for (const Json& device : report.at("memory")) {
    if (device.at("ran_out") == true || spare(device) < -error_below(device))
      full.push_back(device.at("device"));
  }
  std::string verdict = "fits";
  std::string reason = reason_to_fit(report);
  if (!full.empty()) {
    verdict = "does not fit";
    reason = absl::StrJoin(full, ", ") + " would run out of memory";
    if (any_has(report.at("assumptions"), "is_size", true))
      reason += ", with sizes that depend on data as assumed";
    std::erase_if(entries, [](const Json& each) { return each.at("kind") == "outside memory"; });
  } else if (!entries.empty() && entries[0].at("verdict") != "fits") {
    verdict = entries[0].at("verdict");
    reason = entries[0].at("cause");
  }
  const bool has_whole_peak = report.at("exit_status") == 0 && verdict != "unknown";
  return {{"verdict", verdict},
          {"reason", reason},
          {"unseen", entries},
          {"fits_on", has_whole_peak ? report.at("fits_on") : Json::array()}};
}

}  // namespace fake_tensor::report
