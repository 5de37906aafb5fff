#include "fake_tensor/distributed.h"

#include <numeric>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "dispatch/distributed/backend.h"

namespace fake_tensor {

c10::intrusive_ptr<c10d::Backend> make_nccl_backend(c10d::Store& store, int rank, int size) {
  TORCH_CHECK(dispatch::is_faking(), "make_nccl_backend needs a FakeTensorMode");
  TORCH_CHECK_VALUE(rank >= 0 && rank < size, "make_nccl_backend: there is no rank ", rank,
                    " among ", size);
  std::vector<int> members(size);
  std::iota(members.begin(), members.end(), 0);
  auto job = std::make_shared<dispatch::Job>(dispatch::outlasting_store(store, rank, size), rank);
  return dispatch::new_backend(std::move(job), "nccl", "world", std::move(members));
}

}  // namespace fake_tensor
