// Operators that read or write the elements that one index tensor names.
#include "meta_kernels/backends.h"
#include "meta_kernels/cuda/indexing.h"

namespace fake_tensor::meta {
namespace {

constexpr Dtypes kScatterable = kStandard | kWideUnsigned;

// The kernels look at the dtype only if there is an index to follow.
void check_self_dtype(const Call& call, Support support) {
  if (!is_empty(call.tensor("index"))) check_dtype(call, call.self().scalar_type(), support);
}

void check_index_dtype(const Call& call) {
  const ScalarType dtype = call.tensor("index").scalar_type();
  TORCH_CHECK(dtype == c10::kLong || dtype == c10::kInt, call.name(),
              "(): Expected dtype int32/int64 for index, but got ", dtype);
}

void check_index_is_long(const Call& call) {
  const ScalarType dtype = call.tensor("index").scalar_type();
  TORCH_CHECK(dtype == c10::kLong, call.name(), "(): Expected a long tensor for index, but got ",
              dtype);
}

void check_index_is_vector(const Call& call) {
  const Tensor& index = call.tensor("index");
  TORCH_CHECK_INDEX(index.dim() <= 1, call.name(),
                    "(): Index is supposed to be a vector, but got size ", index.sym_sizes());
}

// Whatever the indices are, none is within an empty dimension.
void check_has_room(const Call& call, const SymInt& size) {
  TORCH_CHECK_INDEX(size != 0 || is_empty(call.tensor("index")), call.name(),
                    "(): index is out of bounds for a dimension with size 0");
}

void check_source_dtype(const Call& call, const char* name) {
  const ScalarType own = call.self().scalar_type();
  const ScalarType given = call.tensor(name).scalar_type();
  TORCH_CHECK(own == given, call.name(), "(): Expected self.dtype to be equal to ", name,
              ".dtype, but got ", own, " and ", given);
}

void check_value_fits(const Call& call) {
  const bool complex = call.is_tensor("value") ? call.tensor("value").is_complex()
                                               : call.scalar("value").isComplex();
  TORCH_CHECK(!complex || call.self().is_complex(), call.name(),
              "(): Converting complex Scalar to non-complex type is not supported");
}

// Throws unless `index` is no larger than the argument in any dimension but `except`.
void check_index_within(const Call& call, const char* name, int64_t except) {
  const Tensor& index = call.tensor("index");
  const Tensor& tensor = call.tensor(name);
  TORCH_CHECK(std::max<int64_t>(index.dim(), 1) == std::max<int64_t>(tensor.dim(), 1), call.name(),
              "(): Index tensor must have the same number of dimensions as ", name, " tensor");
  for (int64_t dim = 0; dim < std::max<int64_t>(index.dim(), 1); ++dim) {
    TORCH_CHECK(dim == except || size_at(index, dim) <= size_at(tensor, dim), call.name(),
                "(): Size does not match at dimension ", dim, ": expected index ",
                index.sym_sizes(), " to be no larger than ", name, " ", tensor.sym_sizes());
  }
}

// What gather and scatter require. An empty index may have any shape and dtype.
void check_elementwise_index(const Call& call) {
  const int64_t dim = dim_of_self(call);
  if (is_empty(call.tensor("index"))) return;
  check_index_dtype(call);
  check_index_within(call, "self", dim);
  if (call.has("src")) check_index_within(call, "src", -1);
  check_has_room(call, size_at(call.self(), dim));
}

Results gather(const Call& call) {
  check_elementwise_index(call);
  check_self_dtype(call, {kScatterable, kScatterable | kFloat8s});
  return dense(call.tensor("index").sym_sizes(), call.self().scalar_type());
}

Results scatter(const Call& call) {
  if (call.has("src")) check_source_dtype(call, "src");
  check_elementwise_index(call);
  const bool only_copies = call.name() == "scatter" && !call.has("reduce");
  check_self_dtype(call, {kScatterable, only_copies ? kScatterable | kFloat8s : kScatterable});
  if (call.has("reduce")) {
    const std::string_view reduce = call.text("reduce");
    TORCH_CHECK(reduce == "add" || reduce == "multiply", call.name(),
                "(): reduce argument must be either add or multiply, but got ", reduce);
    if (reduce == "multiply") check_self_dtype(call, {kScatterable, kReals});
  }
  return contiguous_like(call.self());
}

Support reduction_support(const Call& call) {
  const std::string_view reduce = call.text("reduce");
  if (reduce == "sum") return kScatterable;
  if (reduce == "mean") return {kNumbers, kReals};
  if (reduce == "prod") return {kScatterable, kReals};
  TORCH_CHECK(reduce == "amax" || reduce == "amin" || reduce == "max" || reduce == "min",
              call.name(), "(): reduce argument must be either sum, prod, mean, amax or amin, got ",
              reduce);
  return {kOrdered, kReals};
}

Results scatter_reduce(const Call& call) {
  check_source_dtype(call, "src");
  check_elementwise_index(call);
  check_self_dtype(call, reduction_support(call));
  if (call.on_cuda() && call.text("reduce") == "prod") alert_nondeterministic(call);
  return contiguous_like(call.self());
}

Results index_select(const Call& call) {
  const Tensor& self = call.self();
  const int64_t dim = dim_of_self(call);
  check_index_is_vector(call);
  check_index_dtype(call);
  const SymInt count = call.tensor("index").sym_numel();
  TORCH_CHECK_INDEX(self.dim() > 0 || count == 1, call.name(),
                    "(): Index to scalar can have only 1 value, got ", count, " value(s)");
  check_has_room(call, size_at(self, dim));
  return dense(with_size(self, dim, count), self.scalar_type());
}

void check_source_shape(const Call& call, bool matches) {
  TORCH_CHECK(matches, call.name(),
              "(): source tensor shape must match self tensor shape, excluding the specified "
              "dimension. Got self.shape = ",
              call.self().sym_sizes(), " source.shape = ", call.tensor("source").sym_sizes());
}

// For the operators that write one slice of `source` for each index.
Results write_slices(const Call& call) {
  const Tensor& self = call.self();
  const Tensor& source = call.tensor("source");
  const int64_t dim = dim_of_self(call);
  check_index_is_vector(call);
  check_source_dtype(call, "source");
  TORCH_CHECK_INDEX(dim == 0 || dim < source.dim(), call.name(), "(): Indexing dim ", dim,
                    " is out of bounds of the source tensor with dim ", source.dim());
  const SymInt count = call.tensor("index").sym_numel();
  TORCH_CHECK_INDEX(count == size_at(source, dim), call.name(), "(): Number of indices (", count,
                    ") should be equal to source.size(dim) (", size_at(source, dim), ")");
  check_source_shape(call, without_dim(self, dim) == without_dim(source, dim));
  if (!is_empty(source)) check_has_room(call, size_at(self, dim));
  return contiguous_like(call.self());
}

Results index_copy(const Call& call) {
  check_index_is_long(call);
  check_self_dtype(call, kArithmetic);
  return write_slices(call);
}

Results index_add(const Call& call) {
  check_index_dtype(call);
  check_self_dtype(call, kScatterable | c10::kComplexHalf);
  check_source_shape(call, call.self().dim() == call.tensor("source").dim());
  return write_slices(call);
}

Results index_reduce(const Call& call) {
  const std::string_view reduce = call.text("reduce");
  TORCH_CHECK(reduce == "prod" || reduce == "mean" || reduce == "amax" || reduce == "amin",
              call.name(), "(): Expected reduce to be one of prod, mean, amax or amin but got ",
              reduce);
  check_dtype_unless_empty(call, call.tensor("source"), kReals);
  return index_add(call);
}

Results index_fill(const Call& call) {
  const int64_t dim = dim_of_self(call);
  if (call.is_tensor("value")) check_rank(call, "value", 0);
  check_index_is_long(call);
  check_index_is_vector(call);
  check_value_fits(call);
  check_self_dtype(call, kArithmetic);
  check_has_room(call, size_at(call.self(), dim));
  return like(call.self());
}

Results take(const Call& call) {
  check_self_dtype(call, kStandard);
  check_index_is_long(call);
  check_has_room(call, call.self().sym_numel());
  return dense(call.tensor("index").sym_sizes(), call.self().scalar_type());
}

Results put(const Call& call) {
  if (call.on_cuda() || !call.flag("accumulate")) alert_nondeterministic(call);
  check_self_dtype(call, kStandard);
  check_index_is_long(call);
  check_source_dtype(call, "source");
  const SymInt count = call.tensor("index").sym_numel();
  const SymInt given = call.tensor("source").sym_numel();
  TORCH_CHECK_INDEX(count == given, call.name(),
                    "(): Expected source and index to have the same number of elements, but got ",
                    given, " and ", count);
  check_has_room(call, call.self().sym_numel());
  return like(call.self());
}

Shape masked_sizes(const Call& call) {
  const Tensor& mask = call.tensor("mask");
  TORCH_CHECK(mask.scalar_type() == c10::kBool, call.name(),
              " only supports boolean masks, but got mask with dtype ", mask.scalar_type());
  if (call.in_place()) check_expands(call, mask, call.self().sym_sizes());
  return broadcast(mask.sym_sizes(), call.self().sym_sizes());
}

// Reads the mask only if the source could be too short for it, and lets an unknown one pass.
void check_source_suffices(const Call& call, const SymInt& total) {
  const Tensor& mask = call.tensor("mask");
  const SymInt given = call.tensor("source").sym_numel();
  if (total.is_symbolic() || given.is_symbolic() || given >= total) return;
  const SymInt ones = total / mask.sym_numel() * call.data().count_nonzero(mask).value_or(0);
  TORCH_CHECK(given >= ones, call.name(),
              ": Number of elements of source < number of ones in mask (", given, " and ", ones,
              ")");
}

Results masked_scatter(const Call& call) {
  check_source_dtype(call, "source");
  check_dtype_unless_empty(call, call.self(), kStandard);
  const Shape sizes = masked_sizes(call);
  check_source_suffices(call, product(sizes));
  return dense(sizes, call.self().scalar_type());
}

Results masked_scatter_backward(const Call& call) {
  masked_sizes(call);
  return dense(call.sizes("sizes"), call.self().scalar_type());
}

constexpr Indices kPerElement{.argument = "index", .index_error = false};
constexpr Indices kFlat{"index", Indices::Into::kElements, /*may_be_negative=*/true};
// These copy `self` and then write to the copy, so `out` may be `self`.
constexpr Traits kScatters{
    .indices = kPerElement, .aliasing = Aliasing::kOnlySelf, .spares_temporary = true};
constexpr Traits kUpdatesSlices{
    .indices = {"index"}, .aliasing = Aliasing::kOnlySelf, .spares_temporary = true};

constexpr Traits replacing(Traits traits) {
  traits.values = Values::kScattered;
  return traits;
}

const Rules kGatherScatterRules = {
    {"gather",
     gather,
     {.values = Values::kGathered, .indices = kPerElement, .aliasing = Aliasing::kNone}},
    {"scatter", scatter, replacing(kScatters)},
    {"scatter_add", scatter, kScatters},
    {"scatter_reduce", scatter_reduce, kScatters, cuda::mean_by_index},
    {"index_select",
     index_select,
     {.values = Values::kGathered, .indices = {"index"}, .aliasing = Aliasing::kNone}},
    {"index_copy", index_copy, replacing(kUpdatesSlices)},
    {"index_add", index_add, kUpdatesSlices},
    {"index_reduce", nondeterministic_on_cuda(index_reduce), kUpdatesSlices, cuda::mean_by_index},
    {"index_fill",
     index_fill,
     {.values = Values::kScattered,
      .anywhere = "value",
      .indices = {.argument = "index", .may_be_negative = true},
      .writes_expanded = true},
     reads("value")},
    {"take", take, {.values = Values::kGathered, .indices = kFlat, .aliasing = Aliasing::kNone}},
    {"put", put, {.indices = kFlat, .aliasing = Aliasing::kNone, .spares_temporary = true}},
    {"masked_scatter",
     masked_scatter,
     {.values = Values::kScattered, .spares_temporary = true},
     cuda::masked_scatter},
    {"masked_scatter_backward", masked_scatter_backward, cuda::masked_scatter_backward},
};

}  // namespace
}  // namespace fake_tensor::meta
