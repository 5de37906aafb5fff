#include "fake_tensor/gpu.h"

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <c10/util/Exception.h>

#include <algorithm>

namespace fake_tensor {
namespace {

struct Profile {
  const char* key;
  const char* name;
  int major;
  int minor;
  int64_t mebibytes;  // what CUDA can use, which is less than the card's nominal size
  int multiprocessors;
};

constexpr Profile kProfiles[] = {
    {"A10G", "NVIDIA A10G", 8, 6, 22'590, 80},
    {"A100-40GB", "NVIDIA A100-SXM4-40GB", 8, 0, 40'340, 108},
    {"A100-80GB", "NVIDIA A100-SXM4-80GB", 8, 0, 81'150, 108},
    {"B200", "NVIDIA B200", 10, 0, 182'630, 148},
    {"H100", "NVIDIA H100 80GB HBM3", 9, 0, 81'080, 132},
    {"H200", "NVIDIA H200", 9, 0, 143'160, 132},
    {"L4", "NVIDIA L4", 8, 9, 22'570, 58},
    {"L40S", "NVIDIA L40S", 8, 9, 45'460, 142},
    {"RTX4090", "NVIDIA GeForce RTX 4090", 8, 9, 24'080, 128},
    {"T4", "Tesla T4", 7, 5, 14'910, 40},
};

constexpr int kUsualMultiprocessors = 108;

}  // namespace

Gpu::Gpu(int major, int minor, int64_t bytes)
    : name("Virtual GPU"), capability(0), memory(bytes), multiprocessors(kUsualMultiprocessors) {
  TORCH_CHECK_VALUE(major >= 5 && major <= 99 && minor >= 0 && minor <= 9,
                    "Gpu: the capability must be between 5.0 and 99.9, but is ", major, ".", minor);
  TORCH_CHECK_VALUE(bytes > 0, "Gpu: the memory must be a positive number of bytes, but is ",
                    bytes);
  capability = 10 * major + minor;
}

Gpu Gpu::named(std::string_view profile) {
  const std::string wanted(profile);
  const Profile* row = std::ranges::find_if(
      kProfiles, [&](const Profile& each) { return absl::EqualsIgnoreCase(wanted, each.key); });
  const auto add_key = [](std::string* out, const Profile& each) { out->append(each.key); };
  TORCH_CHECK_VALUE(row != std::end(kProfiles), "there is no GPU profile '", wanted,
                    "'. The choices are ", absl::StrJoin(kProfiles, ", ", add_key), ".");
  Gpu gpu(row->major, row->minor, row->mebibytes << 20);
  gpu.name = row->name;
  gpu.multiprocessors = row->multiprocessors;
  return gpu;
}

}  // namespace fake_tensor
