#include "dispatch/device/profiles.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <c10/util/Exception.h>
#include <c10/util/env.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

namespace fake_tensor {
namespace {

// The first also gives its figures to a GPU that has no profile. Of two that fit a name, the
// earlier one is meant.
// clang-format off
constexpr GpuProfile kProfiles[] = {
    {"A100-80GB", "NVIDIA A100-SXM4-80GB", "", 80, 81'150, 108, 1410, 1593, 5120, 40,
     {226, 17.5, 1700, 206, 200, 0.96}},
    {"A100-40GB", "NVIDIA A100-SXM4-40GB", "", 80, 40'340, 108, 1410, 1215, 5120, 40,
     {224, 17.5, 1360, 206, 200, 0.96}},
    {"A100-PCIE-40GB", "NVIDIA A100-PCIE-40GB", "", 80, 40'326, 108, 1410, 1215, 5120, 40,
     {200, 16.1, 1360, 12, 25}},
    {"A100-PCIE-80GB", "NVIDIA A100 80GB PCIe", "", 80, 81'150, 108, 1410, 1512, 5120, 40,
     {200, 13.8, 1690, 12, 25}},
    {"A800", "NVIDIA A800-SXM4-80GB", "", 80, 81'150, 108, 1410, 1593, 5120, 40,
     {226, 17.5, 1700, 137, 200, 0.96}},
    {"A10", "NVIDIA A10", "24gb", 86, 22'515, 72, 1695, 6251, 384, 6,
     {75, 18, 480, 12, 25}},
    {"A40", "NVIDIA A40", "48gb", 86, 45'416, 84, 1740, 7251, 384, 6,
     {115, 22, 580, 12, 25}},
    {"A10G", "NVIDIA A10G", "24gb", 86, 22'587, 80, 1710, 6251, 384, 6,
     {62, 18, 480, 12, 25}},
    {"B200", "NVIDIA B200", "sxm 180gb 192gb", 100, 182'631, 148, 1965, 3996, 7680, 126,
     {1500, 58, 6800, 720, 400, 0.88}},
    {"B300", "NVIDIA B300 SXM6 AC", "288gb", 103, 274'101, 148, 2032, 3996, 7680, 126,
     {1500, 58, 6800, 720, 800, 0.88}},
    {"GB200", "NVIDIA GB200", "186gb", 100, 188'729, 152, 2062, 3996, 7680, 129,
     {1650, 62, 6800, 720, 400, 0.88}},
    {"GH200", "NVIDIA GH200 480GB", "96gb", 90, 97'280, 132, 1980, 2619, 6144, 60,
     {700, 46.3, 3470, 450, 400, 0.82}},
    {"H20", "NVIDIA H20", "sxm 96gb", 90, 97'285, 78, 1980, 2619, 6144, 60,
     {135, 30, 3400, 450, 400}},
    {"H100", "NVIDIA H100 80GB HBM3", "sxm", 90, 81'079, 132, 1980, 2619, 5120, 50,
     {700, 46.3, 2890, 450, 400, 0.82}},
    {"H100-PCIE", "NVIDIA H100 PCIe", "80gb", 90, 81'007, 114, 1755, 1593, 5120, 50,
     {450, 37, 1750, 24, 25}},
    {"H100-NVL", "NVIDIA H100 NVL", "94gb", 90, 94'849, 132, 1785, 2619, 6016, 60,
     {520, 44, 3370, 24, 25}},
    {"H800", "NVIDIA H800", "sxm 80gb", 90, 81'079, 132, 1980, 2619, 5120, 50,
     {700, 46.3, 2890, 200, 400, 0.82}},
    {"H200", "NVIDIA H200", "sxm 141gb", 90, 143'156, 132, 1980, 3201, 6144, 60,
     {700, 46.3, 4120, 450, 400, 0.82}},
    {"L4", "NVIDIA L4", "24gb", 89, 22'570, 58, 2040, 6251, 192, 48,
     {60, 10.5, 238, 12, 25}},
    {"L40", "NVIDIA L40", "48gb", 89, 45'589, 142, 2490, 9001, 384, 96,
     {150, 40, 650, 12, 25}},
    {"L40S", "NVIDIA L40S", "48gb", 89, 45'589, 142, 2520, 9001, 384, 96,
     {230, 40, 650, 12, 25}},
    {"RTX-A5000", "NVIDIA RTX A5000", "24gb", 86, 24'114, 64, 1695, 8001, 384, 6,
     {90, 17, 650, 12, 25}},
    {"RTX-A6000", "NVIDIA RTX A6000", "48gb", 86, 48'676, 84, 1800, 8001, 384, 6,
     {120, 23, 650, 12, 25}},
    {"RTX6000-Ada", "NVIDIA RTX 6000 Ada Generation", "48gb", 89, 48'622, 142, 2505, 10001, 384, 96,
     {230, 40, 780, 12, 25}},
    {"RTX3060", "NVIDIA GeForce RTX 3060", "12gb", 86, 11'938, 28, 1777, 7501, 192, 2,
     {26.5, 8, 310, 12, 10}},
    {"RTX3080", "NVIDIA GeForce RTX 3080", "10gb", 86, 10'004, 68, 1710, 9501, 320, 5,
     {62, 18.4, 657, 12, 10}},
    {"RTX3090", "NVIDIA GeForce RTX 3090", "24gb", 86, 24'259, 82, 1695, 9751, 384, 6,
     {77.5, 22, 809, 12, 10}},
    {"RTX4060-Ti", "NVIDIA GeForce RTX 4060 Ti", "16gb", 89, 16'073, 34, 2535, 9001, 128, 32,
     {46, 14, 280, 6, 10}},
    {"RTX4070", "NVIDIA GeForce RTX 4070", "12gb", 89, 11'873, 46, 2475, 10501, 192, 36,
     {62, 18, 490, 12, 10}},
    {"RTX4080", "NVIDIA GeForce RTX 4080", "16gb", 89, 16'049, 76, 2505, 11201, 256, 64,
     {103, 32, 685, 12, 10}},
    {"RTX4090", "NVIDIA GeForce RTX 4090", "24gb", 89, 24'091, 128, 2520, 10501, 384, 72,
     {182, 52, 1005, 12, 10}},
    {"RTX5070-Ti", "NVIDIA GeForce RTX 5070 Ti", "16gb", 120, 15'842, 70, 2452, 14001, 256, 48,
     {91, 28, 725, 24, 10}},
    {"RTX5080", "NVIDIA GeForce RTX 5080", "16gb", 120, 15'880, 84, 2617, 15001, 256, 64,
     {116, 36, 777, 24, 10}},
    {"RTX5090", "NVIDIA GeForce RTX 5090", "32gb", 120, 32'120, 170, 2407, 14001, 512, 96,
     {211, 66, 1530, 24, 10}},
    {"RTX-PRO-6000", "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "96gb server", 120, 97'249,
     188, 2280, 14001, 512, 128, {269, 55, 1400, 24, 25}},
    {"T4", "Tesla T4", "16gb", 75, 14'930, 40, 1590, 5001, 256, 4,
     {25, 4.14, 240, 6, 25}},
    {"V100-16GB", "Tesla V100-SXM2-16GB", "", 70, 16'160, 80, 1530, 877, 4096, 6,
     {95, 14.5, 820, 110, 50}},
    {"V100-32GB", "Tesla V100-PCIE-32GB", "", 70, 32'510, 80, 1380, 877, 4096, 6,
     {85, 12.4, 820, 6, 25}},
    {"V100-SXM2-32GB", "Tesla V100-SXM2-32GB", "", 70, 32'494, 80, 1530, 877, 4096, 6,
     {95, 14.5, 820, 110, 50}},
};
// clang-format on

constexpr Multiprocessor kNewestFirst[] = {{120, 1536, 100}, {90, 2048, 228}, {86, 1536, 100},
                                           {80, 2048, 164},  {75, 1024, 64},  {0, 2048, 96}};

// "NVIDIA A100-SXM4 80 GB" gives a100, sxm and 80gb, and "RTX4090" gives 4090.
std::set<std::string> words_in(const std::string& name) {
  const std::string plain = absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"nvidia", " "},
                                                                              {"geforce", " "},
                                                                              {"tesla", " "},
                                                                              {"rtx", " "},
                                                                              {" gib", "gb"},
                                                                              {" gb", "gb"},
                                                                              {"gib", "gb"},
                                                                              {"0ti", "0 ti"},
                                                                              {"0ada", "0 ada"},
                                                                              {"pci-e", "pcie"}});
  std::set<std::string> words;
  for (const auto part : absl::StrSplit(plain, absl::ByAnyChar(" \t-_/,()"), absl::SkipEmpty())) {
    const std::string word(part);
    const bool is_size =
        word.find_first_not_of("0123456789") + 1 == word.size() && word.ends_with('g');
    words.insert(word.starts_with("sxm") ? "sxm" : is_size ? word + "b" : word);
  }
  return words;
}

