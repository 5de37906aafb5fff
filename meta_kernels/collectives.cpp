// What the operators of torch.distributed send. Their own kernels give their results.
#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

const Rules kCollectiveRules = {
    {"c10d::allreduce_ c10d::allreduce_coalesced_ _c10d_functional::all_reduce "
     "_c10d_functional::all_reduce_ _c10d_functional::all_reduce_coalesced "
     "_c10d_functional::all_reduce_coalesced_",
     kOwnKernel,
     {.traffic = Traffic::kAllReduce}},
    {"c10d::allgather_ c10d::_allgather_base_ c10d::allgather_coalesced_ "
     "c10d::allgather_into_tensor_coalesced_ c10d::reduce_scatter_ c10d::_reduce_scatter_base_ "
     "c10d::reduce_scatter_tensor_coalesced_ _c10d_functional::all_gather_into_tensor "
     "_c10d_functional::all_gather_into_tensor_out "
     "_c10d_functional::all_gather_into_tensor_coalesced _c10d_functional::reduce_scatter_tensor "
     "_c10d_functional::reduce_scatter_tensor_out "
     "_c10d_functional::reduce_scatter_tensor_coalesced",
     kOwnKernel,
     {.traffic = Traffic::kOthersParts}},
    {"c10d::alltoall_ c10d::alltoall_base_ c10d::gather_ c10d::gather_into_tensor_ c10d::scatter_ "
     "_c10d_functional::all_to_all_single _c10d_functional::gather _c10d_functional::scatter "
     "_dtensor::shard_dim_alltoall",
     kOwnKernel,
     {.traffic = Traffic::kOthersParts, .peers = INT_MAX}},
    {"c10d::broadcast_ c10d::reduce_ _c10d_functional::broadcast _c10d_functional::broadcast_ "
     "_c10d_functional::reduce",
     kOwnKernel,
     {.traffic = Traffic::kWhole}},
    {"c10d::send _c10d_functional::isend _c10d_functional::batch_p2p_ops",
     kOwnKernel,
     {.traffic = Traffic::kWhole, .peers = 1}},
    {"c10d::recv_ c10d::recv_any_source_ _c10d_functional::irecv",
     kOwnKernel,
     {.values = Values::kReceived, .traffic = Traffic::kWhole, .peers = 1}},
};

}  // namespace
}  // namespace fake_tensor::meta
