#include "dispatch/distributed/backend.h"

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "dispatch/device/machine.h"
#include "dispatch/distributed/collectives.h"
#include "dispatch/distributed/work.h"

namespace fake_tensor::dispatch {
namespace {

using at::Tensor;
using c10d::ReduceOp;
using Tensors = std::vector<Tensor>;
using Lists = std::vector<Tensors>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;

constexpr int64_t kNcclBufferBytes = int64_t{4} << 20;

const Tensor& only(const Tensors& tensors) {
  TORCH_CHECK_VALUE(tensors.size() == 1, "Expecting one tensor only but got ", tensors.size());
  return tensors[0];
}

class VirtualBackend final : public c10d::Backend {
 public:
  VirtualBackend(std::string kind, std::unique_ptr<Channel> channel)
      : Backend(channel->rank, static_cast<int>(channel->members.size())),
        is_nccl_(kind == "nccl"),
        options_(c10::make_intrusive<Options>(std::move(kind))),
        channel_(std::move(channel)) {
    channel_->needs_own_gpus = is_nccl_;
    if (is_nccl_) channel_->buffered_bytes = kNcclBufferBytes;
  }

  // NOLINTNEXTLINE(readability-const-return-type)
  const std::string getBackendName() const override { return options_->backend; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return options_; }
  void setTimeout(std::chrono::milliseconds timeout) override { options_->timeout = timeout; }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return calls_; }
  void waitForPendingWorks() override {}
  void enableCollectivesTiming() override {}
  void shutdown() override { channel_->job->leave(channel_->name); }
  void abort() override { shutdown(); }

  bool supportsSplitting() const override { return true; }
  c10::intrusive_ptr<Backend> split(const StorePtr& /*store*/, const std::vector<int>& ranks,
                                    const c10::intrusive_ptr<Options>& /*options*/) override {
    const std::string name = c10::str(channel_->name, "/split ", splits_++, " from ", ranks.at(0));
    if (std::ranges::count(ranks, rank_) == 0) return {};
    return new_backend(channel_->job, options_->backend, name,
                       c10::fmap(ranks, [&](int each) { return channel_->members.at(each); }));
  }