// The words must name the model, and may add whatever else is true of the card.
bool is_called(const GpuProfile& profile, const std::set<std::string>& words) {
  std::set<std::string> model = words_in(profile.key);
  std::erase_if(model, [](const auto& word) { return word.ends_with("gb") || word == "pcie"; });
  const auto true_of_it = words_in(c10::str(profile.name, " ", profile.other_words));
  return std::ranges::includes(words, model) && std::ranges::includes(true_of_it, words);
}

// It is never freed. What the file does not have comes from the profile of the same card.
const GpuProfile& read_calibration(const std::string& path) try {
  std::ifstream file(path);
  TORCH_CHECK_VALUE(file, "cannot read the GPU profile ", path);
  const auto json = nlohmann::json::parse(file);
  const auto positive = [&](const char* key) {
    const double number = json.at(key);
    TORCH_CHECK_VALUE(number > 0 && number < 1e9, path, ": ", key, " cannot be ", number);
    return number;
  };
  auto* kept = new std::pair<std::string, GpuProfile>(json.at("name"), {});
  auto& [name, profile] = *kept;
  const GpuProfile* same = std::ranges::find(kProfiles, name, &GpuProfile::name);
  profile = same != std::end(kProfiles) ? *same : kProfiles[0];
  profile.name = name.c_str();
  profile.capability = static_cast<int>(positive("capability"));
  profile.mebibytes = static_cast<int64_t>(positive("mebibytes"));
  profile.multiprocessors = static_cast<int>(positive("multiprocessors"));
  profile.clock_mhz = static_cast<int>(positive("clock_mhz"));
  Rates& rates = profile.rates;
  rates.half_teraflops = positive("half_teraflops");
  rates.float_teraflops = positive("float_teraflops");
  rates.memory_gigabytes = positive("memory_gigabytes");
  rates.launch_seconds = positive("launch_microseconds") / 1e6;
  if (json.contains("link_gigabytes")) rates.link_gigabytes = positive("link_gigabytes");
  return profile;
} catch (const nlohmann::json::exception& error) {
  TORCH_CHECK_VALUE(false, path, " is no profile from `fake-tensor --calibrate`: ", error.what());
}

}  // namespace

