// The insides of autograd's engine.
#pragma once

#include <c10/util/ArrayRef.h>
#include <c10/util/FunctionRef.h>

#include <optional>

struct _object;  // NOLINT(bugprone-reserved-identifier): Python's PyObject
namespace at {
class Tensor;
}  // namespace at

namespace fake_tensor::compat {

// The leaf whose gradient this thread is accumulating right now, or null.
const at::Tensor* leaf_being_accumulated();

// Whether this thread is running a node of a backward pass.
bool in_backward();
// That node's sequence number.
std::optional<uint64_t> running_node();

// What the engine's InputBuffer at this address holds so far of a node's gradient.
const at::Tensor& gradient_in(void* input_buffer, size_t position);

// Whether nothing else refers to the tensor or its storage, so that the engine may write to it.
bool is_only_owner(const at::Tensor& tensor);
// Null unless Python has seen the tensor.
_object* python_object_of(const at::Tensor& tensor);

// Autocast keeps this thread's casts of parameters until its outermost region ends.
void clear_autocast_cache();

// Has `around` run each backward pass, given its first gradients. It does nothing in Python, which
// has an engine of its own.
using AroundBackward = void(c10::ArrayRef<at::Tensor> gradients, c10::function_ref<void()> run);
void wrap_backward(AroundBackward* around);

// Starts a thread for each device that the engine sees now. It never starts any again.
void start_engine_threads();

}  // namespace fake_tensor::compat