  bool supportsCoalescing() const override { return is_nccl_; }
  void startCoalescing() override { coalesced_.emplace(); }
  WorkPtr endCoalescing() override {
    return CollectiveWork::of_all(channel_->job->mode,
                                  std::exchange(coalesced_, std::nullopt).value());
  }

  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    const auto root = static_cast<int>(options.rootRank);
    const Tensors all{only(tensors)};
    return run("broadcast", root == rank_ ? Tensors() : all, root == rank_ ? all : Tensors(),
               options.asyncOp, [&](auto& out, auto& in) {
                 collectives::broadcast(*channel_, (root == rank_ ? in : out)[0], root);
               });
  }

  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return reduce_each({only(tensors)}, options.reduceOp, std::nullopt, options.asyncOp);
  }
  WorkPtr allreduce_coalesced(Tensors& tensors,
                              const c10d::AllreduceCoalescedOptions& options) override {
    return reduce_each(tensors, options.reduceOp, std::nullopt, options.asyncOp);
  }
  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    return reduce_each({only(tensors)}, options.reduceOp, options.rootRank, options.asyncOp);
  }

  WorkPtr allgather(Lists& outputs, Tensors& inputs,
                    const c10d::AllgatherOptions& options) override {
    check_list(outputs.at(0), only(inputs), "all_gather");
    return run("all_gather", outputs[0], inputs, options.asyncOp, [&](auto& out, auto& in) {
      collectives::gather(*channel_, out, in[0], std::nullopt);
    });
  }
  WorkPtr _allgather_base(Tensor& output, Tensor& input,
                          const c10d::AllgatherOptions& options) override {
    Tensors outputs{output};
    Tensors inputs{input};
    return allgather_into_tensor_coalesced(outputs, inputs, options);
  }
  WorkPtr allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::AllgatherOptions& options) override {
    return run("all_gather", outputs, inputs, options.asyncOp, [&](auto& out, auto& in) {
      for (size_t index = 0; index < in.size(); ++index) {
        check_whole(out.at(index), in[index], "Output tensor size must be input_size * comm_size");
        collectives::gather(*channel_, {out[index]}, in[index], std::nullopt);
      }
    });
  }
  WorkPtr gather(Lists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override {
    const Tensors list = options.rootRank == rank_ ? outputs.at(0) : Tensors();
    if (options.rootRank == rank_) check_list(list, only(inputs), "gather", /*is_even=*/true);
    return run("gather", list, inputs, options.asyncOp, [&](auto& out, auto& in) {
      collectives::gather(*channel_, out, in[0], options.rootRank);
    });
  }
  WorkPtr scatter(Tensors& outputs, Lists& inputs, const c10d::ScatterOptions& options) override {
    const Tensors list = options.rootRank == rank_ ? inputs.at(0) : Tensors();
    if (options.rootRank == rank_) check_list(list, only(outputs), "scatter", /*is_even=*/true);
    return run("scatter", outputs, list, options.asyncOp, [&](auto& out, auto& in) {
      collectives::scatter(*channel_, out[0], in, options.rootRank);
    });
  }

  WorkPtr reduce_scatter(Tensors& outputs, Lists& inputs,
                         const c10d::ReduceScatterOptions& options) override {
    check_list(inputs.at(0), only(outputs), "reduce_scatter");
    check_op(options.reduceOp, outputs[0]);
    return run("reduce_scatter", outputs, inputs[0], options.asyncOp, [&](auto& out, auto& in) {
      collectives::reduce_scatter(*channel_, out[0], in, options.reduceOp);
    });
  }
  WorkPtr _reduce_scatter_base(Tensor& output, Tensor& input,
                               const c10d::ReduceScatterOptions& options) override {
    Tensors outputs{output};
    Tensors inputs{input};
    return reduce_scatter_tensor_coalesced(outputs, inputs, options);
  }
  WorkPtr reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::ReduceScatterOptions& options) override {
    return run("reduce_scatter", outputs, inputs, options.asyncOp, [&](auto& out, auto& in) {
      for (size_t index = 0; index < out.size(); ++index) {
        check_whole(in.at(index), out[index], "Input tensor size must be output_size * comm_size");
        check_op(options.reduceOp, out[index]);
        collectives::reduce_scatter(*channel_, out[index], {in[index]}, options.reduceOp);
      }
    });
  }

  WorkPtr alltoall(Tensors& outputs, Tensors& inputs,
                   const c10d::AllToAllOptions& options) override {
    TORCH_CHECK(std::ssize(outputs) == size_ && std::ssize(inputs) == size_,
                "Tensor list sizes must equal comm_size for all_to_all");
    check_dtypes(outputs, inputs[0]);
    return run("all_to_all", outputs, inputs, options.asyncOp,
               [&](auto& out, auto& in) { collectives::all_to_all(*channel_, out, in); });
  }
  WorkPtr alltoall_base(Tensor& output, Tensor& input, std::vector<int64_t>& output_splits,
                        std::vector<int64_t>& input_splits,
                        const c10d::AllToAllOptions& options) override {
    check_dtypes({output}, input);
    c10d::checkSplitSizes(output_splits, output, size_);
    c10d::checkSplitSizes(input_splits, input, size_);
    const auto pieces = [](const Tensor& flat, int64_t rows, std::vector<int64_t> splits) {
      for (int64_t& split : splits) split *= flat.numel() / std::max<int64_t>(rows, 1);
      return splits.empty() ? Tensors{flat} : flat.split_with_sizes(splits);
    };
    return run("all_to_all", {output}, {input}, options.asyncOp, [&](auto& out, auto& in) {
      collectives::all_to_all(*channel_, pieces(out[0], output.size(0), output_splits),
                              pieces(in[0], input.size(0), input_splits));
    });
  }

  // NCCL has no tags.
  WorkPtr send(Tensors& tensors, int receiver, int tag) override {
    return run("send", {}, {only(tensors)}, /*is_async=*/true, [&](auto& /*out*/, auto& in) {
      transfers_.push_back(channel_->send(in[0], receiver, is_nccl_ ? 0 : tag));
    });
  }
  WorkPtr recv(Tensors& tensors, int sender, int tag) override {
    return run("recv", {only(tensors)}, {}, /*is_async=*/true, [&](auto& out, auto& /*in*/) {
      transfers_.push_back(channel_->receive(out[0], sender, is_nccl_ ? 0 : tag));
    });
  }

  WorkPtr barrier(const c10d::BarrierOptions& options) override {
    const InsideBackend inside(channel_->job->mode);
    const c10::DeviceIndex index = !options.device_ids.empty()
                                       ? static_cast<c10::DeviceIndex>(options.device_ids[0])
                                   : bound_device_id_ ? bound_device_id_->index()
                                                      : current_device().device;
    const c10::Device device = is_nccl_ ? c10::Device(c10::kCUDA, index) : c10::Device(c10::kCPU);
    announce(device, /*is_async=*/false);
    collectives::barrier(*channel_, device);
    // NCCL's is an all-reduce, which the host waits for.
    if (is_nccl_) {
      Machine& machine = machine_of(*channel_->job->mode);
      if (size_ > 1)
        machine.allocator(index).connect(
            host().group_of != nullptr ? host().group_of(pg_uid_) : Group{size_}, 0);
      machine.races.synchronize(index);
      if (channel_->timing != nullptr) machine.clock.wait(*channel_->timing);
      machine.clock.block_host(machine.clock.ready(device));
    }
    return CollectiveWork::make(channel_->job->mode, {}, {});
  }
  void monitoredBarrier(const c10d::BarrierOptions& options, bool wait_for_all) override {
    is_nccl_ ? Backend::monitoredBarrier(options, wait_for_all)
             : static_cast<void>(barrier(options));
  }

 private:
  static void check_dtypes(const Tensors& tensors, const Tensor& like) {
    for (const Tensor& tensor : tensors) {
      TORCH_CHECK_TYPE(tensor.dtype() == like.dtype(), "Tensors must have identical type, but are ",
                       tensor.dtype(), " and ", like.dtype());
    }
  }

  void check_list(const Tensors& list, const Tensor& own, std::string_view op,
                  bool is_even = false) const {
    TORCH_CHECK(std::ssize(list) == size_, "tensor_list size must equal comm_size for ", op);
    check_dtypes(list, own);
    for (int rank = 0; rank < size_; ++rank) {
      TORCH_CHECK(list[rank].numel() == own.numel() || (rank != rank_ && !is_even), op,
                  ": this rank's tensor has ", own.numel(), " elements, and that for rank ", rank,
                  " has ", list[rank].numel());
    }
  }

  void check_whole(const Tensor& whole, const Tensor& part, std::string_view rule) const {
    check_dtypes({whole}, part);
    TORCH_CHECK_VALUE(whole.numel() == part.numel() * size_, rule, ", but ", whole.numel(),
                      " is not ", part.numel(), " * ", size_);
  }

  void check_op(const ReduceOp& op, const Tensor& tensor) const {
    const bool is_bitwise =
        op.op_ == ReduceOp::BAND || op.op_ == ReduceOp::BOR || op.op_ == ReduceOp::BXOR;
    TORCH_CHECK_VALUE(!is_bitwise || !is_nccl_, "Cannot use ReduceOp.",
                      op.op_ == ReduceOp::BAND  ? "BAND"
                      : op.op_ == ReduceOp::BOR ? "BOR"
                                                : "BXOR",
                      " with NCCL");
    TORCH_CHECK_TYPE(op.op_ != ReduceOp::AVG || tensor.scalar_type() != c10::kBool,
                     "Cannot use ReduceOp.AVG with boolean inputs");
    if (op.op_ != ReduceOp::PREMUL_SUM) return;
    TORCH_CHECK(is_nccl_, "Cannot use ReduceOp.PREMUL_SUM with Gloo");
    TORCH_CHECK_TYPE(tensor.is_floating_point() && tensor.itemsize() > 1,
                     "PreMulSum Data type must be half, float, bfloat16 or double");
  }

  // The elements in the order in which they lie in memory, as NCCL takes them.
  Tensor flat(const Tensor& tensor) const {
    if (tensor.layout() != c10::kStrided) {
      TORCH_CHECK_VALUE(!is_nccl_, "Tensors must be CUDA and dense");
      raise(Failure::kUnsupportedOperator,
            "Gloo's collectives on sparse fake tensors are not emulated. Use dense ones.");
    }
    if (is_nccl_) {
      TORCH_CHECK_VALUE(tensor.is_cuda(), "Tensors must be CUDA and dense");
      TORCH_CHECK(bound_device_id_.value_or(tensor.device()) == tensor.device(),
                  "Expected tensor on ", bound_device_id_.value_or(tensor.device()),
                  " but found tensor on ", tensor.device());
      TORCH_CHECK_VALUE(tensor.is_contiguous(tensor.suggest_memory_format()),
                        "Tensors must be contiguous");
      TORCH_CHECK_TYPE(
          tensor.scalar_type() != c10::kShort && tensor.scalar_type() != c10::kUInt16,
          "Input tensor data type is not supported for NCCL process group: ", tensor.scalar_type());
    }
    const bool is_in_order = is_nccl_ || tensor.is_contiguous();
    return is_in_order ? tensor.as_strided({tensor.numel()}, {1}) : tensor.contiguous().view(-1);
  }

  WorkPtr reduce_each(const Tensors& tensors, const ReduceOp& op, std::optional<int> root,
                      bool is_async) {
    return run("all_reduce", tensors, {}, is_async, [&](auto& out, auto& /*in*/) {
      for (const Tensor& values : out) {
        check_op(op, values);
        collectives::reduce(*channel_, values, op, root);
      }
    });
  }

  void announce(c10::Device device, bool is_async) {
    Machine& machine = machine_of(*channel_->job->mode);
    const bool is_timed = device.is_cuda() && machine.has_clock();
    channel_->timing = is_timed ? machine.clock.announce(device, is_async) : nullptr;
  }

  // An asynchronous call runs on the group's own stream, and keeps its tensors from being reused.
  Races::Progress launch(std::string_view op, const Tensors& outputs, const Tensors& inputs,
                         bool is_async) {
    const Tensor& first = outputs.empty() ? inputs.at(0) : outputs[0];
    if (!channel_->job->mode->computes || !first.is_cuda()) return {};
    if (CudaGraph::being_captured() != nullptr) {
      raise(Failure::kUnsupportedOperator,
            c10::str(op, ": a collective in a CUDA graph cannot be computed without a GPU."));
    }
    Races& races = machine_of(*channel_->job->mode).races;
    const c10::Stream current = current_stream(first.device());
    const c10::Stream stream =
        is_async ? c10::Stream(c10::Stream::UNSAFE, first.device(), stream_) : current;
    races.wait(stream, races.record(current));
    for (const Tensors* list : {&inputs, &outputs}) {
      for (const Tensor& tensor : *list) races.launch(tensor, stream, list == &outputs, op);
    }
    return races.record(stream);
  }

  WorkPtr run(std::string_view op, const Tensors& outputs, const Tensors& inputs, bool is_async,
              c10::function_ref<void(const Tensors&, const Tensors&)> collective) {
    const InsideBackend inside(channel_->job->mode);
    const auto flatten = [&](const Tensor& tensor) { return flat(tensor); };
    const Tensors flat_outputs = c10::fmap(outputs, flatten);
    const Tensors flat_inputs = c10::fmap(c10::fmap(inputs, flatten), with_known_padding);
    Races::Progress progress = launch(op, outputs, inputs, is_async);
    announce((outputs.empty() ? inputs.at(0) : outputs[0]).device(), is_async);
    collective(flat_outputs, flat_inputs);
    ++calls_;
    for (size_t index = 0; index < outputs.size(); ++index) {
      if (flat_outputs[index].is_alias_of(outputs[index])) continue;
      TORCH_CHECK(transfers_.empty(), "tensor must be contiguous");
      outputs[index].copy_(flat_outputs[index].view(outputs[index].sizes()));
    }
    auto work = CollectiveWork::make(channel_->job->mode, outputs.empty() ? inputs : outputs,
                                     std::move(progress), std::exchange(transfers_, {}));
    work->timing = channel_->timing;
    if (coalesced_) coalesced_->push_back(work);
    return work;
  }

  static inline std::atomic<c10::StreamId> streams_made_ = 0;

  const bool is_nccl_;
  const c10::intrusive_ptr<Options> options_;
  const std::unique_ptr<Channel> channel_;
  const c10::StreamId stream_ = --streams_made_;
  uint64_t calls_ = 0;
  int splits_ = 0;
  std::vector<Channel::Transfer> transfers_;  // of the call that is being made
  std::optional<std::vector<c10::intrusive_ptr<CollectiveWork>>> coalesced_;
};

}  // namespace

c10::intrusive_ptr<c10d::Backend> new_backend(std::shared_ptr<Job> job, std::string kind,
                                              std::string group, std::vector<int> members) {
  return c10::make_intrusive<VirtualBackend>(
      std::move(kind),
      std::make_unique<Channel>(std::move(job), std::move(group), std::move(members)));
}

}  // namespace fake_tensor::dispatch
