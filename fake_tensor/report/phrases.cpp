#include "fake_tensor/report/phrases.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <filesystem>
#include <fstream>

namespace fake_tensor::report {

std::string working_directory() {
  std::error_code gone;
  const std::filesystem::path folder = std::filesystem::current_path(gone);
  return folder.has_relative_path() ? folder.string() + "/" : "";
}

std::string duration(double seconds) {
  return seconds >= 1 ? absl::StrFormat("%.2f s", seconds)
                      : absl::StrFormat("%.3g ms", seconds * 1000);
}

std::string shortened(const std::string& line) {
  const std::string installed = "/site-packages/";
  if (const size_t at = line.find(installed); at != std::string::npos) {
    return ".../" + line.substr(at + installed.size());
  }
  return std::string(absl::StripPrefix(line, working_directory()));
}

std::string source_at(const std::string& location) {
  const size_t colon = location.rfind(':');
  int number = 0;
  std::error_code missing;
  if (colon == std::string::npos || !absl::SimpleAtoi(location.substr(colon + 1), &number) ||
      !std::filesystem::is_regular_file(location.substr(0, colon), missing)) {
    return "";
  }
  std::ifstream file(location.substr(0, colon));
  std::string line;
  while (number-- > 0 && std::getline(file, line)) {
  }
  return file ? std::string(absl::StripAsciiWhitespace(absl::StripPrefix(line, "\uFEFF"))) : "";
}

std::vector<std::pair<std::string, double>> by_layer(const Json& rows, const char* unit) {
  nlohmann::ordered_map<std::string, double> totals;
  for (const Json& row : rows) {
    Lines parts = absl::StrSplit(row.at("module").get<std::string>(), '.');
    for (std::string& part : std::span(parts).subspan(1)) {
      if (!part.empty() && std::ranges::all_of(part, absl::ascii_isdigit)) part = "*";
    }
    totals[absl::StrJoin(parts, ".")] += row.at(unit).get<double>();
  }
  std::vector<std::pair<std::string, double>> sorted(totals.begin(), totals.end());
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& row) { return row.second; });
  return sorted;
}

Lines time_lines(const Json& report) {
  const Json& time = report.at("time");
  if (time.at("seconds") == 0) return {};
  const Json& span = time.at("per_step").is_null() ? time : time.at("per_step");
  const double seconds = span.at("seconds");
  const char* which = time.at("steps") == 0   ? ""
                      : time.at("steps") == 1 ? " up to the end of the first step"
                                              : " for each step";
  const Json& range = time.at("range");
  const std::string limits =
      range.is_null() ? "" : duration(range[0]) + " to " + duration(range[1]) + ", ";
  Lines shares;
  for (const auto& [part, amount] : span.at("parts").items()) {
    const double share = seconds > 0 ? amount.get<double>() / seconds : 0;
    const std::string name = part == "communication" ? "exposed communication"
                             : part == "host"        ? "waiting for the host"
                                                     : part;
    if (share >= 0.005) shares.push_back(absl::StrFormat("%s %.0f%%", name, 100 * share));
  }
  std::string work = absl::StrFormat("  %.3g TFLOPs, %.0f%% of the GPU's peak",
                                     span.at("flops").get<double>() / 1e12,
                                     100 * span.at("utilization").get<double>());
  if (span.at("bytes_communicated") != 0) {
    work += ". " + size_text(span.at("bytes_communicated")) + " communicated, with " +
            time.at("network").get<std::string>() + " for each GPU between nodes";
  }
  const std::string cost = report.contains("cost")
                               ? absl::StrFormat(", which costs %.3g", report["cost"].get<double>())
                               : "";
  return {"Estimated time: " + duration(seconds) + which + " (" + limits +
              time.at("error").get<std::string>() + ")" + cost,
          "  " + absl::StrJoin(shares, ", "), work};
}

Lines unseen_lines(const Json& report) {
  Lines lines;
  for (const Json& each : report.at("unseen")) {
    const std::string line =
        each.at("cause").get<std::string>() + ". " + each.at("way_out").get<std::string>();
    lines.push_back(
        absl::StrReplaceAll(absl::StripAsciiWhitespace(line), {{working_directory(), ""}}));
  }
  return lines;
}

}  // namespace fake_tensor::report
