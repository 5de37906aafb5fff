// How the ranks of one group show each other what they call, and hand over their tensors.
//
// Values travel if they are known and cheap to compute. Any other tensor arrives unknown.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>

#include "dispatch/device/clock.h"
#include "dispatch/distributed/job.h"

namespace fake_tensor::dispatch {

// What one rank brings to a collective.
struct Part {
  at::Tensor values;              // one dimension. Undefined if the rank sends nothing.
  std::vector<int64_t> splits{};  // in an uneven all_to_all, the elements for each rank
  std::string line{};             // of another rank, as " at train.py:7"
};

// By rank in the group. A rank that does not run is taken to be like the first that does.
struct Parts : std::map<int, Part> {
  const Part& of(int rank) const { return contains(rank) ? at(rank) : begin()->second; }
};

struct Collective {
  // All ranks must agree on it, as on "all_reduce (SUM) of 4 Float".
  std::string what;
  // This rank's tensor, for the dtype and the device of what arrives.
  at::Tensor like;
  // The one rank that sends, if only one does.
  std::optional<int> root{};
};

class Channel {
 public:
  // `members` has the job's rank for each of the group's.
  Channel(std::shared_ptr<Job> its_job, std::string its_name, std::vector<int> its_members);

  // Waits for the members that run. Throws if one of them calls something else.
  Parts exchange(const Collective& collective, Part own);

  // A transfer between two ranks. It is announced at once, and `finish` waits for the other side.
  struct Transfer {
    std::function<bool()> is_ready;
    std::function<void()> finish;
  };
  Transfer send(const at::Tensor& values, int receiver, int tag);
  Transfer receive(const at::Tensor& values, int sender, int tag);

  const std::shared_ptr<Job> job;
  const std::string name;
  const std::vector<int> members;
  const int rank;
  // Of the call that is being made, or null if the machine has no clock for it.
  std::shared_ptr<Clock::Collective> timing;
  // NCCL refuses two ranks on one GPU.
  bool needs_own_gpus = false;
  // NCCL's buffers take a message of this size before its receiver is there.
  int64_t buffered_bytes = INT64_MAX;

 private:
  const std::vector<int>& participants(const std::string& call, const Collective& collective);
  std::string next_key(int sender, int receiver, int tag, bool is_sender);

  int64_t calls_ = 0;
  std::map<std::tuple<int, int, int, bool>, int64_t> transfers_;
  std::vector<int> participants_;
  c10::intrusive_ptr<c10d::Backend> gloo_;
};

// A pickled object is padded to the size of the largest, with whatever the memory held. This gives
// it zeros there, since only a tensor that is all known travels. Others are returned as they are.
at::Tensor with_known_padding(const at::Tensor& values);

// "4 Float"
std::string describe_size(const at::Tensor& tensor);

}  // namespace fake_tensor::dispatch
