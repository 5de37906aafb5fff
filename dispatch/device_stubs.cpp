#include "dispatch/device_stubs.h"

namespace fake_tensor::dispatch {

void install_device_stubs() {}

}  // namespace fake_tensor::dispatch