double network_of(const Gpu& gpu, const std::string& network) {
  const char* variable = "FAKE_TENSOR_NETWORK";
  const std::string text = network.empty() ? c10::utils::get_env(variable).value_or("") : network;
  if (text.empty()) return profile_of(gpu).rates.network_gigabits;
  const size_t letters = std::min(text.find_first_of("MGTmgt"), text.size());
  std::string unit = absl::StrReplaceAll(text.substr(letters), {{" ", ""}, {"/s", ""}, {"ps", ""}});
  if (unit.size() == 1 || absl::AsciiStrToLower(unit).ends_with("bit")) unit = {unit[0], 'b'};
  double rate = 0;
  TORCH_CHECK_VALUE(absl::SimpleAtod(text.substr(0, letters), &rate) && rate > 0 && rate < 1e9 &&
                        unit.size() == 2 && absl::ascii_tolower(unit[1]) == 'b',
                    network.empty() ? variable : "network",
                    " must be a rate for each GPU, such as 400Gb/s or 50GB/s, but is '", text, "'");
  const char prefix = absl::ascii_tolower(unit[0]);
  return rate * (prefix == 'm' ? 1e-3 : prefix == 't' ? 1e3 : 1) * (unit[1] == 'B' ? 8 : 1);
}

std::optional<int64_t> parse_size(std::string_view text) {
  const std::string size = absl::AsciiStrToLower(std::string(text));
  const size_t letters = std::min(size.find_first_of("bkmgt"), size.size());
  const std::string unit(absl::StripAsciiWhitespace(size.substr(letters)));
  const size_t power = unit.empty() ? 0 : std::string_view("bkmgt").find(unit[0]);
  const std::string rest = power == 0 ? unit : unit.substr(1);
  double count = 0;
  const bool valid = absl::SimpleAtod(size.substr(0, letters), &count) &&
                     (rest.empty() || rest == "b" || (rest == "ib" && power > 0));
  const double bytes = std::ldexp(count, 10 * static_cast<int>(power));
  if (!valid || !(bytes >= 0 && bytes < 0x1p62)) return std::nullopt;
  return static_cast<int64_t>(bytes);
}

