// Random draws into a tensor, or from a tensor of parameters. Parameters that are values in a
// tensor, such as a negative `std`, are not checked.

#include "meta_kernels/distribution.h"

#include "dispatch/compat/version.h"
#include "meta_kernels/cuda/primitives.h"
#include "meta_kernels/cuda/sorting.h"
#include "meta_kernels/pointwise.h"

namespace fake_tensor::meta {
namespace {

constexpr Dtypes kDiscrete = kReals | kWideUnsigned | c10::kBool;

bool holds(ScalarType dtype, int64_t value) {
  constexpr int64_t kLargestHalf = 65504;
  if (dtype == c10::kHalf) return value >= -kLargestHalf && value <= kLargestHalf;
  if (c10::isFloatingType(dtype)) return true;
  const bool is_signed = c10::isSignedType(dtype);
  const size_t bits = dtype == c10::kBool ? 1 : 8 * c10::elementSize(dtype) - (is_signed ? 1 : 0);
  const int64_t beyond = value >> std::min<size_t>(bits, 63);
  return beyond == 0 || (is_signed && beyond == -1);
}

Results drawn_in_place(const Call& call, Support support) {
  check_drawable(call, call.self().sym_sizes(), call.self().scalar_type(), support);
  return {Absent{}};
}

void check_positive(const Call& call, const char* parameter) {
  TORCH_CHECK(call.real(parameter) > 0, call.name(), "_ expects ", parameter, " > 0.0, but found ",
              parameter, "=", call.real(parameter));
}

// For distributions with one parameter that must be positive.
Rule scaled_by(const char* parameter) {
  return [parameter](const Call& call) {
    check_positive(call, parameter);
    return drawn_in_place(call, kFloats);
  };
}

Results cauchy(const Call& call) {
  check_positive(call, "sigma");
  check_dtype(call, call.self().scalar_type(), kFloats);
  return {Absent{}};
}

Results geometric(const Call& call) {
  const double p = call.real("p");
  TORCH_CHECK(p > 0 && p < 1, "geometric_ expects p to be in (0, 1), but got p=", p);
  return drawn_in_place(call, kReals);
}

Results uniform(const Call& call) {
  const double from = call.real("from");
  const double to = call.real("to");
  TORCH_CHECK(from <= to, "uniform_ expects to return a [from, to) range, but found from=", from,
              " > to=", to);
  TORCH_CHECK(std::isfinite(to - from), "uniform_ expects a finite range, but found from=", from,
              " and to=", to);
  const ScalarType dtype = c10::toRealValueType(call.self().scalar_type());
  check_dtype(call, dtype, kFloats);
  for (const double bound : {from, to, to - from}) check_fits(bound, dtype);
  return {Absent{}};
}

Results random(const Call& call) {
  if (call.has("to")) {
    check_integer_range(call, call.has("from") ? call.size("from") : 0, call.size("to"),
                        call.self().scalar_type());
  } else if (call.has("from") && call.integer("from") < std::numeric_limits<int64_t>::max()) {
    check_integer_range(call, call.size("from"), call.size("from") + 1, call.self().scalar_type());
  }
  return drawn_in_place(call, kDiscrete);
}

Results normal(const Call& call) {
  TORCH_CHECK(call.is_tensor("std") || call.real("std") >= 0,
              "normal expects std >= 0.0, but found std ", call.real("std"));
  if (call.in_place()) return drawn_in_place(call, continuous_dtypes());
  if (call.has("size")) return Results::from_libtorch();

  const Operand mean = call.tensor("mean");
  const Operand deviation = call.tensor("std");
  TORCH_CHECK(!c10::isComplexType(deviation.dtype),
              "normal expects standard deviation to be non-complex");
  const ScalarType given = mean.defined() ? mean.dtype : deviation.dtype;
  // A number for `std` is first expanded to the sizes that `out=` has.
  const bool expands = call.has_out() && !deviation.defined();
  Spec spec = dense(broadcast(mean.sizes, expands ? call.out().sym_sizes() : deviation.sizes),
                    call.has_out() ? call.out().scalar_type() : given);
  check_drawable(call, spec.sizes, spec.dtype, continuous_dtypes());
  return spec;
}

Results bernoulli(const Call& call) {
  const Tensor& self = call.self();
  const Tensor& target = call.has_out() ? call.out() : self;
  const Tensor& probabilities = call.has("p") ? call.tensor("p") : self;
  Spec spec = dense(self.sym_sizes(), target.scalar_type());
  check_drawable(call, spec.sizes, spec.dtype, kOrdered);
  if (probabilities.defined()) {
    if (self.sym_numel().maybe_as_int() == 0) return spec;
    check_dtype(call, probabilities.scalar_type(), kFloats);
    return dense(broadcast(spec.sizes, probabilities.sym_sizes()), spec.dtype);
  }
  const double p = call.real("p");
  TORCH_CHECK(p >= 0 && p <= 1, "bernoulli_ expects p to be in [0, 1], but got p=", p);
  return spec;
}

Results multinomial(const Call& call) {
  const Tensor& weights = call.self();
  TORCH_CHECK(weights.dim() == 1 || weights.dim() == 2, "prob_dist must be 1 or 2 dim");
  TORCH_CHECK(
      weights.is_floating_point(),
      "multinomial only supports floating-point dtypes for input, got: ", weights.scalar_type());
  Shape sizes = shape_of(weights);
  const SymInt samples = call.size("num_samples");
  TORCH_CHECK(samples > 0, "multinomial: cannot sample n_sample <= 0 samples");
  TORCH_CHECK(call.flag("replacement") || samples <= sizes.back(),
              "cannot sample n_sample > prob_dist.size(-1) samples without replacement");
  const bool takes_any_number = call.on_cuda() && compat::kMultinomialTakesAnyNumber;
  TORCH_CHECK(takes_any_number || sizes.back() <= 1 << 24,
              "multinomial: number of categories cannot exceed 2^24");
  sizes.back() = samples;
  return dense(sizes, c10::kLong);
}

// One value for each element of the parameters. The output starts out contiguous.
Rule per_parameter(Inputs inputs, Support support) {
  return [=](const Call& call) {
    Spec drawn = Pointwise{inputs, Promotion::kNone, support}.output(call);
    return preallocated(call, dense(call.self().sym_sizes(), drawn.dtype), drawn);
  };
}

// A key is two 64-bit words, after any batch dimensions.
Shape philox_key(const Call& call) {
  const Tensor& key = call.tensor("key");
  TORCH_CHECK(key.dim() > 0 && key.sym_size(-1) == 2 && key.scalar_type() == c10::kUInt64,
              call.name(), ": key must be uint64 of shape (*batch, 2), got ", key.scalar_type(),
              " of shape ", key.sym_sizes());
  return shape_of(key);
}

Results philox_split(const Call& call) {
  const SymInt splits = call.size("num_splits");
  TORCH_CHECK(splits > 0, call.name(), ": num_splits must be positive, got ", splits);
  return dense(joined({splits}, philox_key(call)), c10::kUInt64);
}

Results philox_fold_in(const Call& call) {
  const Tensor& data = call.tensor("data");
  TORCH_CHECK(!data.defined() || (data.scalar_type() == c10::kUInt64 && data.sym_numel() == 1),
              call.name(), ": data must be a single uint64 value");
  return dense(philox_key(call), c10::kUInt64);
}

// One key for the whole tensor, or a batch of keys with as many dimensions.
Results philox_draw(const Call& call) {
  const ShapeRef sizes = call.self().sym_sizes();
  Shape batch = philox_key(call);
  batch.pop_back();
  TORCH_CHECK(batch.empty() || batch.size() == sizes.size(), call.name(),
              ": batched key must have ndim == output ndim + 1");
  check_dtype(call, call.self().scalar_type(),
              call.name() == "_philox_randint" ? kIntegers | kWideUnsigned : kFloats);
  Shape drawn = broadcast(sizes, batch);
  for (const char* bound : {"low", "high"}) {
    if (call.is_tensor(bound)) drawn = broadcast(drawn, call.tensor(bound).sym_sizes());
  }
  return dense(drawn, call.self().scalar_type());
}

// Deviations in a tensor are checked on the GPU, and a number for them is spread over a tensor.
void normal_scratch(const Call& call, Scratch& scratch) {
  const Tensor& deviations = call.tensor("std");
  if (!deviations.defined() || deviations.numel() == 0) {
    if (call.is_tensor("mean")) scratch.like(scratch.output());
    return;
  }
  const auto check = [&] {
    const Temporary least = cuda::extremum(call, scratch, deviations);
    scratch.bytes(1);
  };
  if (!call.has_out()) check();
  scratch.results();
  check();
}

// Probabilities in a tensor are read as float or double.
void bernoulli_scratch(const Call& call, Scratch& scratch) {
  const Tensor& given = call.has("p") ? call.tensor("p") : call.self();
  if (!given.defined()) return;
  const ScalarType dtype =
      scratch.output().scalar_type() == c10::kDouble ? c10::kDouble : c10::kFloat;
  given.is_cpu() ? scratch.upload(Geometry(given).to(dtype).bytes()) : scratch.to(given, dtype);
}

const Rules kDistributionRules = {
    {"cauchy_", cauchy, kIgnoresSelf},
    {"exponential_", scaled_by("lambd"), kIgnoresSelf},
    {"log_normal_", scaled_by("std"), kIgnoresSelf},
    {"geometric_", geometric, kIgnoresSelf},
    {"uniform_", uniform, kEvenDraws},
    {"random_", random, kEvenDraws},
    {"normal", normal, normal_scratch},
    {"normal_", normal, kEvenDraws},
    // The Python package defines it, so that nn.init.trunc_normal_ is one draw.
    {"fake_tensor::trunc_normal_", kOwnKernel, kIgnoresSelf},
    {"bernoulli", bernoulli, bernoulli_scratch},
    {"bernoulli_",
     bernoulli,
     {.ignores_self = true, .draws_evenly = true, .anywhere = "p"},
     bernoulli_scratch},
    {"multinomial", multinomial, kGivesPositions, cuda::multinomial},
    {"poisson", per_parameter(kUnary, kFloats)},
    {"_sample_dirichlet _standard_gamma", per_parameter(kUnary, {kFullFloats, kFloats})},
    {"_standard_gamma_grad binomial", per_parameter(kBinary, {kFullFloats, kFloats})},
    {"_dirichlet_grad", per_parameter(kTernary, kFullFloats)},
    {"_philox_key_split", philox_split},
    {"_philox_key_fold_in", philox_fold_in},
    {"_philox_normal_ _philox_randint_ _philox_uniform_", philox_draw},
};

}  // namespace

Dtypes continuous_dtypes() { return kInexact | complex_halves(); }

void check_drawable(const Call& call, ShapeRef sizes, ScalarType dtype, Support support) {
  if (product(sizes).maybe_as_int() != 0) check_dtype(call, dtype, support);
}

void check_integer_range(const Call& call, const SymInt& low, const SymInt& high,
                         ScalarType dtype) {
  TORCH_CHECK(low < high, "random_ expects 'from' to be less than 'to', but got from=", low,
              " >= to=", high);
  check_dtype(call, dtype, kDiscrete);
  for (const SymInt& bound : {low, high - 1}) {
    const std::optional<int64_t> value = bound.maybe_as_int();
    if (!value) continue;
    TORCH_CHECK(holds(dtype, *value), call.name(), ": ", *value, " is out of bounds for ", dtype);
  }
}

}  // namespace fake_tensor::meta
