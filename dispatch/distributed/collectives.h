// What each collective makes of the ranks' tensors. All tensors here have one dimension.
#pragma once

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "dispatch/distributed/channel.h"

namespace fake_tensor::dispatch::collectives {

using at::Tensor;
using Tensors = std::vector<Tensor>;

void broadcast(Channel& channel, const Tensor& values, int root);
// With no root, every rank gets the result.
void reduce(Channel& channel, const Tensor& values, const c10d::ReduceOp& op,
            std::optional<int> root);
void barrier(Channel& channel, c10::Device device);

// A list has either a tensor for each rank, or one that is divided evenly among them. That of
// `gather` and `scatter` is empty except at the root.
void gather(Channel& channel, const Tensors& outputs, const Tensor& input, std::optional<int> root);
void scatter(Channel& channel, const Tensor& output, const Tensors& inputs, int root);
void reduce_scatter(Channel& channel, const Tensor& output, const Tensors& inputs,
                    const c10d::ReduceOp& op);
void all_to_all(Channel& channel, const Tensors& outputs, const Tensors& inputs);

}  // namespace fake_tensor::dispatch::collectives
