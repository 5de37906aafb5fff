// Finds an operator's substitute, and has those that belong to no larger family.
#include "dispatch/values/cpu_substitutes.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/_ctc_loss.h>
#include <ATen/ops/_ctc_loss_backward.h>
#include <ATen/ops/_embedding_bag.h>
#include <ATen/ops/affine_grid_generator.h>
#include <ATen/ops/affine_grid_generator_backward.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/ctc_loss.h>
#include <ATen/ops/embedding_dense_backward.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/grid_sampler.h>
#include <ATen/ops/grid_sampler_2d_backward.h>
#include <ATen/ops/log_sigmoid.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/zeros.h>
#include <absl/container/flat_hash_map.h>

#include "dispatch/values/substitute.h"
#include "meta_kernels/names.h"

namespace fake_tensor::dispatch {
namespace substitutes {
namespace {

Tensors convolution(const Arguments& arguments) {
  const bool transposed = arguments.operator_has("transpose");
  const c10::SymInt groups = arguments.has("groups") ? arguments["groups"].toSymInt()
                                                     : arguments.tensor("self").sym_size(1);
  Tensor result = at::convolution_symint(
      arguments.tensor("self"), arguments.tensor("weight"), arguments["bias"].toOptional<Tensor>(),
      arguments.sizes("stride"), arguments.sizes("padding"), arguments.sizes("dilation"),
      transposed, transposed ? arguments.sizes("output_padding") : std::vector<c10::SymInt>{0},
      groups);
  if (const Tensor z = arguments.tensor("z"); z.defined()) {
    result = result.add(z, arguments["alpha"].toOptional<c10::Scalar>().value_or(1));
  }
  return {arguments.operator_has("relu") ? result.relu() : result};
}

Tensors grid_sampler(const Arguments& arguments) {
  return {at::grid_sampler(arguments.tensor("self"), arguments.tensor("grid"), /*bilinear*/ 0,
                           /*zeros*/ 0, /*align_corners=*/true)};
}

Tensors grid_sampler_backward(const Arguments& arguments) {
  const auto [input, grid] = at::grid_sampler_2d_backward(
      arguments.tensor("grad_output"), arguments.tensor("self"), arguments.tensor("grid"),
      /*bilinear*/ 0, /*zeros*/ 0, /*align_corners=*/true, {true, true});
  return {input, grid};
}

Tensors affine_grid(const Arguments& arguments) {
  const std::array sizes = {arguments.integer("N"), arguments.integer("C"), arguments.integer("H"),
                            arguments.integer("W")};
  if (arguments.has("grad")) {
    return {at::affine_grid_generator_backward(arguments.tensor("grad"), sizes,
                                               /*align_corners=*/true)};
  }
  return {at::affine_grid_generator(arguments.tensor("theta"), sizes, /*align_corners=*/true)};
}

std::vector<int64_t> lengths_in(const c10::IValue& argument) {
  if (!argument.isTensor()) return argument.toIntVector();
  const Tensor lengths = argument.toTensor().to(c10::kLong).contiguous();
  return {lengths.const_data_ptr<int64_t>(), lengths.const_data_ptr<int64_t>() + lengths.numel()};
}

Tensors ctc_loss(const Arguments& arguments) {
  return {at::ctc_loss(arguments.tensor("log_probs"), arguments.tensor("targets"),
                       lengths_in(arguments["input_lengths"]),
                       lengths_in(arguments["target_lengths"]), arguments["blank"].toInt(),
                       at::Reduction::None, arguments["zero_infinity"].toBool())};
}

// cuDNN takes the softmax of its input, and gives the gradient with the loss.
Tensors ctc_loss_and_gradient(const Arguments& arguments) {
  const Tensor log_probs = arguments.tensor("log_probs").log_softmax(2);
  const Tensor targets = arguments.tensor("targets");
  const std::vector<int64_t> inputs = lengths_in(arguments["input_lengths"]);
  const std::vector<int64_t> labels = lengths_in(arguments["target_lengths"]);
  const int64_t blank = arguments.integer("blank");
  const bool zero_infinity = arguments.flag("zero_infinity");
  const auto [loss, alpha] =
      at::_ctc_loss(log_probs, targets, inputs, labels, blank, zero_infinity);
  return {loss, at::_ctc_loss_backward(loss.new_ones(loss.sizes()), log_probs, targets, inputs,
                                       labels, loss, alpha, blank, zero_infinity)};
}

// Here `p` is the probability of keeping an element.
Tensors fused_dropout(const Arguments& arguments) {
  const Tensor self = arguments.tensor("self");
  const Tensor mask = self.new_empty(self.sizes(), c10::kByte).bernoulli_(arguments.real("p"));
  return {self * mask / arguments.real("p"), mask};
}

Tensors masked_scale(const Arguments& arguments) {
  return {arguments.tensor("self") * arguments.tensor("mask") * arguments.real("scale")};
}

// CUDA has no buffer between forward and backward.
Tensors log_sigmoid(const Arguments& arguments) {
  const Tensor self = arguments.tensor("self");
  if (!arguments.has("grad_output")) return {at::log_sigmoid(self)};
  return {arguments.tensor("grad_output") * (-self).sigmoid()};
}

// CUDA always gives the bag of each index and the size of each bag. The last bag takes all the
// indices that are left.
Tensors embedding_bag(const Arguments& arguments) {
  const Tensor indices = arguments.tensor("indices");
  const Tensor offsets = arguments.tensor("offsets");
  const Tensor starts = arguments.flag("include_last_offset") ? offsets.slice(0, 0, -1) : offsets;
  const Tensor weight = arguments.tensor("weight");
  const int64_t padding = arguments.integer("padding_idx");
  const Tensor sizes = at::zeros(offsets.sizes(), c10::kLong);
  const Tensor positions = at::arange(indices.size(0), starts.options());
  if (starts.numel() == 0) return {weight.new_empty({0, weight.size(1)}), positions * 0, sizes};
  const auto results =
      at::_embedding_bag(weight, indices, starts, false, arguments.integer("mode"), false,
                         arguments.tensor("per_sample_weights"), false, padding);
  const Tensor bags = at::searchsorted(starts.contiguous(), positions, false, /*right=*/true) - 1;
  sizes.index_add_(0, bags, indices.ne(padding).to(c10::kLong));
  Tensor largest = std::get<3>(results);
  if (largest.dim() == 2)
    largest.masked_fill_(sizes.slice(0, 0, starts.numel()).eq(0).unsqueeze(1), -1);
  return {std::get<0>(results), bags, sizes, largest};
}

// With scale_grad_by_freq, the CPU's kernel divides by the frequencies of other indices.
Tensors embedding_bag_backward(const Arguments& arguments) {
  enum Mode : uint8_t { kSum, kMean, kMax };
  const int64_t mode = arguments.integer("mode");
  if (mode == kMax || !arguments.flag("scale_grad_by_freq") || arguments.flag("sparse")) {
    return run_kernel(arguments.plan, arguments.stack);
  }
  const Tensor bags = arguments.tensor("offset2bag");
  Tensor rows = arguments.tensor("grad").index_select(0, bags);
  if (mode == kMean) rows /= arguments.tensor("bag_size").index_select(0, bags).unsqueeze(1);
  if (arguments.has("per_sample_weights"))
    rows *= arguments.tensor("per_sample_weights").unsqueeze(1);
  return {at::embedding_dense_backward(rows, arguments.tensor("indices"),
                                       arguments.integer("num_weights"),
                                       arguments.integer("padding_idx"), true)};
}

// Only CUDA counts integers.
Tensors histogram(const Arguments& arguments) {
  const Tensor self = arguments.tensor("self");
  return {(self.is_floating_point() ? self : self.to(c10::kDouble))
              .histc(arguments.integer("bins"), arguments["min"].toScalar(),
                     arguments["max"].toScalar())};
}

// Only CUDA's takes complex numbers.
Tensors nansum(const Arguments& arguments) {
  const Tensor self = arguments.tensor("self");
  if (!self.is_complex()) return run_kernel(arguments.plan, arguments.stack);
  const auto dims =
      arguments["dim"].toOptional<std::vector<int64_t>>().value_or(std::vector<int64_t>());
  return {
      self.masked_fill(self.isnan(), 0)
          .sum(dims, arguments.flag("keepdim"), arguments["dtype"].toOptional<c10::ScalarType>())};
}

// For SVD, the driver is one of cuSOLVER's algorithms. For least squares CUDA has only "gels",
// which decides whether there are residuals.
Tensors with_driver_of_cpu(const Arguments& arguments) {
  torch::jit::Stack stack = arguments.stack;
  stack[arguments.plan.signature.position_of("driver")] =
      arguments.operator_has("lstsq") ? c10::IValue("gels") : c10::IValue();
  return run_kernel(arguments.plan, std::move(stack));
}

// For those that CUDA computes in float32, where their traits do not say so.
Tensors in_float32(const Arguments& arguments) {
  return run_kernel(arguments.plan, arguments.stack);
}

constexpr Substitute kOthers[] = {
    {"_pin_memory", nullptr,
     [](const Arguments& all) { return Tensors{all.tensor("self").clone()}; }},
    {"cudnn_convolution cudnn_convolution_transpose cudnn_convolution_relu "
     "cudnn_convolution_add_relu _conv_depthwise2d conv_depthwise3d",
     convolution, convolution},
    {"cudnn_grid_sampler", grid_sampler, grid_sampler},
    {"cudnn_grid_sampler_backward", grid_sampler_backward},
    {"cudnn_affine_grid_generator cudnn_affine_grid_generator_backward", affine_grid, affine_grid},
    {"_cudnn_ctc_loss", ctc_loss_and_gradient, ctc_loss},
    {"_fused_dropout", fused_dropout},
    {"_masked_scale", masked_scale},
    {"log_sigmoid_forward log_sigmoid_backward", log_sigmoid},
    {"_embedding_bag _embedding_bag_forward_only", embedding_bag},
    {"_embedding_bag_backward _embedding_bag_dense_backward", embedding_bag_backward},
    {"histc", histogram},
    {"nansum", nansum},
    {"_linalg_svd linalg_lstsq", with_driver_of_cpu},
    {"embedding_dense_backward _embedding_bag_per_sample_weights_backward _fused_adam_ "
     "_fused_adamw_ _fused_adagrad_ _fused_sgd_ col2im grid_sampler_2d grid_sampler_3d "
     "grid_sampler_2d_backward grid_sampler_3d_backward upsample_linear1d upsample_bilinear2d "
     "upsample_bicubic2d upsample_trilinear3d upsample_nearest1d_backward "
     "upsample_nearest2d_backward upsample_nearest3d_backward _upsample_nearest_exact1d_backward "
     "_upsample_nearest_exact2d_backward _upsample_nearest_exact3d_backward",
     in_float32},
};

// By the address of the operator's name, which the dispatcher keeps in one place.
using SubstituteIndex = absl::flat_hash_map<const c10::OperatorName*, const Substitute*>;

SubstituteIndex index_substitutes() {
  absl::flat_hash_map<std::string, const Substitute*> by_name;
  for (const auto table : {std::span<const Substitute>(kOthers), for_attention(),
                           for_normalization(), for_products(), for_recurrence()}) {
    for (const Substitute& substitute : table) {
      for (const std::string_view name : meta::names_in(substitute.operators)) {
        by_name[std::string("aten::").append(name)] = &substitute;
      }
    }
  }
  SubstituteIndex index;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    auto found = by_name.find(name.name);
    if (found == by_name.end()) found = by_name.find(name.name + "." + name.overload_name);
    if (found != by_name.end()) index[&dispatcher.findOp(name)->operator_name()] = found->second;
  }
  return index;
}

}  // namespace

const Substitute* substitute_for(const Plan& plan) {
  // Values are still computed while the process exits, so the index is never destroyed.
  static const auto& index = *new SubstituteIndex(index_substitutes());
  const auto found = index.find(&plan.op.operator_name());
  return found == index.end() ? nullptr : found->second;
}

Tensor Arguments::blank_result(size_t index) const {
  const auto found = std::ranges::find(outputs, index, &Recipe::Output::index);
  if (found == outputs.end()) return {};
  return at::zeros(found->geometry.sizes, at::TensorOptions(found->geometry.dtype));
}

int64_t SeededDropout::draw_seed() { return at::empty({}, c10::kLong).random_().item<int64_t>(); }

SeededDropout::SeededDropout(double probability, int64_t seed) : probability_(probability) {
  if (is_active()) generator_ = at::detail::createCPUGenerator(seed);
}

Tensor SeededDropout::next_mask(const Tensor& like) {
  const double kept = 1 - probability_;
  return like.new_empty(like.sizes()).bernoulli_(kept, generator_).mul_(kept > 0 ? 1 / kept : 0);
}

}  // namespace substitutes

std::vector<at::Tensor> run_cpu_substitute(const Plan& plan, const torch::jit::Stack& arguments) {
  if (substituted_results(plan) == 0) return {};
  return substitutes::substitute_for(plan)->visible({plan, arguments});
}

size_t substituted_results(const Plan& plan) {
  const substitutes::Substitute* substitute = substitutes::substitute_for(plan);
  return substitute == nullptr || substitute->visible == nullptr ? 0 : substitute->visible_results;
}

}  // namespace fake_tensor::dispatch
