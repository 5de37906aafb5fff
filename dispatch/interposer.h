// Puts the mode between PyTorch's dispatcher and the devices.
#pragma once

namespace fake_tensor::dispatch {

// Registers the interposer and the virtual device. Cheap after the first call.
void install();
bool is_installed();

}  // namespace fake_tensor::dispatch
