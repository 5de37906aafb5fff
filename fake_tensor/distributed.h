// A stand-in for c10d::ProcessGroupNCCL, whose ranks are processes or threads on this host.
//
//   fake_tensor::FakeTensorMode mode({.devices = 2, .compute_values = true});
//   auto backend = fake_tensor::make_nccl_backend(*store, rank, /*size=*/2);
//   backend->allreduce(tensors)->wait();
//
// Known values travel between the ranks. Where NCCL would hang, a call throws
// c10::DistBackendError.
#pragma once

#include <c10/util/intrusive_ptr.h>

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace fake_tensor {

// Every rank calls it, inside a mode, with a store that they all share.
c10::intrusive_ptr<c10d::Backend> make_nccl_backend(c10d::Store& store, int rank, int size);

}  // namespace fake_tensor
