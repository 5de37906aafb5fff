// What the rules for images and volumes share: (batch,) channels, then 1 to 3 spatial dimensions.
#pragma once

#include "meta_kernels/rule.h"

namespace fake_tensor::meta {

// The number of spatial dimensions, which the operator's name states: 2 for "avg_pool2d_backward".
int64_t spatial_rank(const Call& call);

// A list with one entry for each spatial dimension, each at least `least`. A single entry stands
// for all of them.
Shape per_dimension(const Call& call, const char* argument, int64_t rank, int64_t least);

// Throws unless the argument has channels and `rank` spatial dimensions, none of them empty.
void check_image(const Call& call, const char* argument, int64_t rank);

// The tensor's last `rank` sizes, and its sizes with others in their place.
ShapeRef spatial_sizes(const Tensor& tensor, int64_t rank);
Shape with_spatial_sizes(const Tensor& tensor, ShapeRef sizes);

// Throws unless `grad_output` has these sizes, and the dtype of `self`.
void check_gradient(const Call& call, ShapeRef output_sizes);

}  // namespace fake_tensor::meta
