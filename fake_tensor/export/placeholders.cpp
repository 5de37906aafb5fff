#include "fake_tensor/export/placeholders.h"

#include <absl/strings/str_join.h>

#include <nlohmann/json.hpp>

#include "dispatch/core/host.h"
#include "dispatch/core/tensor.h"
#include "dispatch/values/evaluate.h"

namespace fake_tensor::archive {

constexpr int kVersion = 1;
constexpr size_t kMaxNamesShown = 20;

std::optional<at::Tensor> Placeholders::values_to_write(const std::string& record,
                                                        const at::Tensor& fake, size_t max_bytes) {
  const dispatch::Reading reading =
      fake.nbytes() <= max_bytes ? dispatch::read(fake) : dispatch::Reading();
  if (reading) return refused_.empty() ? std::optional(reading.tensor) : std::nullopt;
  const dispatch::Active active = dispatch::active();
  const auto& mode = active.entered ? *active.mode : *dispatch::fake_storage(fake)->mode();
  if (mode.options.save_unknown || fake.nbytes() > max_bytes) {
    left_out_[record] = fake.nbytes();
  } else {
    refused_[fake.storage().unsafeGetStorageImpl()] = reading.problem;
  }
  return std::nullopt;
}

std::string Placeholders::finish(std::string_view op,
                                 const std::function<internal::NamedTensors()>& named,
                                 std::string_view way_out) const {
  const nlohmann::json listing{{"version", kVersion}, {"records", left_out_}};
  if (refused_.empty()) return left_out_.empty() ? "" : listing.dump();
  std::vector<std::string> lines;
  for (const auto& [name, tensor] : named()) {
    if (!dispatch::is_fake(tensor)) continue;
    const auto found = refused_.find(tensor.storage().unsafeGetStorageImpl());
    if (found != refused_.end()) lines.push_back(c10::str(name, ": ", found->second));
  }
  if (lines.empty()) {
    for (const auto& [storage, problem] : refused_) lines.push_back("a tensor: " + problem);
  }
  if (lines.size() > kMaxNamesShown) {
    lines[kMaxNamesShown] = c10::str("and ", lines.size() - kMaxNamesShown, " more");
    lines.resize(kMaxNamesShown + 1);
  }
  dispatch::raise(
      dispatch::Failure::kUnknownValue,
      c10::str(op, ": nothing was written, because the values of these tensors are unknown:\n  ",
               absl::StrJoin(lines, "\n  "), "\n", way_out,
               " to save placeholders that only a mode can load."));
}

Placeholders::Sizes Placeholders::parse(std::string_view text, std::string_view op) {
  const auto listing = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  TORCH_CHECK_VALUE(listing.contains("version"), op, ": the record ", kRecord, " is damaged");
  TORCH_CHECK(listing["version"] <= kVersion, op,
              ": this file needs a newer release of fake_tensor");
  const auto sizes = listing.at("records").get<Sizes>();
  if (dispatch::active().entered) return sizes;
  dispatch::raise(dispatch::Failure::kUnknownValue,
                  c10::str(op, ": this file was saved with save_unknown=True, and ", sizes.size(),
                           " of its tensors have no values. Load it inside a FakeTensorMode."));
}

}  // namespace fake_tensor::archive
