// Fourier transforms. MKL and cuFFT take a batch of signals, so their outputs have the transformed
// dimensions innermost. PocketFFT, in builds without MKL, writes row-major outputs.
#include <ATen/Context.h>
#include <ATen/TensorUtils.h>
#include <ATen/WrapDimUtilsMulti.h>

#include <bit>

#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

using Dims = c10::DimVector;

constexpr size_t kCufftMaxDims = 3;

Dims outermost_first(c10::IntArrayRef dims, const Spec& input) {
  Dims sorted(dims);
  std::stable_sort(sorted.begin(), sorted.end(),
                   [&](int64_t a, int64_t b) { return input.strides[a] > input.strides[b]; });
  return sorted;
}

// One call of the library. The batch dimensions keep the order that they have in the input.
Spec transform(const Spec& input, ShapeRef sizes, ScalarType dtype, c10::IntArrayRef dims) {
  if (product(sizes) == 0) return dense(sizes, dtype);
  Dims batch;
  for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
    if (std::find(dims.begin(), dims.end(), dim) == dims.end()) batch.push_back(dim);
  }
  Dims order = outermost_first(batch, input);
  order.append(dims.begin(), dims.end());
  return permuted(sizes, dtype, order);
}

// cuFFT takes the innermost dimensions first, a few at a time.
Spec complex_transform(const Call& call, Spec signal, Dims dims) {
  while (!dims.empty()) {
    dims = outermost_first(dims, signal);
    const size_t left = call.on_cuda() ? dims.size() - std::min(dims.size(), kCufftMaxDims) : 0;
    signal = transform(signal, signal.sizes, signal.dtype, c10::IntArrayRef(dims).slice(left));
    dims.resize(left);
  }
  return signal;
}

// Whether cuFFT does a real transform in one call, or the last dimension apart from the others.
bool in_one_call(const Dims& dims) {
  return dims.size() <= kCufftMaxDims && !(dims.size() >= 2 && dims[0] == 0 && dims[1] == 1);
}

bool uses_pocketfft(const Call& call) { return !call.on_cuda() && !at::hasMKL(); }

Dims signal_dims(const Call& call, Support support) {
  check_dtype(call, call.self().scalar_type(), support);
  Dims dims = call.integers("dim");
  for (const int64_t dim : dims) {
    TORCH_CHECK_INDEX(dim >= 0 && dim < call.self().dim(), call.name(), ": dimension ", dim,
                      " is out of range for size ", call.self().sym_sizes());
    TORCH_CHECK(call.self().sym_size(dim) != 0, call.name(),
                ": Invalid number of data points (0) specified");
  }
  at::dim_list_to_bitset(c10::IntArrayRef(dims), call.self().dim());
  TORCH_CHECK(!dims.empty() || call.name() == "_fft_c2c", call.name(), ": dim must not be empty");
  return dims;
}

void check_half_precision(const Call& call, ShapeRef signal, const Dims& dims) {
  if (!(kHalves | c10::kComplexHalf).contains(call.self().scalar_type())) return;
  for (const int64_t dim : dims) {
    const auto size = static_cast<uint64_t>(signal[dim].guard_int(__FILE__, __LINE__));
    TORCH_CHECK(std::has_single_bit(size),
                "cuFFT only supports dimensions whose sizes are powers of two when computing in "
                "half precision, but got a signal size of ",
                size);
  }
}

constexpr Support kComplexSignals(kComplex, kComplex | c10::kComplexHalf);

Spec complex_to_complex(const Call& call) {
  const Tensor& self = call.self();
  const Dims dims = signal_dims(call, kComplexSignals);
  if (dims.empty()) return like(self);
  check_half_precision(call, self.sym_sizes(), dims);
  if (uses_pocketfft(call)) return contiguous_like(self);
  return complex_transform(call, spec_of(self), dims);
}

Spec real_to_complex(const Call& call) {
  const Spec input = spec_of(call.self());
  const Dims dims = signal_dims(call, {kFullFloats, kFloats});
  // There is no complex bfloat16, so that signal is transformed as float.
  const bool widens = input.dtype == c10::kBFloat16;
  if (!widens) check_half_precision(call, input.sizes, dims);
  const ScalarType dtype = widens ? c10::kComplexFloat : c10::toComplexType(input.dtype);
  const int64_t last = dims.back();
  const Shape half = with_size(call.self(), last, input.sizes[last] / 2 + 1);
  const Shape sizes = call.flag("onesided") ? half : input.sizes;
  const Dims others(dims.begin(), dims.end() - 1);
  if (uses_pocketfft(call)) return dense(sizes, dtype);
  if (!call.on_cuda()) {
    Dims order = outermost_first(others, input);
    order.push_back(last);
    return transform(input, sizes, dtype, order);
  }
  if (in_one_call(dims)) return transform(input, sizes, dtype, dims);
  if (sizes[last] != half[last]) return dense(sizes, dtype);
  return complex_transform(call, transform(input, half, dtype, {last}), others);
}

