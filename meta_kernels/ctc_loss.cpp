// The CTC loss takes the lengths of its sequences as lists, or as tensors whose values may be
// unknown.
#include <numeric>

#include "meta_kernels/backends.h"

namespace fake_tensor::meta {
namespace {

using Lengths = std::optional<std::vector<int64_t>>;

Lengths lengths_in(const Call& call, const char* argument) {
  if (call.is_tensor(argument)) return call.data().integers_in(call.tensor(argument));
  const c10::DimVector lengths = call.integers(argument);
  return std::vector<int64_t>(lengths.begin(), lengths.end());
}

void check_sequences(const Call& call) {
  const Tensor& log_probs = check_rank(call, "log_probs", 3);
  const ScalarType labels = check_rank(call, "targets", 1, 2).scalar_type();
  TORCH_CHECK(log_probs.sym_numel() > 0, call.name(), ": log_probs tensor must not be empty");
  check_dtype(call, log_probs.scalar_type(), kFullFloats);
  TORCH_CHECK(labels == c10::kLong || labels == c10::kInt, call.name(),
              ": expected targets to have scalar type Long or Int, but got ", labels);
  TORCH_CHECK(call.integer("blank") >= 0 && call.integer("blank") < log_probs.sym_size(2),
              call.name(), ": blank must be in label range");
  for (const char* name : {"input_lengths", "target_lengths"}) {
    const bool is_tensor = call.is_tensor(name);
    TORCH_CHECK(!is_tensor || kIntegers.contains(call.tensor(name).scalar_type()), call.name(),
                ": ", name, " must be integral");
    const SymInt count = is_tensor ? call.tensor(name).sym_numel() : std::ssize(call.sizes(name));
    TORCH_CHECK(count == log_probs.sym_size(1), call.name(), ": ", name,
                " must be of size batch_size");
  }
}

// The longest of the lengths, where they are known.
std::optional<int64_t> longest(const Call& call, const char* argument, const SymInt& limit) {
  const Lengths lengths = lengths_in(call, argument);
  if (!lengths) return std::nullopt;
  const auto [least, most] = std::ranges::minmax(*lengths);
  TORCH_CHECK(least >= 0 && most <= limit, call.name(), ": Expected ", argument,
              " to have value at least 0 and at most ", limit, ", but got ",
              least < 0 ? least : most);
  return most;
}

void check_target_count(const Call& call) {
  const Tensor& targets = call.tensor("targets");
  if (targets.dim() == 2) {
    check_sizes(call, "targets", {call.tensor("log_probs").sym_size(1), targets.sym_size(1)});
  } else if (const Lengths lengths = lengths_in(call, "target_lengths")) {
    check_sizes(call, "targets", {std::reduce(lengths->begin(), lengths->end())});
  }
}

Results ctc_loss(const Call& call) {
  check_sequences(call);
  const ShapeRef sizes = call.tensor("log_probs").sym_sizes();
  const ScalarType dtype = call.tensor("log_probs").scalar_type();
  const SymInt room = call.tensor("targets").sym_size(-1);
  longest(call, "input_lengths", sizes[0]);
  const std::optional<int64_t> known = longest(call, "target_lengths", room);
  check_target_count(call);
  const SymInt labels = known ? SymInt(*known) : call.data().assume_size(room);
  return {dense({sizes[1]}, dtype), dense({sizes[1], sizes[0], 2 * labels + 1}, dtype)};
}

Spec log_probs_gradient(const Call& call) {
  check_sequences(call);
  return contiguous_like(call.tensor("log_probs"));
}

Results cudnn_ctc_loss(const Call& call) {
  Spec gradient = log_probs_gradient(call);
  return {dense({gradient.sizes[1]}, gradient.dtype), gradient};
}

bool cudnn_takes_arguments(const Call& call) {
  const Tensor& targets = call.tensor("targets");
  const auto is_int32 = [&](const char* name) {
    return !call.is_tensor(name) || call.tensor(name).scalar_type() == c10::kInt;
  };
  // Targets go where the lengths are: on the host with lists, on the device with tensors.
  return call.on_cuda() && cudnn_enabled(call) && call.integer("blank") == 0 &&
         call.self().dim() == 3 && call.self().scalar_type() == c10::kFloat && targets.dim() == 1 &&
         targets.is_cuda() == call.is_tensor("target_lengths") && is_int32("targets") &&
         is_int32("input_lengths") && is_int32("target_lengths");
}

// With unknown lengths the native kernel is chosen, which then reports that they are unknown.
bool cudnn_takes_lengths(const Call& call) {
  constexpr int64_t kTooManyLabels = 256;
  const Lengths inputs = lengths_in(call, "input_lengths");
  const Lengths targets = lengths_in(call, "target_lengths");
  const SymInt steps = call.self().sym_size(0);
  return inputs && targets &&
         std::ranges::all_of(*inputs, [&](int64_t length) { return length == steps; }) &&
         std::ranges::all_of(
             *targets, [&](int64_t length) { return length < kTooManyLabels && length <= steps; });
}

Results use_cudnn_ctc_loss(const Call& call) {
  return {c10::Scalar(cudnn_takes_arguments(call) && cudnn_takes_lengths(call))};
}

// The emulated GPU is not AMD's, but ctc_loss asks on every GPU.
Results use_miopen_ctc_loss(const Call& /*call*/) { return {c10::Scalar(false)}; }

constexpr std::string_view kLabels = "targets input_lengths target_lengths";

// The lengths, and where each target starts, go to the GPU. Lengths that are there come back first.
void ctc_scratch(const Call& call, Scratch& scratch) {
  reads("input_lengths target_lengths")(call, scratch);
  const int64_t batch = call.tensor("log_probs").size(1);
  Temporary kept;
  scratch.repeat(3, [&] { kept += scratch.upload(8 * batch); });
  if (call.has("log_alpha")) kept += scratch.like(call.tensor("log_alpha"));
  scratch.results({1, 0});
  // For a large problem, the gradient of the blank label comes from a logsumexp over its states.
  const Geometry input = call.tensor("log_probs");
  const int64_t work = 2 * input.sizes[0] + 24 * batch / 10 + 2 * input.sizes[2] / 10;
  if (!call.has("log_alpha") || work <= 450) return;
  const int64_t totals = input.sizes[0] * batch * input.item_size();
  const int64_t blanks = totals * (call.tensor("log_alpha").size(2) / 2 + 1);
  scratch.bytes({blanks, totals, totals, blanks});
}

const LayerRules kCtcLossRules = {
    {"_ctc_loss", ctc_loss, {.on_cpu = "targets"}, ctc_scratch},
    {"_ctc_loss.Tensor",
     ctc_loss,
     {.on_cpu = "targets", .anywhere = "input_lengths target_lengths"},
     ctc_scratch},
    {"_ctc_loss_backward", log_probs_gradient, {.on_cpu = kLabels}, ctc_scratch},
    {"_cudnn_ctc_loss", cudnn_ctc_loss, {.on_cpu = kLabels}},
    {"_use_cudnn_ctc_loss", use_cudnn_ctc_loss, {.anywhere = kLabels}},
    {"_use_miopen_ctc_loss", use_miopen_ctc_loss, {.anywhere = kLabels}},
};

}  // namespace
}  // namespace fake_tensor::meta
