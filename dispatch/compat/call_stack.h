// Finds out from the thread's stack which code has called us. The `forward` of a torch::nn module
// is neither virtual nor hooked, so there is no other way to tell that one is running.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace fake_tensor::compat {

// "LSTM", if this library was called from torch::nn::LSTMImpl::forward with only libtorch's
// compiled code in between. Otherwise empty, as it is for a module whose forward is in a header.
std::string_view calling_module();

// The same each time that one line of code calls an accessor of a tensor, inlined or not.
using CallSite = std::vector<uintptr_t>;
CallSite call_site();

}  // namespace fake_tensor::compat
