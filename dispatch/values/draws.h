// Random draws on the CPU, from a private copy of the default generator.
//
// Modes share the copy, so that nested and later ones go on where a real run would. It is taken
// again when the real generator is seeded or has drawn. Before the real one next draws, it moves
// past the draws of the copy, unless their tensors are gone unread. Inside a mode, the default
// generator's seed and state are those of the copy.
#pragma once

#include "dispatch/core/call.h"

namespace fake_tensor::dispatch {

// Says which generator the recipe draws from. False when it cannot be given one.
bool attach_generator(const std::shared_ptr<Recipe>& recipe, Mode& mode);

// A copy of the private generator, after every draw so far.
at::Generator private_generator(Mode& mode);

// While one lives, the CPU's kernels on this thread draw for this generator, and not from the
// default one. One of a GPU is not moved on. An undefined one changes nothing.
class DrawingFor {
 public:
  explicit DrawingFor(const at::Generator& generator);
  ~DrawingFor();
  DrawingFor(const DrawingFor&) = delete;
  DrawingFor& operator=(const DrawingFor&) = delete;

 private:
  const at::Generator* outer_;
  at::Generator own_;
};

// From now on the real generator's state is that after the draws so far, also when it is only read.
void note_materialized();

// Runs `code`, and gives whether it drew from the real generator, which is then put back.
bool undo_real_draws(c10::function_ref<void()> code);

}  // namespace fake_tensor::dispatch