Spec complex_to_real(const Call& call) {
  const Tensor& self = call.self();
  const Dims dims = signal_dims(call, kComplexSignals);
  const ScalarType dtype = c10::toRealValueType(self.scalar_type());
  const Shape sizes = with_size(self, dims.back(), call.size("last_dim_size"));
  const SymInt given = self.sym_size(dims.back());
  TORCH_CHECK(given == sizes[dims.back()] / 2 + 1 || given == sizes[dims.back()], call.name(), ": ",
              given, " frequencies do not make a signal of size ", sizes[dims.back()]);
  check_half_precision(call, sizes, dims);
  if (uses_pocketfft(call)) return dense(sizes, dtype);
  // cuFFT overwrites its input, so it is given a row-major copy.
  if (call.on_cuda() && in_one_call(dims))
    return transform(dense(sizes, dtype), sizes, dtype, dims);
  const Spec rest = complex_transform(call, spec_of(self), Dims(dims.begin(), dims.end() - 1));
  return transform(rest, sizes, dtype, {dims.back()});
}

// An `out=` tensor gets a copy of the result, which on CUDA is scaled on the way.
template <Spec (*transformed)(const Call&)>
Results fft(const Call& call) {
  Spec result = transformed(call);
  if (call.has_out() && !call.on_cuda()) result = dense(result.sizes, result.dtype);
  return std::move(result).castable();
}

// One call of cuFFT, which takes one stride for the batch, and signals whose strides are multiples
// of each other. Any other input is copied first. Gives the layout of the output.
Geometry run_cufft(Scratch& scratch, const Geometry& input, c10::IntArrayRef dims) {
  const Spec spec = strided(c10::fromIntArrayRefSlow(input.sizes),
                            c10::fromIntArrayRefSlow(input.strides), input.dtype);
  Geometry output = input;
  output.strides =
      c10::asIntArrayRefUnchecked(transform(spec, spec.sizes, spec.dtype, dims).strides);
  Dims order;
  for (int64_t dim = 0; dim < input.dim(); ++dim) {
    if (std::ranges::count(dims, dim) == 0) order.push_back(dim);
  }
  order = outermost_first(order, spec);
  order.append(dims.begin(), dims.end());
  Dims sizes;
  Dims strides;
  Dims batched = {1};
  for (const int64_t dim : order) {
    sizes.push_back(input.sizes[dim]);
    strides.push_back(input.strides[dim]);
    if (sizes.size() + dims.size() > order.size()) batched.push_back(1);
    batched.back() *= input.sizes[dim];
  }
  const std::optional<Dims> view = at::detail::computeStride(sizes, strides, batched);
  bool is_usable = view && view->back() > 0 && (batched[0] == 1 || view->front() > 0);
  for (size_t at = batched.size() - 1, inner = at; is_usable && --at > 0;) {
    if (batched[at] == 1) continue;
    is_usable = (*view)[at] > 0 && (*view)[at] % (*view)[std::exchange(inner, at)] == 0;
  }
  if (!is_usable) scratch.like(input);
  return output;
}

// Each pass after the first needs another buffer, and two take turns.
Geometry complex_passes(Scratch& scratch, Geometry signal, Dims dims, bool is_first) {
  Temporary other_buffer;
  for (bool has_buffer = false; !dims.empty(); is_first = false) {
    if (!is_first && !std::exchange(has_buffer, true)) other_buffer = scratch.like(signal);
    std::ranges::stable_sort(dims, std::greater(),
                             [&](int64_t dim) { return signal.strides[dim]; });
    const size_t left = dims.size() - std::min(dims.size(), kCufftMaxDims);
    signal = run_cufft(scratch, signal, c10::IntArrayRef(dims).slice(left));
    dims.resize(left);
  }
  return signal;
}

void fft_scratch(const Call& call, Scratch& scratch) {
  const Geometry self = call.self();
  const Geometry result = scratch.output();
  const Dims dims = call.integers("dim");
  if (dims.empty() || self.numel() == 0) return;
  const Dims others(dims.begin(), dims.end() - 1);
  const Temporary unscaled = scratch.bytes(call.has_out() ? result.bytes() : 0);
  if (!c10::isComplexType(self.dtype)) {
    // cuFFT reads pairs of numbers, at even addresses.
    const Geometry input = self.dtype == c10::kBFloat16 ? self.to(c10::kFloat) : self;
    const bool is_copied = input.dtype != self.dtype || self.offset % 2 != 0;
    const Temporary copy = scratch.bytes(is_copied ? input.bytes() : 0);
    const Dims first = in_one_call(dims) ? dims : Dims{dims.back()};
    Geometry half = run_cufft(scratch, input, first);
    half.dtype = result.dtype;
    half.sizes[dims.back()] = half.sizes[dims.back()] / 2 + 1;
    half = half.to(self.dtype).to(result.dtype);  // closes the gaps
    if (!in_one_call(dims)) complex_passes(scratch, half, others, /*is_first=*/false);
  } else if (c10::isComplexType(result.dtype)) {
    complex_passes(scratch, self, dims, /*is_first=*/true);
  } else {
    // cuFFT overwrites its input.
    const Temporary copy = scratch.like(self);
    if (in_one_call(dims))
      return static_cast<void>(run_cufft(scratch, {self.sizes, self.dtype}, dims));
    run_cufft(scratch, complex_passes(scratch, self, others, /*is_first=*/true), {dims.back()});
  }
}

const Rules kFftRules = {
    {"_fft_c2c", fft<complex_to_complex>, fft_scratch},
    {"_fft_r2c", fft<real_to_complex>, fft_scratch},
    {"_fft_c2r", fft<complex_to_real>, fft_scratch},
};

}  // namespace
}  // namespace fake_tensor::meta
