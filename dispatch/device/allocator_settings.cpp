#include "dispatch/device/allocator_settings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <c10/util/Exception.h>
#include <c10/util/env.h>

#include <algorithm>
#include <bit>

#include "dispatch/compat/version.h"
#include "meta_kernels/names.h"

namespace fake_tensor::dispatch {
namespace {

using c10::utils::get_env;

// The options that each release has added.
constexpr std::pair<int, std::string_view> kOptionsSince[] = {
    {9,
     "backend expandable_segments garbage_collection_threshold graph_capture_record_stream_reuse "
     "max_non_split_rounding_mb max_split_size_mb pinned_num_register_threads "
     "pinned_use_background_threads pinned_use_cuda_host_register pinned_use_hip_host_register "
     "release_lock_on_cudamalloc release_lock_on_hipmalloc roundup_power2_divisions"},
    {10, "per_process_memory_fraction pinned_reserve_segment_size_mb"},
    {11, "large_segment_size_mb"},
    {12, "pinned_free_catch_all throw_on_cudamalloc_oom"},
    {13, "pinned_max_cached_size_mb pinned_max_round_threshold_mb"},
    {15, "expandable_segments_reserve expandable_segments_reserve_by_class"},
};

void check_value(bool is_good, std::string_view option, std::string_view value,
                 std::string_view wanted) {
  TORCH_CHECK_VALUE(is_good, "PYTORCH_ALLOC_CONF: ", option, " must be ", wanted, ", but is '",
                    value, "'");
}

bool flag_in(const std::string& option, const std::string& value) {
  check_value(value == "True" || value == "False", option, value, "True or False");
  return value == "True";
}

double fraction_in(const std::string& option, const std::string& value) {
  double fraction = 0;
  check_value(absl::SimpleAtod(value, &fraction) && fraction >= 0 && fraction <= 1, option, value,
              "from 0 to 1");
  return fraction;
}

uint64_t power_of_two_in(const std::string& option, const std::string& value, bool may_be_zero) {
  uint64_t number = 0;
  const bool is_number = absl::SimpleAtoi(value, &number) && number < uint64_t{1} << 53;
  check_value(is_number && (number == 0 ? may_be_zero : std::has_single_bit(number)), option, value,
              "a power of two");
  return number;
}

// "4", or "[64:8,256:4,>:1]": 8 up to 128 MiB, none up to 256, then 4, and 1 from 512 on.
std::array<int64_t, 16> divisions_in(const std::string& option, const std::string& value) {
  std::array<int64_t, 16> divisions{};
  if (!value.starts_with('[')) {
    divisions.fill(static_cast<int64_t>(power_of_two_in(option, value, /*may_be_zero=*/false)));
    return divisions;
  }
  std::optional<size_t> last;
  for (const auto item : absl::StrSplit(value, absl::ByAnyChar("[,]"), absl::SkipEmpty())) {
    const auto [from, text] = std::pair<std::string, std::string>(absl::StrSplit(item, ':'));
    const auto count = static_cast<int64_t>(power_of_two_in(option, text, /*may_be_zero=*/true));
    if (from == ">") {
      std::fill(divisions.begin() + last.value_or(0) + 1, divisions.end(), count);
      continue;
    }
    const size_t index = std::min<size_t>(
        std::countr_zero(power_of_two_in(option, from, /*may_be_zero=*/false)), 15);
    std::fill(divisions.begin() + (last ? index : 0), divisions.begin() + index + 1, count);
    last = index;
  }
  return divisions;
}

// Splits at the commas outside brackets.
std::vector<std::string> items_in(std::string_view options) {
  std::vector<std::string> items(1);
  bool in_list = false;
  for (const char letter : options) {
    in_list = letter == '[' || (in_list && letter != ']');
    if (letter == ',' && !in_list) {
      items.emplace_back();
    } else if (!absl::ascii_isspace(letter)) {
      items.back() += letter;
    }
  }
  std::erase(items, "");
  return items;
}

int64_t mebibytes_in(const std::string& option, const std::string& value, int64_t least) {
  int32_t count = 0;
  check_value(absl::SimpleAtoi(value, &count) && count * kMiB >= least, option, value,
              c10::str("a whole number of at least ", least / kMiB));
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

AllocatorSettings::AllocatorSettings(int capability, int64_t capacity)
    : expandable_reserve(capacity + capacity / 8),
      blas_workspace(
          configured_blas_workspace().value_or(capability >= 90 ? 32 * kMiB : 8 * kMiB + kMiB / 8)),
      keeps_workspaces(compat::kKeepsWorkspaces ||
                       c10::utils::check_env("TORCH_CUBLAS_WORKSPACE_CACHE") == true),
      capacity_(capacity) {
  int32_t kibibytes = 0;
  if (absl::SimpleAtoi(get_env("CUBLASLT_WORKSPACE_SIZE").value_or(""), &kibibytes)) {
    blas_lt_workspace = std::max(kibibytes, 0) * int64_t{1024};
  }
  const auto generic =
      compat::kReadsGenericAllocConf ? get_env("PYTORCH_ALLOC_CONF") : std::nullopt;
  // The older name wins.
  parse(get_env("PYTORCH_CUDA_ALLOC_CONF").value_or(generic.value_or("")));
}

int64_t AllocatorSettings::division_of(int64_t bytes) const {
  const int power = std::bit_width(static_cast<uint64_t>(bytes) | 1) - 1;
  const int64_t count = divisions ? divisions->at(std::clamp(power - 20, 0, 15)) : 0;
  return count > 1 ? (int64_t{1} << power) / count : 0;
}

void AllocatorSettings::set(const std::string& option, const std::string& value) {
  const auto has_it = [&](const auto& release) {
    return release.first <= compat::kTorchMinor && meta::lists(release.second, option);
  };
  TORCH_CHECK_VALUE(std::ranges::any_of(kOptionsSince, has_it), "Unrecognized key '", option,
                    "' in PYTORCH_ALLOC_CONF: torch " TORCH_VERSION " has no such option.");
  if (option == "expandable_segments") {
    expandable_segments = flag_in(option, value);
  } else if (option == "expandable_segments_reserve") {
    const double unit = value.ends_with('G') ? 1024.0 * kMiB : static_cast<double>(capacity_);
    double amount = 0;  // PyTorch only logs a bad one
    if (absl::SimpleAtod(absl::StripSuffix(value, "G"), &amount) && amount > 0) {
      expandable_reserve =
          static_cast<int64_t>(std::min(amount * unit, 1.125 * static_cast<double>(capacity_)));
    }
  } else if (option == "large_segment_size_mb") {
    max_non_split_rounding = large_segment = mebibytes_in(option, value, 11 * kMiB);
  } else if (option == "max_split_size_mb") {
    max_split_size = mebibytes_in(option, value, large_segment);
  } else if (option == "max_non_split_rounding_mb") {
    max_non_split_rounding = mebibytes_in(option, value, large_segment);
  } else if (option == "roundup_power2_divisions") {
    divisions = divisions_in(option, value);
  } else if (option == "garbage_collection_threshold") {
    garbage_threshold = fraction_in(option, value);
    check_value(garbage_threshold > 0 && garbage_threshold < 1, option, value, "between 0 and 1");
  } else if (option == "per_process_memory_fraction") {
    memory_fraction = fraction_in(option, value);
  } else if (option == "throw_on_cudamalloc_oom") {
    throws_before_retry = flag_in(option, value);
  } else if (option == "backend") {
    check_value(value == "native" || value == "cudaMallocAsync", option, value,
                "native or cudaMallocAsync");
    if (value != "native") not_modelled = option + ":" + value;
  } else if (option == "graph_capture_record_stream_reuse") {
    if (flag_in(option, value)) not_modelled = option + ":" + value;
  } else if (option == "pinned_num_register_threads") {
    check_value(power_of_two_in(option, value, /*may_be_zero=*/false) <= 128, option, value,
                "at most 128");
  } else if (option.ends_with("_mb")) {
    mebibytes_in(option, value, option.starts_with("pinned_reserve") ? kMiB : 0);
  } else if (!option.ends_with("_by_class")) {  // only C++ gives a stream a class
    flag_in(option, value);
  }
}

void AllocatorSettings::parse(std::string_view options) {
  AllocatorSettings next = *this;
  next.text = options;
  // PyTorch resets these each time, and keeps the others.
  next.max_split_size = kUnlimited;
  next.max_non_split_rounding = large_segment;
  next.divisions.reset();
  next.garbage_threshold = 0;
  std::vector<std::string> items = items_in(options);
  // Other sizes are checked against this one.
  std::ranges::stable_partition(items,
                                [](auto& item) { return item.starts_with("large_segment"); });
  for (const std::string& item : items) {
    const auto [option, value] =
        std::pair<std::string, std::string>(absl::StrSplit(item, absl::MaxSplits(':', 1)));
    TORCH_CHECK_VALUE(!value.empty(), "PYTORCH_ALLOC_CONF: expected option:value, but found '",
                      option, "'");
    next.set(option, value);
  }
  if (next.not_modelled != not_modelled) {
    TORCH_WARN("PYTORCH_ALLOC_CONF: the fake mode does not model ", next.not_modelled,
               ", so its figures of memory are those of a run without it.");
  }
  *this = std::move(next);
}

}  // namespace fake_tensor::dispatch
