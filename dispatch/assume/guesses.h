// What unknown tensors are assumed to hold, so that all the answers about them agree.
//
// An unknown tensor is taken to be zeros, and positions such as topk's to be spread evenly. What is
// derived from those gets a second recipe, its guess, which only an assumption reads. So a loss of
// 0.0 is also finite, and the tokens of all experts add up. Guesses follow integers, masks and
// scalars, and end at a network's layers and weights.
#pragma once

#include "dispatch/values/follow.h"

namespace fake_tensor::dispatch {

// Whether a call with these sizes and dtypes may get a guess although no operand has one.
bool may_start_guess(const Call& call, const FreshTensors& fresh);

// To be called before the call's writes are followed. Null if its results are taken to be zeros.
std::shared_ptr<Recipe> record_guess(const Call& call, const FreshTensors& fresh);
void attach_guess(const std::shared_ptr<Recipe>& guess, const Call& call,
                  const FreshTensors& fresh);

// The values that an unknown tensor is assumed to have. They must not be written to.
at::Tensor guessed_values(const at::Tensor& tensor);

// Whether those may decide a size. Otherwise the upper bound is the safer answer.
bool guess_decides_size(const at::Tensor& tensor, const Mode& mode);

// Makes later answers agree with one that was given. `values` has one element or all of them.
void settle_guess(const at::Tensor& tensor, const at::Tensor& values);

}  // namespace fake_tensor::dispatch
