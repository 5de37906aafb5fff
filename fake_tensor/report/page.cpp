// The report as one page, with no script and no need of a network.
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include "fake_tensor/report/charts.h"
#include "fake_tensor/report/phrases.h"

namespace fake_tensor::report {
namespace {

using absl::StrAppend;
using Cells = std::vector<std::pair<std::string, std::string>>;

constexpr size_t kTableRows = 12;
constexpr const char* kStyle = R"(
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1 { margin-bottom: 0 } h2 { font-size: 1.1em; margin: 1.2em 0 .3em } p { margin: .2em 0 }
.tables { display: grid; grid-template-columns: 1fr 1fr; gap: 0 2.5em }
table { border-collapse: collapse; width: 100% }
td { border-top: 1px solid #ddd; padding: 2px 0; overflow-wrap: anywhere }
td + td { text-align: right; white-space: nowrap; padding-left: 1em }
.sweep td { text-align: left; white-space: normal } .sweep tr:first-child { font-weight: bold }
svg { font-size: 13px } .mark { paint-order: stroke; stroke: white; stroke-width: 4px }
)";

std::string escaped(const std::string& text) {
  return absl::StrReplaceAll(text,
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

std::string page_start(const std::string& title, const std::string& heading) {
  return absl::StrCat(kPageStart, R"(<meta charset="utf-8"><title>)", escaped(title),
                      R"(</title><link rel="icon" href="data:,"><style>)", kStyle, "</style><h1>",
                      escaped(heading), "</h1>");
}

std::string table(const std::string& title, Cells rows) {
  if (rows.empty()) return "";
  rows.resize(std::min(rows.size(), kTableRows));
  std::string html = "<div><h2>" + escaped(title) + "</h2><table>";
  for (const auto& [name, amount] : rows)
    StrAppend(&html, "<tr><td>", escaped(name), "<td>", escaped(amount));
  return html + "</table></div>";
}

std::string place_and_source(const std::string& location) {
  return shortened(location) + "  " + source_at(location);
}

std::string tables_of(const Json& report) {
  std::string html;
  for (const Json& device : report.at("memory")) {
    Cells modules;
    Cells lines;
    for (const auto& [name, bytes] : by_layer(device.at("modules"), "bytes"))
      modules.emplace_back(name, size_text(bytes));
    for (const Json& row : device.at("lines"))
      lines.emplace_back(place_and_source(row.at("location")), size_text(row.at("bytes")));
    const std::string name = device.at("device");
    html += table("Modules at the peak of " + name, modules) +
            table("Lines at the peak of " + name, lines);
  }
  Cells times;
  for (const auto& [name, seconds] : by_layer(report.at("time").at("modules"), "seconds"))
    times.emplace_back(name, duration(seconds));
  std::vector<Json> transfers = report.at("transfers");
  std::ranges::stable_sort(transfers, std::greater(),
                           [](const Json& row) { return row.at("times").get<int64_t>(); });
  Cells waits;
  for (const Json& row : transfers) {
    if (row.at("blocking") == false) continue;
    waits.emplace_back(
        place_and_source(row.at("location")) + " (" + row.at("op").get<std::string>() + ")",
        row.at("times").dump() + " ×");
  }
  return html + table("Estimated time by module", times) + table("Waits", waits);
}

}  // namespace

std::string as_page(const Json& report, const Json& samples) {
  const std::string script = report.at("script");
  std::string verdict = report.at("verdict");
  verdict[0] = absl::ascii_toupper(verdict[0]);
  std::string html = page_start(script, verdict);
  Lines about = time_lines(report);
  about.insert(about.begin(), script + " on " + report.at("gpu").at("name").get<std::string>() +
                                  ": " + report.at("reason").get<std::string>());
  for (const std::string& line : unseen_lines(report)) about.push_back("Not seen: " + line);
  for (const std::string& line : about) StrAppend(&html, "<p>", escaped(line), "</p>");
  for (const Json& device : report.at("memory")) {
    const std::string name = device.at("device");
    StrAppend(&html, "<h2>Memory of ", name, ", whose capacity is ",
              size_text(device.at("capacity")), "</h2>", memory_chart(device, samples.at(name)));
  }
  return html + R"(<div class="tables">)" + tables_of(report) + "</div>";
}

std::string sweep_as_page(const std::string& script, const Json& rows, const Json& cells) {
  std::string html = page_start(script, "Sweep of " + script) +
                     "<h2>The time of a step, and the peak of reserved memory</h2>" +
                     sweep_chart(rows) + R"(<table class="sweep">)";
  for (const Json& row : cells) {
    html += "<tr>";
    for (const Json& cell : row) StrAppend(&html, "<td>", escaped(cell));
  }
  return html + "</table>";
}

}  // namespace fake_tensor::report
