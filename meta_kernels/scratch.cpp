#include "meta_kernels/scratch.h"

#include <c10/util/accumulate.h>

#include "meta_kernels/names.h"

namespace fake_tensor::meta {

using Kind = Step::Kind;

Geometry::Geometry(const Tensor& tensor)
    : sizes(tensor.sizes()),
      strides(tensor.strides()),
      dtype(tensor.scalar_type()),
      offset(tensor.storage_offset()) {}

Geometry::Geometry(c10::IntArrayRef its_sizes, ScalarType its_dtype)
    : sizes(its_sizes), strides(its_sizes.size(), 1), dtype(its_dtype) {
  for (int64_t at = dim() - 1; at > 0; --at) {
    strides[at - 1] = strides[at] * std::max<int64_t>(sizes[at], 1);
  }
}

int64_t Geometry::numel() const { return c10::multiply_integers(sizes); }

bool Geometry::is_contiguous() const {
  int64_t expected = 1;
  for (int64_t at = dim() - 1; at >= 0; expected *= sizes[at--]) {
    if (sizes[at] != 1 && strides[at] != expected) return numel() == 0;
  }
  return true;
}

Geometry Geometry::transposed(int64_t a, int64_t b) const {
  Geometry result = *this;
  std::swap(result.sizes[a], result.sizes[b]);
  std::swap(result.strides[a], result.strides[b]);
  return result;
}

Geometry Geometry::to(ScalarType other) const {
  if (other == dtype) return *this;
  Geometry result(sizes, other);
  if (std::ranges::find(strides, 0) != strides.end()) return result;
  for (int64_t at = 0; at < dim(); ++at) {
    result.strides[at] = 1;
    for (int64_t inner = 0; inner < dim(); ++inner) {
      const bool is_inside = std::pair(strides[inner], at) < std::pair(strides[at], inner);
      if (is_inside) result.strides[at] *= sizes[inner];
    }
  }
  return result;
}

Temporary& Temporary::operator=(Temporary&& other) noexcept {
  reset();
  return *this += std::move(other);
}

Temporary& Temporary::operator+=(Temporary&& later) {
  if (later.scratch_ != nullptr) scratch_ = later.scratch_;
  allocations_.append(later.allocations_);
  later.allocations_.clear();
  return *this;
}

void Temporary::reset() {
  while (!allocations_.empty()) scratch_->free(allocations_.pop_back_val());
}

void Scratch::add(Kind kind, int64_t number) {
  constexpr int64_t kLargest = int64_t{1} << 59;
  steps_.push_back(Step::of(kind, std::clamp<int64_t>(number, 0, kLargest)));
}

void Scratch::free(int64_t allocation) {
  if (allocation + 1 < std::ssize(steps_)) return add(Kind::kFree, allocation);
  steps_.back() = Step::of(Kind::kBorrow, steps_.back().number());
}

Temporary Scratch::bytes(int64_t count) {
  Temporary made;
  if (count <= 0) return made;
  made.scratch_ = this;
  made.allocations_.push_back(std::ssize(steps_));
  add(Kind::kAllocate, count);
  return made;
}

Temporary Scratch::bytes(std::initializer_list<int64_t> counts) {
  Temporary made;
  for (const int64_t count : counts) made += bytes(count);
  return made;
}

Temporary Scratch::contiguous(const Tensor& tensor, MemoryFormat format) {
  if (!tensor.defined() || !tensor.is_cuda() || tensor.is_contiguous(format)) return {};
  return like(tensor);
}

Temporary Scratch::contiguous(const Geometry& tensor) {
  return bytes(tensor.is_contiguous() ? 0 : tensor.bytes());
}

Temporary Scratch::contiguous(std::string_view arguments, MemoryFormat format) {
  Temporary made;
  for (const std::string_view name : names_in(arguments)) {
    made += contiguous(call_.tensor(name), format);
  }
  return made;
}

Temporary Scratch::to(const Geometry& tensor, ScalarType dtype) {
  if (tensor.dtype == dtype) return {};
  return bytes(tensor.numel() * static_cast<int64_t>(c10::elementSize(dtype)));
}

Temporary Scratch::upload(int64_t count, bool blocking) {
  Temporary made = bytes(count);
  if (count > 0) add(blocking ? Kind::kUpload : Kind::kAsyncUpload, count);
  return made;
}

void Scratch::place(size_t index) {
  if (index >= results_.size() || std::ranges::find(placed_, index) != placed_.end()) return;
  placed_.push_back(index);
  if (!output(index).defined()) return;
  add(Kind::kResult, std::ranges::count_if(results_.slice(0, index), &Tensor::defined));
}

void Scratch::results(std::initializer_list<size_t> indices) {
  for (const size_t index : indices) place(index);
}

void Scratch::results() {
  const auto earlier = std::ssize(placed_);
  int64_t position = 0;
  for (size_t index = 0; index < results_.size(); ++index) {
    const bool is_new = std::count(placed_.begin(), placed_.begin() + earlier, index) == 0;
    if (is_new) placed_.push_back(index);
    if (is_new && output(index).defined()) add(Kind::kResult, position);
    if (output(index).defined()) ++position;
  }
}

void Scratch::oversized_result(size_t index, int64_t count) {
  const c10::Storage& storage = output(index).storage();
  if (!call_.has_out() && storage.sym_nbytes() < count) storage.set_nbytes(count);
  place(index);
}

void Scratch::repeat(int64_t times, c10::function_ref<void()> turn) {
  for (int64_t done = 0; done < std::min<int64_t>(times, 1000); ++done) turn();
}

void Scratch::finish() {
  if (steps_.empty() || placed_.size() == results_.size()) return;
  const int64_t stated = std::ssize(steps_);
  results();
  const int64_t added = std::ssize(steps_) - stated;
  std::rotate(steps_.begin(), steps_.begin() + stated, steps_.end());
  for (Step& step : steps_) {
    if (step.kind() == Kind::kFree) step = Step::of(Kind::kFree, step.number() + added);
  }
}

ScratchRule copies(std::string_view arguments) {
  return [arguments](const Call& /*call*/, Scratch& scratch) { scratch.contiguous(arguments); };
}

ScratchRule copies_first(std::string_view arguments) {
  return [arguments](const Call& /*call*/, Scratch& scratch) {
    const Temporary copied = scratch.contiguous(arguments);
    scratch.results();
  };
}

ScratchRule reads(std::string_view arguments) {
  return [arguments](const Call& call, Scratch& scratch) {
    for (const std::string_view name : names_in(arguments)) {
      const Tensor& tensor = call.tensor(name);
      if (tensor.defined() && tensor.is_cuda()) scratch.wait(tensor.element_size());
    }
  };
}

}  // namespace fake_tensor::meta
