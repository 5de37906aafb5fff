#pragma once

namespace torch {
class Library;
}  // namespace torch

namespace fake_tensor::dispatch {

// Gives a kernel to the views that are quicker to make than to look up. The interposer still gets
// the calls that are in any way odd.
void install_view_kernels(torch::Library& aten_on_fake_key);

}  // namespace fake_tensor::dispatch
