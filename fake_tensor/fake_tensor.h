// Runs CUDA code on a machine with no GPU.
//
//   fake_tensor::FakeTensorMode mode;
//   model->to(torch::kCUDA);  // parameters report cuda:0, and nothing is allocated
//   model->forward(torch::randn({8, 3, 224, 224}, torch::kCUDA)).sum().backward();
#pragma once

#include "fake_tensor/errors.h"          // IWYU pragma: export
#include "fake_tensor/export.h"          // IWYU pragma: export
#include "fake_tensor/gpu.h"             // IWYU pragma: export
#include "fake_tensor/infer_outputs.h"   // IWYU pragma: export
#include "fake_tensor/ledgers.h"         // IWYU pragma: export
#include "fake_tensor/mode.h"            // IWYU pragma: export
#include "fake_tensor/modules.h"         // IWYU pragma: export
#include "fake_tensor/options.h"         // IWYU pragma: export
#include "fake_tensor/symbolic_sizes.h"  // IWYU pragma: export
#include "fake_tensor/tensor_spec.h"     // IWYU pragma: export
#include "fake_tensor/tensors.h"         // IWYU pragma: export
