#include "dispatch/device/allocator_settings.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <c10/util/Exception.h>
#include <c10/util/env.h>

#include "dispatch/compat/kernels.h"
#include "meta_kernels/names.h"

namespace fake_tensor::dispatch {
namespace {

using c10::utils::get_env;

constexpr std::string_view kNotModelled =
    "roundup_power2_divisions garbage_collection_threshold per_process_memory_fraction";

int64_t mebibytes_in(const std::string& option, const std::string& value, int64_t least) {
  int32_t count = 0;
  TORCH_CHECK_VALUE(absl::SimpleAtoi(value, &count) && count * kMiB >= least,
                    "PYTORCH_ALLOC_CONF: ", option, " must be a whole number of at least ",
                    least / kMiB, ", but is '", value, "'");
  return count * kMiB;
}

// ":4096:2:16:8" stands for two buffers of 4096 KiB and eight of 16 KiB.
std::optional<int64_t> configured_blas_workspace() {
  const std::vector<std::string> words =
      absl::StrSplit(get_env("CUBLAS_WORKSPACE_CONFIG").value_or(""), ':', absl::SkipEmpty());
  std::optional<int64_t> total;
  for (size_t at = 0; at + 1 < words.size(); at += 2) {
    int32_t size = 0;
    int32_t count = 0;
    if (!absl::SimpleAtoi(words[at], &size) || !absl::SimpleAtoi(words[at + 1], &count)) break;
    total = total.value_or(0) + std::clamp<int64_t>(int64_t{size} * count, 0, 1 << 30) * 1024;
  }
  return total;
}

}  // namespace

AllocatorSettings::AllocatorSettings(int capability)
    : blas_workspace(
          configured_blas_workspace().value_or(capability >= 90 ? 32 * kMiB : 8 * kMiB + kMiB / 8)),
      keeps_workspaces(compat::kTorchMinor < 16 ||
                       c10::utils::check_env("TORCH_CUBLAS_WORKSPACE_CACHE") == true) {
  int32_t kibibytes = 0;
  if (absl::SimpleAtoi(get_env("CUBLASLT_WORKSPACE_SIZE").value_or(""), &kibibytes)) {
    blas_lt_workspace = std::max(kibibytes, 0) * int64_t{1024};
  }
  // The older name wins.
  parse(get_env("PYTORCH_CUDA_ALLOC_CONF").value_or(get_env("PYTORCH_ALLOC_CONF").value_or("")));
}

void AllocatorSettings::parse(std::string_view options) {
  AllocatorSettings next = *this;
  next.text = options;
  next.max_split_size = kUnlimited;
  const std::string compact = absl::StrReplaceAll(next.text, {{" ", ""}, {"\t", ""}});
  for (const auto item : absl::StrSplit(compact, ',', absl::SkipEmpty())) {
    const auto [option, value] =
        std::pair<std::string, std::string>(absl::StrSplit(item, absl::MaxSplits(':', 1)));
    if (option == "expandable_segments") {
      TORCH_CHECK_VALUE(value == "True" || value == "False",
                        "PYTORCH_ALLOC_CONF: expandable_segments must be True or False, but is '",
                        value, "'");
      next.expandable_segments = value == "True";
    } else if (option == "large_segment_size_mb") {
      next.max_non_split_rounding = next.large_segment = mebibytes_in(option, value, 11 * kMiB);
    } else if (option == "max_split_size_mb") {
      next.max_split_size = mebibytes_in(option, value, next.large_segment);
    } else if (option == "max_non_split_rounding_mb") {
      next.max_non_split_rounding = mebibytes_in(option, value, next.large_segment);
    } else if (meta::lists(kNotModelled, option) || value == "cudaMallocAsync") {
      TORCH_WARN("PYTORCH_ALLOC_CONF: the fake mode does not model ", option,
                 ", so its figures of memory are those of a run without it.");
    } else {
      TORCH_CHECK_VALUE(!value.empty(), "PYTORCH_ALLOC_CONF: expected option:value, but found '",
                        option, "'");
    }
  }
  *this = std::move(next);
}

}  // namespace fake_tensor::dispatch
