// Computes known values, with the real CPU kernels.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <c10/core/InferenceMode.h>

#include "dispatch/core/host.h"
#include "dispatch/core/mode.h"

namespace fake_tensor::dispatch {

class FakeStorage;
struct Bytes;
struct Contents;
struct Geometry;

// While one lives, operators go straight to their real kernels, past every mode and transform.
class ComputingForReal {
 public:
  ComputingForReal();
  ~ComputingForReal();

  // Whether one lives on this thread, so that a real kernel runs for us and not for the user.
  static bool is_active();

 private:
  Scope suspended_{Scope::Kind::kSuspended, nullptr};
  c10::InferenceMode normal_tensors_{false};
  c10::impl::ForceDispatchKeyGuard keys_;
};

struct Reading {
  explicit operator bool() const { return tensor.defined(); }

  // On the CPU. It may share memory with a real weight or a kept result: copy it before writing.
  at::Tensor tensor;
  Problem problem{};
};

// A question about a value stays within the bounds on values, so that it never runs a model. A save
// also does work on weights that is past the bounds, and so does `materialize`, which keeps no
// large result.
enum class Effort : uint8_t { kBounded, kAny, kAnyOnce };

// The values of a tensor, fake or real, with its own sizes and strides.
Reading read(const at::Tensor& tensor, Effort effort = Effort::kBounded);
// All of a storage, as bytes.
Reading read(FakeStorage& storage, Effort effort);

Reading read(const Contents& contents, const Geometry& geometry, Effort effort = Effort::kBounded);

// All of a storage, some of which may be missing. Throws an UnknownValueError that names `op`.
Bytes bytes_of(const Contents& contents, std::string_view op);

// The values for a save. Throws an UnknownValueError that names `op` and the tensor.
at::Tensor values_to_save(std::string_view op, const std::string& name, const at::Tensor& tensor);

// Recipes are shared between threads, and computing one changes it.
Lock& recipes_lock();

// Whether the host computes this tensor from known data, with no parameter on the way.
bool is_host_data(const at::Tensor& tensor);

// Whether its values are known, and reading them takes about a millisecond at most.
bool is_cheap_to_read(const at::Tensor& tensor);

// Reading a weight pages in the checkpoint file that it is mapped from. This gives the pages back,
// so that a writer's resident memory does not grow to the size of the model.
void release_mapped_pages(const at::Tensor& fake);

// Computes and keeps the results of a recipe, or else its failure. That frees all that it depends
// on.
bool compute_now(const std::shared_ptr<Recipe>& recipe);

// Computes a recipe without keeping large results.
bool compute_once(const std::shared_ptr<Recipe>& recipe);

// The state that a random draw leaves.
std::optional<at::Generator> generator_after(const std::shared_ptr<Recipe>& draw);

}  // namespace fake_tensor::dispatch
