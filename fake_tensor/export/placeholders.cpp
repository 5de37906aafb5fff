#include "fake_tensor/export/placeholders.h"

#include <nlohmann/json.hpp>

#include "dispatch/core/host.h"
#include "dispatch/core/tensor.h"
#include "dispatch/values/evaluate.h"

namespace fake_tensor::archive {

constexpr int kVersion = 1;

std::optional<at::Tensor> Placeholders::values_to_write(const std::string& record,
                                                        const at::Tensor& fake, size_t max_bytes) {
  if (dispatch::is_host_data(fake)) max_bytes = INT64_MAX;  // host data must stay known
  const auto effort = max_bytes >= INT64_MAX ? dispatch::Effort::kAny : dispatch::Effort::kBounded;
  const dispatch::Reading reading =
      fake.nbytes() <= max_bytes ? dispatch::read(fake, effort) : dispatch::Reading();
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
                                 const std::function<internal::NamedTensors()>& named) const {
  const nlohmann::json listing{{"version", kVersion}, {"records", left_out_}};
  if (refused_.empty()) return left_out_.empty() ? "" : listing.dump();
  dispatch::NamedProblems problems;
  for (const auto& [name, tensor] : named()) {
    if (!dispatch::is_fake(tensor)) continue;
    const auto found = refused_.find(tensor.storage().unsafeGetStorageImpl());
    if (found != refused_.end()) problems.emplace_back(name, found->second);
  }
  if (problems.empty()) {
    for (const auto& [storage, problem] : refused_) problems.emplace_back("a tensor", problem);
  }
  dispatch::raise_unknown(op, problems,
                          c10::str("So nothing was written. A mode with ",
                                   dispatch::spelled("Options::save_unknown", "save_unknown=True"),
                                   " saves placeholders, which only a mode can load."));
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
