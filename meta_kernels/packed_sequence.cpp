#include <ATen/EmptyTensor.h>

#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

std::vector<int64_t> checked_lengths(const Call& call, const SymInt& steps, const SymInt& batch) {
  const Tensor& tensor = call.tensor("lengths");
  TORCH_CHECK(tensor.dim() == 1 && tensor.is_cpu() && tensor.scalar_type() == c10::kLong,
              "'lengths' argument should be a 1D CPU int64 tensor, but got ", tensor.dim(), "D ",
              tensor.device(), " ", tensor.scalar_type(), " tensor");
  check_sizes(call, "lengths", {batch});
  const std::optional<std::vector<int64_t>> known = call.data().integers_in(tensor);
  if (!known) {
    const int64_t longest = call.data().assume_size(steps).guard_int(__FILE__, __LINE__);
    return std::vector(batch.guard_int(__FILE__, __LINE__), longest);
  }
  TORCH_CHECK(known->back() > 0, call.name(), ": Length of all samples has to be greater than 0");
  TORCH_CHECK(std::ranges::is_sorted(*known, std::greater()), call.name(),
              ": `lengths` array must be sorted in decreasing order when `enforce_sorted` is True");
  return *known;
}

// A real tensor, because the composite operators that take it read it through a raw pointer.
Tensor batch_sizes(const std::vector<int64_t>& lengths) {
  Tensor sizes = at::detail::empty_cpu({lengths.front()}, c10::kLong);
  auto* const values = static_cast<int64_t*>(sizes.mutable_data_ptr());
  int64_t running = std::ssize(lengths);
  for (int64_t step = 0; step < lengths.front(); ++step) {
    while (lengths[running - 1] <= step) --running;
    values[step] = running;
  }
  return sizes;
}

Results pack_padded_sequence(const Call& call) {
  const Tensor& input = call.self();
  TORCH_CHECK(input.sym_numel() > 0, call.name(), ": Cannot pack empty tensors.");
  const int64_t time = call.flag("batch_first") ? 1 : 0;
  const SymInt steps = input.sym_size(time);
  const std::vector<int64_t> lengths = checked_lengths(call, steps, input.sym_size(1 - time));
  Shape sizes = shape_of(input.sym_sizes().slice(1));
  sizes[0] = 0;
  for (const int64_t length : lengths) sizes[0] += steps.min(length);
  return {dense(sizes, input.scalar_type()), batch_sizes(lengths)};
}

const Rules kPackedSequenceRules = {
    {"_pack_padded_sequence.default", pack_padded_sequence, {.on_cpu = "lengths"}}};

}  // namespace
}  // namespace fake_tensor::meta