std::span<const GpuProfile> all_profiles() { return kProfiles; }

const GpuProfile& profile_of(const Gpu& gpu) {
  if (gpu.calibration != nullptr) return *gpu.calibration;
  const GpuProfile* row = std::ranges::find(kProfiles, gpu.name, &GpuProfile::name);
  return row != std::end(kProfiles) ? *row : kProfiles[0];
}

const Multiprocessor& multiprocessor_of(const Gpu& gpu) {
  return *std::ranges::find_if(
      kNewestFirst, [&](const auto& each) { return each.first_capability <= gpu.capability; });
}

Gpu::Gpu(int major, int minor, int64_t bytes)
    : name("Virtual GPU"),
      capability(0),
      memory(bytes),
      multiprocessors(kProfiles[0].multiprocessors) {
  TORCH_CHECK_VALUE(major >= 5 && major <= 99 && minor >= 0 && minor <= 9,
                    "Gpu: the capability must be between 5.0 and 99.9, but is ", major, ".", minor);
  TORCH_CHECK_VALUE(bytes > 0, "Gpu: the memory must be a positive number of bytes, but is ",
                    bytes);
  capability = 10 * major + minor;
}

Gpu Gpu::named(std::string_view profile) {
  const std::string wanted(profile);
  const std::set<std::string> words = words_in(wanted);
  const bool is_file = wanted.ends_with(".json");
  const GpuProfile* row =
      is_file ? &read_calibration(wanted) : std::ranges::find_if(kProfiles, [&](const auto& each) {
        return is_called(each, words);
      });
  if (row == std::end(kProfiles)) {
    // A bare number is more likely a card's than a size.
    const bool has_unit = wanted.find_first_of("GgMmTt") != std::string::npos;
    if (const auto bytes = parse_size(wanted); bytes && has_unit) return {8, 0, *bytes};
  }
  const auto add_key = [](std::string* out, const auto& each) { out->append(each.key); };
  TORCH_CHECK_VALUE(row != std::end(kProfiles), "there is no GPU profile '", wanted,
                    "'. The choices are ", absl::StrJoin(kProfiles, ", ", add_key),
                    ", a size such as 24GB, or a .json file from `fake-tensor --calibrate`.");
  Gpu gpu(row->capability / 10, row->capability % 10, row->mebibytes << 20);
  gpu.name = row->name;
  gpu.multiprocessors = row->multiprocessors;
  if (is_file) gpu.calibration = row;
  return gpu;
}

}  // namespace fake_tensor
