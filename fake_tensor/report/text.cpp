// The report as one screen of text, with the verdict first.
#include <ATen/core/functional.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "dispatch/device/profiles.h"
#include "fake_tensor/report/phrases.h"

namespace fake_tensor::report {
namespace {

using absl::StrCat;
using absl::StrJoin;

constexpr size_t kRowsShown = 2;
constexpr size_t kGpusShown = 4;
constexpr int64_t kNotableHostMemory = int64_t{2} << 30;
constexpr size_t kMostSourceShown = 60;

// A text as it is, and any other value as the script's language writes it.
std::string plain(const Json& value) {
  if (!value.is_boolean()) return value.is_string() ? value.get<std::string>() : value.dump();
  return value == true ? dispatch::spelled("true", "True") : dispatch::spelled("false", "False");
}

std::string with_source(const std::string& line, const std::string& location) {
  Lines words = absl::StrSplit(source_at(location), absl::ByAnyChar(" \t"), absl::SkipEmpty());
  std::string source = StrJoin(words, " ");
  while (source.size() > kMostSourceShown) {
    words.pop_back();
    source = StrJoin(words, " ") + (words.empty() ? "[...]" : " [...]");
  }
  return source.empty() ? line : line + "  # " + source;
}

// A single row stands on the line of its title.
Lines section(std::string title, Lines rows, size_t limit = kRowsShown) {
  if (rows.size() > limit) {
    absl::StrAppend(&title, " (", limit, " of ", rows.size(), ")");
    rows.resize(limit);
  }
  if (rows.empty()) return {};
  return {title + (rows.size() == 1 ? ": " : ":\n  ") + StrJoin(rows, "\n  ")};
}

std::string memory_line(const Json& device) {
  const auto unless_zero = [&](const char* key, const char* words) {
    return device.at(key) == 0 ? "" : ", " + size_text(device.at(key)) + words;
  };
  return StrCat(plain(device.at("device")), ": ", size_text(device.at("peak_allocated")),
                " allocated, ", size_text(device.at("peak_reserved")), " reserved, of ",
                size_text(device.at("capacity")), device.at("fits") == true ? "" : ": DOES NOT FIT",
                ". Outside that: ", size_text(device.at("context")), " of context",
                unless_zero("nccl", " for NCCL"),
                unless_zero("other_processes", " for other processes"));
}

Lines search_lines(const Json& report) {
  if (!report.contains("largest_fit")) return {};
  const Json& steps = report.at("time").at("steps");
  const std::string basis =
      steps == 0 ? ", which ran to its end" : ", which ran for " + plain(steps) + " steps";
  return {
      StrCat("Largest fit: ",
             report.at("largest_fit").is_null() ? "none" : plain(report.at("largest_fit")) + basis,
             " (", report.at("tried").size(), " runs)")};
}

Lines rank_lines(const Json& report) {
  Lines ranks;
  for (const Json& rank : report.at("ranks")) {
    ranks.push_back(StrCat(plain(rank.at("rank")), " ", plain(rank.at("verdict")), " (",
                           size_text(rank.at("peak_reserved")), ")"));
  }
  return ranks.size() > 1 ? Lines{"Ranks: " + StrJoin(ranks, ", ")} : Lines();
}

Lines room_lines(const Json& report) {
  if (report.at("memory").empty() || report.at("verdict") == "unknown" ||
      report.at("exit_status") != 0)
    return {};
  Lines names = report.at("fits_on");
  if (names.size() == all_profiles().size()) return {"Room for it: every known GPU"};
  const std::string larger =
      names.size() > kGpusShown ? StrCat(" and ", names.size() - kGpusShown, " larger ones") : "";
  names.resize(std::min(names.size(), kGpusShown));
  return {"Room for it: " + (names.empty() ? "no known GPU" : StrJoin(names, ", ") + larger)};
}

Lines host_lines(const Json& report) {
  if (report.at("host_memory") < kNotableHostMemory) return {};
  return {"Host memory: about " + size_text(report.at("host_memory")) +
          (report.at("ranks").size() > 1 ? " for the largest process" : "")};
}

Lines peak_lines(const Json& device) {
  const std::string place = device.at("peak_location");
  Lines lines{with_source(
      StrCat("At the peak of ", plain(device.at("device")), ", in ", plain(device.at("peak_op")),
             place.empty() ? "" : " at ", shortened(place)),
      place)};
  const auto add = [&](const Json& rows, size_t limit) {
    Lines holders;
    for (const auto& [name, bytes] : by_layer(rows, "bytes")) {
      if (bytes > 0 && holders.size() < limit) holders.push_back(name + " " + size_text(bytes));
    }
    if (!holders.empty()) lines.push_back("  " + StrJoin(holders, ", "));
  };
  Json categories;
  for (const auto& [name, bytes] : device.at("at_peak").items())
    categories.push_back({{"module", name}, {"bytes", bytes}});
  add(categories, 4);
  add(device.at("modules"), kRowsShown);
  return lines;
}

Lines transfer_lines(const Json& report, bool waits) {
  std::vector<Transfer> rows;
  for (const Json& row : report.at("transfers")) {
    const auto& kinds = Transfer::kKindNames;
    const auto kind = static_cast<Transfer::Kind>(std::ranges::find(kinds, plain(row.at("kind"))) -
                                                  kinds.begin());
    if ((kind == Transfer::Kind::kSynchronization) != waits) continue;
    rows.push_back({kind, row.at("op"), row.at("location"), plain(row.at("source")),
                    plain(row.at("destination")), row.at("blocking"), row.at("bytes"),
                    row.at("times")});
  }
  std::ranges::stable_sort(rows, std::greater(), [&](const Transfer& row) {
    return std::pair(waits ? 0 : row.bytes, row.count);
  });
  Lines lines;
  for (const Transfer& row : rows) {
    // Only the first few are shown, and each reads a file.
    const std::string line = shortened(c10::str(row));
    lines.push_back(lines.size() < kRowsShown ? with_source(line, row.location) : line);
  }
  return lines;
}

// Those of one operator on one line share a row. Sizes come first, then the most frequent.
Lines assumption_lines(const Json& assumptions) {
  std::map<std::tuple<std::string, std::string, bool>, std::pair<Lines, int64_t>> groups;
  for (const Json& made : assumptions) {
    auto& [answers, times] = groups[{made.at("location"), made.at("op"), made.at("is_size")}];
    const std::string answer = plain(made.at("answer"));
    if (answers.size() < 4 && std::ranges::count(answers, answer) == 0)
      answers.push_back(answers.size() < 3 ? answer : "...");
    times += made.at("times").get<int64_t>();
  }
  std::multimap<std::pair<bool, int64_t>, std::string, std::greater<>> sorted;
  for (const auto& [key, given] : groups) {
    const auto& [location, op, is_size] = key;
    const auto& [answers, times] = given;
    sorted.emplace(
        std::pair(is_size, times),
        with_source(StrCat(shortened(location), location.empty() ? "" : ": ", op,
                           is_size ? " gave a size of " : " gave ", StrJoin(answers, ", "),
                           times > 1 ? StrCat(" (", times, " calls)") : ""),
                    location));
  }
  Lines lines;
  for (const auto& [order, line] : sorted) lines.push_back(line);
  return lines;
}

// What happened in the user's own folder comes first, before the caches of libraries.
Lines dropped_files(const Json& report) {
  std::vector<Json> rows = report.at("skipped_writes");
  std::ranges::stable_partition(rows, [here = working_directory()](const Json& row) {
    return plain(row.at("path")).starts_with(here);
  });
  Lines lines;
  for (const Json& row : rows)
    lines.push_back(shortened(row.at("path")) + " (" + plain(row.at("action")) + ")");
  return lines;
}

}  // namespace

std::string as_text(const Json& report) {
  const std::string reason =
      absl::StrReplaceAll(plain(report.at("reason")), {{working_directory(), ""}});
  Lines lines{"Verdict: " + plain(report.at("verdict")) + " (" + reason + ")"};
  const auto add = [&](const Lines& more) { lines.insert(lines.end(), more.begin(), more.end()); };
  const Json& unseen = report.at("unseen");
  Lines not_seen = unseen_lines(report);
  if (!unseen.empty() && unseen[0].at("cause") == report.at("reason")) {
    const std::string way_out = plain(unseen[0].at("way_out"));
    if (!way_out.empty()) add({"  " + way_out});
    not_seen.erase(not_seen.begin());
  }
  add(search_lines(report));
  std::vector<Json> devices = report.at("memory");
  std::ranges::stable_sort(devices, std::greater(), [](const Json& device) {
    return device.at("peak_reserved").get<int64_t>();
  });
  add(section("Peak on " + plain(report.at("devices")) + " x " + plain(report.at("gpu").at("name")),
              c10::fmap(devices, memory_line)));
  add(rank_lines(report));
  add(time_lines(report));
  add(room_lines(report));
  add(host_lines(report));
  add(section("Not seen", not_seen, 5));
  add({""});
  if (!devices.empty()) add(peak_lines(devices[0]));
  add(section("Transfers", transfer_lines(report, /*waits=*/false), 1));
  add(section("Synchronizations", transfer_lines(report, /*waits=*/true)));
  add(section("Assumptions", assumption_lines(report.at("assumptions"))));
  add(section("Kept", c10::fmap(report.at("kept_writes").get<Lines>(), shortened)));
  add(section("Written only to " + plain(report.at("outputs")), dropped_files(report)));
  for (const Json& note : report.at("notes")) {
    const auto says_it = [&](const Json& each) { return each.at("cause") == note; };
    if (std::ranges::none_of(unseen, says_it)) add({"Note: " + plain(note) + "."});
  }
  return std::string(absl::StripTrailingAsciiWhitespace(StrJoin(lines, "\n")));
}

}  // namespace fake_tensor::report
