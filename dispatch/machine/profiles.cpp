#include "dispatch/machine/profiles.h"

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <c10/util/Exception.h>

#include <algorithm>

namespace fake_tensor {
namespace {

// The first also gives its figures to a GPU that has no profile.
constexpr GpuProfile kProfiles[] = {
    {"A100-80GB", "NVIDIA A100-SXM4-80GB", 80, 81'150, 108, 1410, 1593, 5120, 40},
    {"A100-40GB", "NVIDIA A100-SXM4-40GB", 80, 40'340, 108, 1410, 1215, 5120, 40},
    {"A10G", "NVIDIA A10G", 86, 22'590, 80, 1710, 6251, 384, 6},
    {"B200", "NVIDIA B200", 100, 182'630, 148, 1965, 3996, 7680, 126},
    {"H100", "NVIDIA H100 80GB HBM3", 90, 81'080, 132, 1980, 2619, 5120, 50},
    {"H200", "NVIDIA H200", 90, 143'160, 132, 1980, 3201, 6144, 50},
    {"L4", "NVIDIA L4", 89, 22'570, 58, 2040, 6251, 192, 48},
    {"L40S", "NVIDIA L40S", 89, 45'460, 142, 2520, 9001, 384, 96},
    {"RTX4090", "NVIDIA GeForce RTX 4090", 89, 24'080, 128, 2520, 10501, 384, 72},
    {"T4", "Tesla T4", 75, 14'910, 40, 1590, 5001, 256, 4},
};

constexpr Multiprocessor kNewestFirst[] = {{120, 1536, 100}, {90, 2048, 228}, {86, 1536, 100},
                                           {80, 2048, 164},  {75, 1024, 64},  {0, 2048, 96}};

}  // namespace

const GpuProfile& profile_of(const Gpu& gpu) {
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
  const GpuProfile* row = std::ranges::find_if(
      kProfiles, [&](const auto& each) { return absl::EqualsIgnoreCase(wanted, each.key); });
  const auto add_key = [](std::string* out, const auto& each) { out->append(each.key); };
  TORCH_CHECK_VALUE(row != std::end(kProfiles), "there is no GPU profile '", wanted,
                    "'. The choices are ", absl::StrJoin(kProfiles, ", ", add_key), ".");
  Gpu gpu(row->capability / 10, row->capability % 10, row->mebibytes << 20);
  gpu.name = row->name;
  gpu.multiprocessors = row->multiprocessors;
  return gpu;
}

}  // namespace fake_tensor
