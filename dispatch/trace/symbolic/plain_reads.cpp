#include "dispatch/trace/symbolic/plain_reads.h"

#include <ATen/ops/add_ops.h>
#include <ATen/ops/batch_norm_ops.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "dispatch/trace/symbolic/dimensions.h"
#include "dispatch/trace/symbolic/polynomial.h"

namespace fake_tensor::symbolic {
namespace {

// Add a module only after reading its source: it may compare sizes for equality, multiply them by
// constants, add constants, and pass them to operators in lists. tests/export runs each.
constexpr const char* kModules =
    " AdaptiveAvgPool2d AdaptiveAvgPool3d AdaptiveMaxPool2d AdaptiveMaxPool3d BCELoss "
    "BCEWithLogitsLoss GRU GRUCell HuberLoss LSTM LSTMCell LocalResponseNorm MSELoss "
    "MultiheadAttention NLLLoss RNN RNNCell SmoothL1Loss Transformer ";

// What an unverified call of sizes() gets for a dynamic size. Batch norm multiplies up to four of
// them.
constexpr int64_t kImpossibleSize = -12345;

// The site to verify gets the first two: too few for pooling, and too small for batch norm. The
// others are there for code that indexes without looking.
constexpr std::array<int64_t, 8> kOnes = {1, 1, 1, 1, 1, 1, 1, 1};
constexpr std::array kRefusals = {"Input dimension should be at least",
                                  "Expected more than 1 value per channel when training"};

// Leaves room for a module to multiply a code by a number of heads.
constexpr Number kLargestCode = 0x1p54L;

// F::interpolate gets a little less than this for a dynamic size, which a double rounds off. An
// integer formula of the user's may do so too, but not for two different remainders.
constexpr int64_t kRounded = -(int64_t{1} << 55);
// Other scale factors than multiples of its inverse are rounded in ways that integers cannot
// repeat.
constexpr int64_t kScaleDenominator = 1024;

constexpr const char* kBySize = "a plain integer, with size()";
constexpr const char* kBySizes = "a plain integer, with sizes()";

thread_local PlainReads* innermost_reads = nullptr;

Number coefficient_of(const Formula& term) {
  if (term->op == Op::kMul) return coefficient_of(term->left);
  return term->is_constant() ? term->constant : 1;
}

// Each product of dimensions gets a large arbitrary number. So the code of 2*batch is twice that of
// batch, as a module expects, and no size or other argument is a multiple of one.
Number code_of(const Formula& size) {
  if (size->is_constant()) return size->constant;
  if (size->op == Op::kAdd) return code_of(size->left) + code_of(size->right);
  if (size->op == Op::kSub) return code_of(size->left) - code_of(size->right);
  const Number coefficient = coefficient_of(size);
  const std::string product = simplified(Op::kFloorDiv, size, constant(coefficient))->text;
  return -coefficient * (0x1p32L + static_cast<uint32_t>(std::hash<std::string>()(product)));
}

bool is_impossible(const c10::IValue& value) {
  if (value.isList()) return std::ranges::any_of(value.toListRef(), is_impossible);
  return value.isInt() && value.toInt() == kImpossibleSize;
}

bool follows_a_check(const trace::BoxedCall& call) {
  return call.plan.signature.name.starts_with("adaptive_") ||
         (call.plan.is<at::_ops::batch_norm>() && call.arguments()[5].toBool());
}

// num_batches_tracked += 1
bool counts_a_batch(const trace::BoxedCall& call) {
  if (!call.plan.is<at::_ops::add__Scalar>()) return false;
  const at::Tensor& self = call.arguments()[0].toTensor();
  return self.dim() == 0 && self.scalar_type() == at::kLong;
}

}  // namespace

PlainReads::PlainReads(Runs runs, compat::CallSite site_to_verify)
    : outer_(std::exchange(innermost_reads, this)),
      runs_(runs),
      site_to_verify_(std::move(site_to_verify)) {}

PlainReads::~PlainReads() { innermost_reads = outer_; }

int64_t PlainReads::size(const c10::TensorImpl& tensor, int64_t dim) {
  const c10::SymInt size = tensor.sym_size(dim);
  const bool is_spatial =
      innermost_reads != nullptr && innermost_reads->continues_spatial_reads(tensor, dim);
  if (size.is_symbolic() && innermost_reads != nullptr && innermost_reads->admit_module()) {
    return innermost_reads->encode(size);
  }
  try {
    return static_cast<int64_t>(plain(formula_of(size), kBySize));
  } catch (const c10::ValueError&) {
    if (!is_spatial) throw;
    SpatialReads& reads = *innermost_reads->spatial_;
    if (!reads.error) reads = {&tensor, dim + 1, std::current_exception(), compat::call_site()};
    return kRounded - (reads.site == innermost_reads->site_to_verify_ ? 1 : 3);
  }
}

c10::IntArrayRef PlainReads::sizes(const c10::TensorImpl& tensor) {
  const c10::SymIntArrayRef sizes = tensor.sym_sizes_default();
  if (innermost_reads != nullptr && innermost_reads->admit_module()) {
    const auto encode = [](const c10::SymInt& size) { return innermost_reads->encode(size); };
    return *innermost_reads->answers_.insert(c10::fmap(sizes, encode)).first;
  }
  try {
    check_plain(sizes, kBySizes);
  } catch (const c10::ValueError&) {
    if (innermost_reads == nullptr) throw;
    return innermost_reads->open_read(tensor, std::current_exception());
  }
  return C10_AS_INTARRAYREF_SLOW(sizes);
}

bool PlainReads::admit_module() {
  if (in_operator()) return false;
  const std::string_view module = compat::calling_module();
  return !module.empty() && absl::StrContains(kModules, c10::str(" ", module, " "));
}

bool PlainReads::continues_spatial_reads(const c10::TensorImpl& tensor, int64_t dim) {
  if (in_operator()) return false;
  if (spatial_ && spatial_->tensor == &tensor && spatial_->next_dim == dim) {
    ++spatial_->next_dim;
    return true;
  }
  refuse_spatial_reads();
  // With no end of the run at which to throw, only the module may read.
  if (dim != 2 || (runs_ == Runs::kOnce && compat::calling_module() != "Upsample")) return false;
  spatial_ = {&tensor, dim + 1};
  return true;
}

void PlainReads::refuse_spatial_reads() {
  const std::optional<SpatialReads> reads = std::exchange(spatial_, std::nullopt);
  if (reads && reads->error) std::rethrow_exception(reads->error);
}

void PlainReads::close_spatial_reads(trace::BoxedCall& call) {
  const std::string& name = call.plan.signature.name;
  const std::span arguments = call.mutable_arguments();
  const bool resamples = absl::StrContains(name, "upsample_") || name == "adaptive_avg_pool2d";
  if (!spatial_->error || !resamples || !arguments[1].isIntList() ||
      arguments[0].toTensor().unsafeGetTensorImpl() != spatial_->tensor ||
      spatial_->next_dim != spatial_->tensor->dim() ||
      std::ssize(arguments[1].toIntVector()) != spatial_->next_dim - 2) {
    return refuse_spatial_reads();
  }
  std::vector<c10::SymInt> sizes;
  for (const int64_t scaled : arguments[1].toIntVector()) {
    const c10::SymInt size = spatial_->tensor->sym_size(std::ssize(sizes) + 2);
    constexpr int64_t kUnit = kRounded / kScaleDenominator;
    if (size.is_symbolic() && scaled < 0 && scaled % kUnit != 0 && call.plan.argument_count > 2 &&
        arguments.back().isDouble()) {
      spatial_.reset();
      TORCH_CHECK_VALUE(false, "interpolate scales the dynamic size ", size,
                        " by a factor that is no multiple of 1/", kScaleDenominator,
                        ". Call torch::", name,
                        "_symint with the sizes that you want, or leave this size static.");
    }
    if (size.is_symbolic() && (scaled >= 0 || scaled % kUnit != 0)) return refuse_spatial_reads();
    sizes.push_back(size.is_symbolic() ? size * (scaled / kUnit) / kScaleDenominator : scaled);
  }
  arguments[1] = c10::SymIntArrayRef(sizes);
  const SpatialReads reads = *std::exchange(spatial_, std::nullopt);
  if (reads.site == site_to_verify_) {
    open_.reset();
    throw WasLibtorchsCheck();
  }
  if (compat::calling_module() != "Upsample") unverified_.emplace(reads.site, reads.error);
}

int64_t PlainReads::encode(const c10::SymInt& size) {
  const Formula formula = formula_of(size);
  const Number code = code_of(formula);
  if (formula->is_constant() || std::abs(code) > kLargestCode) {
    return static_cast<int64_t>(plain(formula, kBySize));
  }
  return codes_.emplace(static_cast<int64_t>(code), formula).first->first;
}

c10::SymInt PlainReads::decode(int64_t number) const {
  for (const auto& [code, size] : codes_) {
    if (number != 0 && number % code == 0) return sym_int(size) * (number / code);
  }
  return number;
}

void PlainReads::decode_arguments(trace::BoxedCall& call) const {
  const std::span arguments = call.mutable_arguments();
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (!arguments[index].isIntList()) continue;
    std::vector<c10::SymInt> sizes;
    for (const int64_t number : arguments[index].toIntVector()) sizes.push_back(decode(number));
    const auto dynamic = std::ranges::find_if(sizes, &c10::SymInt::is_symbolic);
    if (dynamic == sizes.end()) continue;
    const c10::TypePtr& type = call.plan.op.schema().arguments()[index].real_type();
    if (!absl::StrContains(type->str(), "SymInt")) plain(formula_of(*dynamic), kBySizes);
    arguments[index] = c10::SymIntArrayRef(sizes);
  }
}

