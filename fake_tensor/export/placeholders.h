// The record that lists the unknown tensors which a checkpoint or an archive leaves out.
#pragma once

#include <map>

#include "dispatch/core/host.h"
#include "fake_tensor/tensors.h"

namespace fake_tensor::archive {

// Decides for each fake tensor of one file whether it is written, left out or refused.
class Placeholders {
 public:
  using Sizes = std::map<std::string, size_t>;  // the bytes that each left-out record would have
  static constexpr const char* kRecord = "fake_tensor_unknown.json";

  // Nothing if the record is left out, or the file will be refused. A tensor of more than
  // `max_bytes` is left out even if its values are known, and with that limit so is one past the
  // bounds.
  std::optional<at::Tensor> values_to_write(const std::string& record, const at::Tensor& fake,
                                            size_t max_bytes = SIZE_MAX);

  // The text of kRecord, which is empty if nothing was left out. Raises instead if a tensor was
  // refused, and names those of `named` that use its storage.
  std::string finish(std::string_view op,
                     const std::function<internal::NamedTensors()>& named) const;

  // Raises outside a mode, where nothing could take the place of those records.
  static Sizes parse(std::string_view text, std::string_view op);

 private:
  Sizes left_out_;
  std::map<const c10::StorageImpl*, dispatch::Problem> refused_;
};

}  // namespace fake_tensor::archive
