// Allocation, copies, aliases, and the operators that only read a value.
#include "meta_kernels/cuda/primitives.h"
#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

ScalarType factory_dtype(const Call& call) {
  return call.dtype().value_or(c10::get_default_dtype_as_scalartype());
}

void check_has_data(const Tensor& source) {
  TORCH_CHECK_NOT_IMPLEMENTED(!source.is_meta(), "Cannot copy out of meta tensor; no data!");
}

Results empty(const Call& call) {
  return dense(call.sizes("size"), factory_dtype(call),
               call.memory_format().value_or(MemoryFormat::Contiguous));
}

Results empty_strided(const Call& call) {
  const Shape sizes = call.sizes("size");
  const Shape strides = call.sizes("stride");
  TORCH_CHECK(sizes.size() == strides.size(), call.name(), ": dimensionality of sizes (",
              sizes.size(), ") must match dimensionality of strides (", strides.size(), ")");
  return strided(sizes, strides, factory_dtype(call));
}

Results same_shape(const Call& call) {
  return like(call.self(), call.dtype(), call.memory_format().value_or(MemoryFormat::Preserve));
}

Results to_copy(const Call& call) {
  check_has_data(call.self());
  return same_shape(call);
}

Results copy(const Call& call) {
  const Tensor& self = call.self();
  check_has_data(call.tensor("src"));
  return dense(broadcast(self.sym_sizes(), call.tensor("src").sym_sizes()), self.scalar_type());
}

Results pin_memory(const Call& call) {
  const Tensor& self = call.self();
  TORCH_CHECK(self.is_cpu(), "cannot pin a tensor on ", self.device(),
              ": only dense CPU tensors can be pinned");
  return spec_of(self);
}

c10::Scalar zero_of(ScalarType dtype) {
  if (dtype == c10::kBool) return false;
  if (c10::isComplexType(dtype)) return c10::complex<double>();
  return c10::isFloatingType(dtype) ? c10::Scalar(0.0) : c10::Scalar(0);
}

Results item(const Call& call) {
  TORCH_CHECK(call.self().sym_numel() > 0, call.name(), ": Empty tensor not supported");
  if (auto results = call.data().real_results()) return std::move(*results);
  return {call.data().assume_scalar(zero_of(call.self().scalar_type()))};
}

Results tensors_equal(const Call& call) {
  if (call.self().sym_sizes() != call.tensor("other").sym_sizes()) return {c10::Scalar(false)};
  if (auto results = call.data().real_results()) return std::move(*results);
  // CUDA does not look at the values of a tensor that is compared with itself. The CPU looks for
  // NaN.
  const bool sees_nan = !call.on_cuda() && !is_integer(call.self().scalar_type());
  if (!sees_nan && call.self().is_same(call.tensor("other"))) return {c10::Scalar(true)};
  return {call.data().assume_scalar(false)};
}

Results is_set_to(const Call& call) {
  const Tensor& self = call.self();
  const Tensor& other = call.tensor("tensor");
  return {c10::Scalar(
      self.storage().unsafeGetStorageImpl() == other.storage().unsafeGetStorageImpl() &&
      self.sym_storage_offset() == other.sym_storage_offset() &&
      self.sym_sizes() == other.sym_sizes() && self.sym_strides() == other.sym_strides())};
}

// An assertion about unknown data passes: on a GPU it would not have been checked yet either.
Results assert_async(const Call& call) {
  TORCH_CHECK(call.self().sym_numel() == 1, "Boolean value of Tensor with ",
              call.self().sym_numel() == 0 ? "no values" : "more than one value", " is ambiguous");
  TORCH_CHECK(call.data().count_nonzero(call.self()) != 0,
              call.has("assert_msg") ? call.text("assert_msg")
                                     : "Expected Tensor with single nonzero value, but got zero");
  return {};
}

// In a functionalized graph, a token keeps the assertions in order.
Results make_token(const Call& call) { return dense({}, factory_dtype(call)); }

Results assert_with_token(const Call& call) {
  assert_async(call);
  return like(call.tensor("dep_token"));
}

Results is_all_true(const Call& call) {
  check_dtype(call, call.self().scalar_type(), Dtypes(c10::kBool));
  return dense({}, c10::kBool);
}

Results record_stream(const Call& call) {
  TORCH_CHECK_NOT_IMPLEMENTED(call.on_cuda(), call.name(), ": expected a CUDA tensor");
  return {};
}

