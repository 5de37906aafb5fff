// The report as one page, with no script and no need of a network.
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <numeric>

#include "fake_tensor/report/phrases.h"

namespace fake_tensor::report {
namespace {

using absl::StrAppend;
using absl::StrAppendFormat;
using Cells = std::vector<std::pair<std::string, std::string>>;

constexpr size_t kMostPoints = 3000;
constexpr size_t kTableRows = 12;
constexpr std::array kColors{"#4477aa", "#66ccee", "#228833", "#ccbb44", "#ee6677", "#bbbbbb"};
constexpr const char* kStyle = R"(
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1 { margin-bottom: 0 } h2 { font-size: 1.1em; margin: 1.2em 0 .3em } p { margin: .2em 0 }
.tables { display: grid; grid-template-columns: 1fr 1fr; gap: 0 2.5em }
table { border-collapse: collapse; width: 100% }
td { border-top: 1px solid #ddd; padding: 2px 0; overflow-wrap: anywhere }
td + td { text-align: right; white-space: nowrap; padding-left: 1em }
svg { font-size: 13px } .mark { paint-order: stroke; stroke: white; stroke-width: 4px }
)";

std::string escaped(const std::string& text) {
  return absl::StrReplaceAll(text,
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

// The lowest and the highest of each stretch.
std::vector<dispatch::Timeline::Sample> thinned(const Json& samples) {
  std::vector<dispatch::Timeline::Sample> all;
  for (const Json& row : samples) all.push_back({row.at(0), row.at(1), row.at(2), row.at(3)});
  const size_t stride = all.size() * 2 / kMostPoints + 1;
  if (stride > 2) dispatch::Timeline::thin(all, 0, stride);
  return all;
}

// The drawing's area, and where a time and a number of bytes lie in it.
struct Plot {
  static constexpr double kLeft = 60;
  static constexpr double kRight = 950;
  static constexpr double kTop = 10;
  static constexpr double kBottom = 340;

  double x(double microseconds) const { return kLeft + (kRight - kLeft) * microseconds / longest; }
  double y(double bytes) const { return kBottom - (kBottom - kTop) * bytes / highest; }

  double longest;
  double highest;
};

// One, two or five times a power of ten, which divides the range into at most eight parts.
double tick_for(double range) {
  const double power = std::pow(10, std::floor(std::log10(range / 8)));
  for (const double factor : {1, 2, 5}) {
    if (8 * factor * power >= range) return factor * power;
  }
  return 10 * power;
}

void add_axes(std::string& svg, const Plot& plot) {
  const bool in_gibibytes = plot.highest >= 1 << 30;
  const double unit = in_gibibytes ? 1 << 30 : 1 << 20;
  StrAppendFormat(&svg, R"(<path d="M%g %gV%gH%g" fill="none" stroke="#333"/>)", Plot::kLeft,
                  Plot::kTop, Plot::kBottom, Plot::kRight);
  const double size_tick = tick_for(plot.highest / unit);
  for (int count = 0; count * size_tick * unit <= plot.highest; ++count) {
    StrAppendFormat(&svg, R"(<text x="%g" y="%.1f" text-anchor="end">%g</text>)", Plot::kLeft - 6,
                    plot.y(count * size_tick * unit) + 4, count * size_tick);
  }
  const double time_tick = tick_for(plot.longest / 1000);
  for (int count = 0; count * time_tick * 1000 <= plot.longest; ++count) {
    StrAppendFormat(&svg, R"(<text x="%.1f" y="%g" text-anchor="middle">%g</text>)",
                    plot.x(count * time_tick * 1000), Plot::kBottom + 18, count * time_tick);
  }
  StrAppendFormat(
      &svg, R"(<text x="0" y="180">%s</text><text x="440" y="376">estimated milliseconds</text>)",
      in_gibibytes ? "GiB" : "MiB");
}

void add_legend(std::string& svg, size_t row, const char* name, const char* color) {
  StrAppendFormat(&svg,
                  R"(<rect x="965" y="%d" width="14" height="14" fill="%s"/>)"
                  R"(<text class="legend" x="985" y="%d">%s</text>)",
                  14 + 22 * row, color, 26 + 22 * row, name);
}

std::string chart(const Json& device, const Json& rows) {
  const auto samples = thinned(rows);
  const double capacity = device.at("capacity");
  const double reserved = device.at("peak_reserved");
  // A small job would vanish beneath the capacity.
  const bool is_near = 4 * reserved > capacity;
  const Plot plot{std::max(samples.empty() ? 0 : samples.back().microseconds, 1.0),
                  1.15 * std::max({reserved, is_near ? capacity : 0, 1.0})};
  const auto steps = [&](const auto& height_of) {
    std::string path = absl::StrFormat("M%g %g", Plot::kLeft, Plot::kBottom);
    for (const auto& each : samples)
      StrAppendFormat(&path, "H%.1fV%.1f", plot.x(each.microseconds), plot.y(height_of(each)));
    return path + absl::StrFormat("H%g", Plot::kRight);
  };
  std::string svg = R"(<svg viewBox="0 0 1100 380" role="img" aria-label="Memory over time">)";
  // Each category is drawn over the sum of itself and those above it.
  for (size_t count = kColors.size(); count > 0; --count) {
    const auto sum = [&](const auto& each) {
      return std::reduce(each.categories.begin(), each.categories.begin() + count);
    };
    const char* name = PeakMemory::kCategoryNames.at(count - 1);
    StrAppendFormat(&svg, R"(<path d="%sV%gZ" fill="%s"><title>%s: %s at the peak</title></path>)",
                    steps(sum), Plot::kBottom, kColors.at(count - 1), name,
                    size_text(device.at("at_peak").at(name)));
    add_legend(svg, kColors.size() - count + 1, name, kColors.at(count - 1));
  }
  StrAppendFormat(&svg, R"(<path d="%s" fill="none" stroke="#333"/>)",
                  steps([](const auto& each) { return each.reserved; }));
  add_legend(svg, 0, "reserved", "#333");
  add_axes(svg, plot);
  if (!samples.empty()) {
    const auto peak = std::ranges::max(samples, {}, &dispatch::Timeline::Sample::allocated);
    StrAppendFormat(&svg,
                    R"(<text class="mark" x="%.1f" y="%.1f" text-anchor="middle">peak %s</text>)",
                    std::max(plot.x(peak.microseconds), Plot::kLeft + 55),
                    plot.y(static_cast<double>(peak.allocated)) - 5, size_text(peak.allocated));
  }
  if (is_near) {
    StrAppendFormat(
        &svg,
        R"(<path d="M%g %.1fH%g" stroke="#aa3377" stroke-width="1.5" stroke-dasharray="8 6"/>)"
        R"(<text class="mark" x="%g" y="%.1f">capacity %s</text>)",
        Plot::kLeft, plot.y(capacity), Plot::kRight, Plot::kLeft + 6, plot.y(capacity) - 5,
        size_text(device.at("capacity")));
  }
  return svg + "</svg>";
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
  std::string html = absl::StrCat(kPageStart, R"(<meta charset="utf-8"><title>)", escaped(script),
                                  R"(</title><link rel="icon" href="data:,"><style>)", kStyle,
                                  "</style><h1>", verdict, "</h1>");
  Lines about = time_lines(report);
  about.insert(about.begin(), script + " on " + report.at("gpu").at("name").get<std::string>() +
                                  ": " + report.at("reason").get<std::string>());
  for (const std::string& line : unseen_lines(report)) about.push_back("Not seen: " + line);
  for (const std::string& line : about) StrAppend(&html, "<p>", escaped(line), "</p>");
  for (const Json& device : report.at("memory")) {
    const std::string name = device.at("device");
    StrAppend(&html, "<h2>Memory of ", name, ", whose capacity is ",
              size_text(device.at("capacity")), "</h2>", chart(device, samples.at(name)));
  }
  return html + R"(<div class="tables">)" + tables_of(report) + "</div>";
}

}  // namespace fake_tensor::report
