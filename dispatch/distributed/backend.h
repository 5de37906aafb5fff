// A c10d backend that stands in for NCCL, or for Gloo where that would meet fake tensors.
#pragma once

#include "dispatch/distributed/job.h"

namespace fake_tensor::dispatch {

// `kind` is "nccl" or "gloo". `group` tells it from the job's other groups, and `members` has the
// job's rank for each of its own.
c10::intrusive_ptr<c10d::Backend> new_backend(std::shared_ptr<Job> job, std::string kind,
                                              std::string group, std::vector<int> members);

}  // namespace fake_tensor::dispatch