using enum Values;

// A copy between the host and a GPU moves plain bytes. Any conversion or rearranging happens on the
// host if the copy blocks, and on the GPU otherwise.
void copy_scratch(const Call& call, Scratch& scratch) {
  const Tensor& from = call.tensor(call.has("src") ? "src" : "self");
  const Tensor& to = scratch.output();
  if (from.is_cuda() == to.is_cuda() || from.is_meta() || to.is_meta() || to.numel() == 0) return;
  const bool converts = from.scalar_type() != to.scalar_type();
  const bool same_layout = from.sizes() == to.sizes() && from.strides() == to.strides();
  if (!converts && same_layout && to.is_non_overlapping_and_dense()) return;
  const bool on_gpu = converts && call.flag("non_blocking");
  const Tensor& travels_as = on_gpu == to.is_cuda() ? from : to;
  const int64_t bytes = to.numel() * travels_as.element_size();
  if (to.is_cuda())
    return static_cast<void>(scratch.bytes(on_gpu || !to.is_contiguous() ? bytes : 0));
  const Temporary converted = on_gpu ? scratch.to(from, to.scalar_type()) : Temporary();
  if (!from.is_contiguous() || from.numel() != to.numel()) scratch.bytes(bytes);
}

void equal_scratch(const Call& call, Scratch& scratch) {
  const Tensor& self = call.self();
  const Tensor& other = call.tensor("other");
  const bool is_itself = self.is_alias_of(other) &&
                         self.storage_offset() == other.storage_offset() &&
                         self.strides() == other.strides() && self.dtype() == other.dtype();
  if (self.sizes() != other.sizes() || self.numel() == 0 || is_itself) return;
  const Temporary equalities = scratch.bytes(self.numel());
  cuda::any(call, scratch, self.sizes());
  scratch.wait();
}

const Rules kMemoryRules = {
    {"empty.memory_format", empty, {.values = kUninitialized, .special = Special::kEmpty}},
    {"empty_strided.default", empty_strided, {.values = kUninitialized}},
    {"empty_like.default", same_shape, {.values = kUninitialized}},
    {"new_empty_strided", kOwnKernel, {.stores_gradients = true}},
    {"clone.default", same_shape, {.values = kSameBytes, .stores_gradients = true}},
    {"_lazy_clone.default", same_shape, kCopies},
    {"_to_copy.default",
     to_copy,
     {.values = kSameBytes,
      .transfers = true,
      .takes_real_source = true,
      .special = Special::kMove},
     copy_scratch},
    {"copy_.default",
     copy,
     {.values = kSameBytes,
      .ignores_self = true,
      .anywhere = "src",
      .transfers = true,
      .takes_real_source = true},
     copy_scratch},
    {"_pin_memory.default",
     pin_memory,
     {.values = kSameBytes, .takes_real_source = true, .special = Special::kPin}},
    {"is_pinned", kOwnKernel, {.special = Special::kIsPinned}},
    {"lift lift_fresh", kOwnKernel, {.takes_real_source = true, .special = Special::kLift}},
    {"lift_fresh_copy", kOwnKernel, {.takes_real_source = true}},
    {"set_",
     kOwnKernel,
     {.anywhere = "*",
      .changes_metadata = true,
      .takes_real_source = true,
      .special = Special::kSet}},
    {"resize_as_ _resize_output_ shallow_copy_data_", kOwnKernel, {.changes_metadata = true}},
    {"detach", kOwnKernel, {.takes_real_source = true, .stores_gradients = true}},
    {"alias", kOwnKernel, {.takes_real_source = true, .runs_on_meta = true}},
    {"_unsafe_view.default", kOwnKernel, {.runs_on_meta = true}},

    {"_local_scalar_dense", item, reads("self")},
    {"equal", tensors_equal, kNoCpuScalars, equal_scratch},
    {"is_set_to", is_set_to, {.anywhere = "*", .uncacheable = true}},
    {"_assert_async", assert_async},
    {"_functional_assert_async", assert_with_token},
    {"_make_dep_token", make_token},
    {"_is_all_true", is_all_true, {.values = kValidityCheck}},
    {"record_stream", record_stream, {.writes_nothing = true}},
};

}  // namespace
}  // namespace fake_tensor::meta
