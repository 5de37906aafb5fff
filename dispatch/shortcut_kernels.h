#pragma once

namespace torch {
class Library;
}  // namespace torch

namespace fake_tensor::dispatch {

// Gives common operators a kernel that tries a shortcut.
void install_shortcut_kernels(torch::Library& aten_on_fake_key);

}  // namespace fake_tensor::dispatch
