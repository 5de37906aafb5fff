// The drawings of the pages, as SVG. Each has time from left to right, and memory upwards.
#include "fake_tensor/report/charts.h"

#include <absl/strings/str_format.h>

#include <numeric>

#include "fake_tensor/report/phrases.h"

namespace fake_tensor::report {
namespace {

using absl::StrAppendFormat;

constexpr size_t kMostPoints = 3000;
constexpr std::array kColors{"#4477aa", "#66ccee", "#228833", "#ccbb44", "#ee6677", "#bbbbbb"};
// In the order of kWorstFirst.
constexpr std::array kVerdictColors{"#ee6677", "#bbbbbb", "#ccbb44", "#228833"};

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

}  // namespace

std::string memory_chart(const Json& device, const Json& rows) {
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

std::string sweep_chart(const Json& rows) {
  Plot plot{1, 1};
  for (const Json& row : rows) {
    if (row.at("seconds").is_null()) continue;
    const double longest = row.at("range").is_null() ? row.at("seconds") : row.at("range").at(1);
    plot = {std::max(plot.longest, 1.1e6 * longest),
            std::max(plot.highest, 1.15 * row.at("peak_reserved").get<double>())};
  }
  std::string svg = R"(<svg viewBox="0 0 1100 380" role="img" aria-label="Time and memory">)";
  add_axes(svg, plot);
  for (size_t index = 0; index < kWorstFirst.size(); ++index)
    add_legend(svg, kWorstFirst.size() - 1 - index, kWorstFirst[index], kVerdictColors.at(index));
  for (int number = 0; const Json& row : rows) {
    ++number;
    if (row.at("seconds").is_null()) continue;
    const auto x = [&](const Json& seconds) { return plot.x(1e6 * seconds.get<double>()); };
    const double y = plot.y(row.at("peak_reserved"));
    const char* color = kVerdictColors.at(
        std::ranges::find(kWorstFirst, row.at("verdict").get<std::string>()) - kWorstFirst.begin());
    if (const Json& range = row.at("range"); !range.is_null()) {
      StrAppendFormat(&svg, R"(<path d="M%.1f %.1fH%.1f" stroke="%s"/>)", x(range.at(0)), y,
                      x(range.at(1)), color);
    }
    StrAppendFormat(&svg,
                    R"(<circle cx="%.1f" cy="%.1f" r="5" fill="%s"/>)"
                    R"(<text class="mark" x="%.1f" y="%.1f" text-anchor="middle">%d</text>)",
                    x(row.at("seconds")), y, color, x(row.at("seconds")), y - 9, number);
  }
  return svg + "</svg>";
}

}  // namespace fake_tensor::report
