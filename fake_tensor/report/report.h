// The report of a job, for the command and for FakeTensorMode::report. It is JSON throughout, with
// the keys that docs/reference/command.md lists, since the command joins those of many processes.
#pragma once

#include <nlohmann/json.hpp>

#include "dispatch/report/reports.h"

namespace fake_tensor::report {

using Json = nlohmann::ordered_json;

// The figures of one process (measure.cpp).

// They have no verdict yet. `known` is a list by the GPU's index, of keys that only the caller
// knows. `resident` is the host memory that the process needs apart from fake tensors.
Json measure(dispatch::Reports& machine, const std::string& script, int64_t resident,
             const Json& known);
// The samples of each of the report's devices, by its name.
Json memory_over_time(dispatch::Reports& machine, const Json& report);

// The verdict (verdict.cpp).

inline constexpr std::array kWorstFirst{"does not fit", "unknown", "tight", "fits"};
// A way in which the run may differ from the real job. `verdict` is the best one that it allows.
Json entry(const std::string& kind, const std::string& verdict, const std::string& cause,
           const std::string& way_out = "");
Json entry_for_no_gpu();
// The bytes that a device has left at its peak. Negative if it has too few.
int64_t spare(const Json& device);
bool fits(const Json& device);
// The entries that follow from the figures of one process.
Json entries_of(const Json& report, bool is_cut_short);
// Compares a run with one in which the assumed sizes and indices were at their worst.
Json entries_at_worst(const Json& report, const Json& worst);
// The keys `verdict`, `reason`, `fits_on`, and `unseen` with the entries that decide it first.
Json judge(const Json& report);

// Its forms (text.cpp and page.cpp).

std::string as_text(const Json& report);
std::string as_page(const Json& report, const Json& samples);
// `cells` are the texts of its table, row by row.
std::string sweep_as_page(const std::string& script, const Json& rows, const Json& cells);
inline constexpr const char* kPageStart = "<!DOCTYPE html><!-- fake-tensor -->";

// Bytes that are not UTF-8, as in some paths, are replaced.
inline std::string dump(const Json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace fake_tensor::report
