// A graph as the JSON of torch.export's schema.
#pragma once

#include "dispatch/trace/capture/graph.h"

namespace fake_tensor::archive {

// Where a weight lies in the archive.
struct Payload {
  const capture::Weight* weight;
  std::string file;
  int64_t offset;
};

std::string program_json(const capture::Graph& graph);
std::string payloads_json(const std::vector<Payload>& payloads);

// The reverse of `payloads_json`.
struct StoredWeight {
  std::string name;
  std::string file;
  c10::ScalarType dtype;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  int64_t offset;
};
std::vector<StoredWeight> weights_in(std::string_view payloads);

}  // namespace fake_tensor::archive
