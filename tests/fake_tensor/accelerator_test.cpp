// What libtorch's headers offer for CUDA, without the toolkit.
#include <ATen/DeviceAccelerator.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include "fake_tensor/fake_tensor.h"

#if __has_include(<ATen/accelerator/Graph.h>)
#include <ATen/accelerator/Graph.h>
#define FAKE_TENSOR_HAS_GRAPHS
#endif
#if __has_include(<cuda_runtime_api.h>) && __has_include(<c10/cuda/impl/cuda_cmake_macros.h>)
#include <torch/nn/parallel/data_parallel.h>
#define FAKE_TENSOR_HAS_CUDA_HEADERS
#endif

namespace fake_tensor {
namespace {

// Its name differs between releases.
constexpr auto kTiming = static_cast<c10::EventFlag>(1);

c10::Stream new_stream(c10::DeviceIndex index) {
  return c10::impl::VirtualGuardImpl(at::kCUDA).getNewStream({at::kCUDA, index});
}

TEST(Accelerator, EventsTimeTheWorkOfAStream) {
  const FakeTensorMode mode({.gpu = "H100"});
  const c10::Stream side = new_stream(0);
  c10::Event start(at::kCUDA, kTiming);
  c10::Event end(at::kCUDA, kTiming);
  const c10::StreamGuard on_side(side);
  EXPECT_EQ(at::accelerator::getCurrentStream(0), side);
  const at::Tensor x = at::ones({16384, 16384}, at::device(at::kCUDA).dtype(at::kHalf));
  start.record(side);
  x.mm(x);
  end.record(side);
  end.synchronize();
  // No H100 does more than 1,000 TFLOPs a second.
  EXPECT_GT(start.elapsedTime(end), 2 * std::pow(16384, 3) / 1e12);
  EXPECT_THROW(end.record(new_stream(1)), c10::Error);
}

#ifdef FAKE_TENSOR_HAS_GRAPHS
TEST(Accelerator, AGraphReplaysItsKernelsAndKeepsItsPool) {
  const FakeTensorMode mode({.compute_values = true});
  const at::Tensor x = at::ones({4}, at::kCUDA);
  at::accelerator::Graph graph;
  EXPECT_THROW(graph.capture_begin(), c10::Error);  // on the default stream
  const c10::Stream side = new_stream(0);
  at::accelerator::synchronizeDevice(0);
  const c10::StreamGuard on_side(side);
  graph.capture_begin();
  EXPECT_TRUE(side.is_capturing());
  x.add_(x * 2);
  graph.capture_end();
  graph.replay();
  graph.replay();
  EXPECT_EQ(x[0].item<float>(), 9);
  at::accelerator::emptyCache();
  const int64_t with_pool = mode.memory().reserved;
  graph.reset();
  at::accelerator::emptyCache();
  EXPECT_EQ(with_pool - mode.memory().reserved, 2 << 20);
  EXPECT_THROW(graph.replay(), c10::Error);
}
#endif

#ifdef FAKE_TENSOR_HAS_CUDA_HEADERS
TEST(Accelerator, DataParallelGivesTheResultsAndGradientsOfOneDevice) {
  torch::nn::Linear model(4, 3);
  const at::Tensor x = at::randn({6, 4});
  const at::Tensor wanted = model(x);
  const at::Tensor gradient = torch::autograd::grad({wanted.square().sum()}, {model->weight})[0];
  const FakeTensorMode mode({.devices = 2, .compute_values = true});
  model->to(at::kCUDA);
  const at::Tensor y = torch::nn::parallel::data_parallel(model, x.cuda());
  y.square().sum().backward();
  EXPECT_GT(mode.memory(1).peak_allocated, 0);
  EXPECT_TRUE(y.cpu().allclose(wanted, 1e-4, 1e-5));
  EXPECT_TRUE(model->weight.grad().cpu().allclose(gradient, 1e-4, 1e-5));
}
#endif

}  // namespace
}  // namespace fake_tensor