c10::IntArrayRef PlainReads::open_read(const c10::TensorImpl& tensor, std::exception_ptr error) {
  // With no second run, only a BatchNorm module may read: it has just counted its batch.
  if (in_operator() || (runs_ == Runs::kOnce && !counted_a_batch_)) std::rethrow_exception(error);
  if (open_) refuse_open_read();
  open_ = {&tensor, compat::call_site(), std::move(error)};
  if (open_->site == site_to_verify_) return {kOnes.data(), 2};
  const auto answer = [](const auto& size) {
    return size.maybe_as_int().value_or(kImpossibleSize);
  };
  return *answers_.insert(c10::fmap(tensor.sym_sizes_default(), answer)).first;
}

void PlainReads::close_read(const trace::BoxedCall& call) {
  const auto arguments = call.arguments();
  if (open_->site == site_to_verify_ || !follows_a_check(call) ||
      arguments[0].toTensor().unsafeGetTensorImpl() != open_->tensor ||
      std::ranges::any_of(arguments, is_impossible)) {
    return refuse_open_read();
  }
  unverified_.emplace(open_->site, open_->error);
  open_.reset();
}

void PlainReads::refuse_open_read() {
  refuse_spatial_reads();
  if (open_) std::rethrow_exception(std::exchange(open_, std::nullopt)->error);
}

void PlainReads::rethrow(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (c10::Error& error) {
    const auto is_said = [&](const auto& text) { return absl::StrContains(error.msg(), text); };
    if (open_ && open_->site == site_to_verify_ && std::ranges::any_of(kRefusals, is_said)) {
      throw WasLibtorchsCheck();
    }
    refuse_open_read();
    for (const auto& [code, size] : codes_) {
      if (is_said(c10::str(code))) error.add_context(c10::str(code, " stands for ", size->text));
    }
    throw;
  } catch (...) {
    refuse_open_read();
    throw;
  }
}

void PlainReads::on_call(trace::BoxedCall& call) {
  if (in_operator()) return pass(call);
  if (spatial_) close_spatial_reads(call);
  if (open_) close_read(call);
  if (!codes_.empty()) decode_arguments(call);
  counted_a_batch_ = counts_a_batch(call);
  pass_operator(call);
}

}  // namespace fake_tensor::symbolic
