// Operators that copy their inputs into a new arrangement: joined, repeated, flipped or rolled.
#include <ATen/EmptyTensor.h>
#include <ATen/TensorUtils.h>
#include <ATen/WrapDimUtilsMulti.h>

#include "meta_kernels/elementwise.h"
#include "meta_kernels/rule.h"

namespace fake_tensor::meta {
namespace {

// cat ignores a tensor of size (0), whatever the shape of the others.
bool is_skipped(const Operand& piece) { return piece.sizes.size() == 1 && piece.sizes[0] == 0; }

void check_joins(ShapeRef first, ShapeRef other, int64_t dim, size_t position) {
  TORCH_CHECK(first.size() == other.size(), "Tensors must have same number of dimensions: got ",
              first.size(), " and ", other.size());
  for (int64_t each = 0; each < std::ssize(first); ++each) {
    TORCH_CHECK(each == dim || first[each] == other[each],
                "Sizes of tensors must match except in dimension ", dim, ". Expected size ",
                first[each], " but got size ", other[each], " for tensor number ", position,
                " in the list.");
  }
}

// The pieces' memory format if they all have the same, else row-major.
MemoryFormat common_format(c10::ArrayRef<Operand> pieces) {
  const MemoryFormat format = suggested_format(pieces[0].sizes, pieces[0].strides);
  if (format == MemoryFormat::Contiguous) return format;
  for (const Operand& piece : pieces.slice(1)) {
    if (suggested_format(piece.sizes, piece.strides) != format) return MemoryFormat::Contiguous;
  }
  return format;
}

Spec concatenated(c10::ArrayRef<Operand> pieces, int64_t dim) {
  std::optional<Shape> sizes;
  for (size_t position = 0; position < pieces.size(); ++position) {
    const Operand& piece = pieces[position];
    TORCH_CHECK(!piece.sizes.empty(), "zero-dimensional tensor (at position ", position,
                ") cannot be concatenated");
    if (is_skipped(piece)) continue;
    if (sizes) {
      check_joins(*sizes, piece.sizes, dim, position);
      (*sizes)[dim] += piece.sizes[dim];
    } else {
      sizes = shape_of(piece.sizes);
      dim = wrap_dim(dim, std::ssize(*sizes));
    }
  }
  return dense(sizes.value_or(Shape{0}), result_type(pieces), common_format(pieces));
}

Results cat(const Call& call) {
  const std::vector<Tensor> tensors = call.tensors("tensors");
  TORCH_CHECK_VALUE(!tensors.empty(), "torch.cat(): expected a non-empty list of Tensors");
  return concatenated(Operands(tensors.begin(), tensors.end()), call.integer("dim")).castable();
}

Results stack(const Call& call) {
  const std::vector<Tensor> tensors = call.tensors("tensors");
  TORCH_CHECK(!tensors.empty(), "stack expects a non-empty TensorList");
  const int64_t dim = wrap_dim(call.integer("dim"), tensors[0].dim() + 1);
  std::vector<Spec> views;
  views.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    TORCH_CHECK(tensor.sym_sizes() == tensors[0].sym_sizes(),
                "stack expects each tensor to be equal size, but got ", tensors[0].sym_sizes(),
                " at entry 0 and ", tensor.sym_sizes(), " at entry ", views.size());
    views.push_back(unsqueezed(spec_of(tensor), dim));
  }
  Spec stacked = concatenated(Operands(views.begin(), views.end()), dim);
  if (dim == tensors[0].dim() || call.name() == "_stack") return std::move(stacked).castable();

  // Where it can, the kernel joins the tensors as they are, and splits that dimension in two.
  const Spec flat = concatenated(Operands(tensors.begin(), tensors.end()), dim);
  stacked.strides = at::detail::computeStride(flat.sizes, flat.strides, stacked.sizes).value();
  return std::move(stacked).castable();
}

Results chunk_cat(const Call& call) {
  const std::vector<Tensor> tensors = call.tensors("tensors");
  const int64_t chunks = call.integer("num_chunks");
  TORCH_CHECK(chunks >= 1, "_chunk_cat expects positive num_chunks");
  TORCH_CHECK(!tensors.empty(), "_chunk_cat expects a non-empty input tensor list");
  const Tensor& first = tensors[0];
  const auto has_rank = [&](const Tensor& tensor) { return tensor.dim() == first.dim(); };
  int64_t dim = call.integer("dim");
  if (std::all_of(tensors.begin(), tensors.end(), has_rank)) dim = wrap_dim(dim, first.dim());
  TORCH_CHECK(dim >= 0,
              "_chunk_cat expects non-negative dim when input tensors have different ndims");
  SymInt length = 0;
  for (const Tensor& tensor : tensors) {
    const ShapeRef sizes = tensor.sym_sizes();
    TORCH_CHECK(!is_empty(tensor), "_chunk_cat expects non-empty tensor");
    TORCH_CHECK(tensor.scalar_type() == first.scalar_type(),
                "_chunk_cat expects all input tensors with the same dtype");
    TORCH_CHECK(dim < tensor.dim(), "_chunk_cat expects dim < ndim for all input tensors");
    TORCH_CHECK(sizes.slice(0, dim) == first.sym_sizes().slice(0, dim),
                "_chunk_cat expects same sizes of 0,...,dim-1 dimensions for all tensors");
    length += ceil_div(sizes[dim], chunks) * product(sizes.slice(dim + 1));
  }
  return dense(joined(first.sym_sizes().slice(0, dim), {chunks, length}), first.scalar_type())
      .castable();
}

Results flip(const Call& call) {
  at::dim_list_to_bitset(c10::IntArrayRef(call.integers("dims")), call.self().dim());
  return like(call.self());
}

// The CPU cuts the tensor in two and joins the pieces the other way round.
Spec rolled(const Spec& tensor, const SymInt& shift, int64_t dim) {
  const SymInt& size = tensor.sizes[dim];
  if (suggested_format(tensor) == MemoryFormat::Contiguous) {
    return dense(tensor.sizes, tensor.dtype);
  }
  Spec front = tensor;
  Spec back = tensor;
  front.sizes[dim] = ((size - shift) % size + size) % size;
  back.sizes[dim] = size - front.sizes[dim];
  return concatenated({back, front}, dim);
}

Results roll(const Call& call) {
  const Tensor& self = call.self();
  const Shape shifts = call.sizes("shifts");
  const c10::DimVector dims = call.integers("dims");
  TORCH_CHECK(!shifts.empty(), "roll: `shifts` required");
  if (dims.empty() && shifts.size() == 1) return contiguous_like(self);
  TORCH_CHECK(shifts.size() == dims.size(),
              "roll: shifts and dimensions must align. shifts: ", shifts.size(),
              ", dims:", dims.size());
  if (is_empty(self)) return like(self);
  Spec result = spec_of(self);
  for (size_t each = 0; each < dims.size(); ++each) {
    const int64_t dim = c10::maybe_wrap_dim(dims[each], self.dim(), /*wrap_scalar=*/false);
    result = call.on_cuda() ? dense(result.sizes, result.dtype) : rolled(result, shifts[each], dim);
  }
  return result;
}

Results repeat(const Call& call) {
  const ShapeRef own = call.self().sym_sizes();
  Shape sizes = call.sizes("repeats");
  TORCH_CHECK(sizes.size() >= own.size(),
              "repeat: Number of dimensions of repeat dims can not be smaller than number of "
              "dimensions of tensor");
  for (const SymInt& count : sizes) {
    TORCH_CHECK(count >= 0, "repeat: Repeats cannot be negative, found ", count);
  }
  for (size_t back = 1; back <= own.size(); ++back) {
    sizes[sizes.size() - back] *= own[own.size() - back];
  }
  return dense(sizes, call.self().scalar_type());
}

Results triangle(const Call& call) {
  TORCH_CHECK(call.self().dim() >= 2, call.name(),
              ": input tensor must have at least 2 dimensions");
  check_dtype_unless_empty(call, call.self(), kArithmetic);
  return contiguous_like(call.self());
}

Results narrow_copy(const Call& call) {
  const Tensor& self = call.self();
  if (call.has_out()) check_backend(call, c10::kCPU);
  TORCH_CHECK(self.dim() > 0, "narrow() cannot be applied to a 0-dim tensor.");
  const int64_t dim = dim_of_self(call);
  const SymInt size = self.sym_size(dim);
  const SymInt start = call.size("start");
  const SymInt length = call.size("length");
  TORCH_CHECK(length >= 0, "narrow(): length must be non-negative.");
  TORCH_CHECK_INDEX(start >= -size && start <= size,
                    "start out of range (expected to be in range of [", -size, ", ", size,
                    "], but got ", start, ")");
  TORCH_CHECK(length <= (start < 0 ? -start : size - start), "start (", start, ") + length (",
              length, ") exceeds dimension size (", size, ").");
  return dense(with_size(self, dim, length), self.scalar_type());
}

// libtorch does not hold a view to the size of a meta storage.
Results as_strided(const Call& call) {
  const Tensor& self = call.self();
  const Shape sizes = call.sizes("size");
  const Shape strides = call.sizes("stride");
  const SymInt offset =
      call.has("storage_offset") ? call.size("storage_offset") : self.sym_storage_offset();
  const SymInt& available = self.storage().sym_nbytes();
  if (sizes.size() != strides.size() || available.is_symbolic()) return Results::from_libtorch();
  const SymInt needed =
      at::detail::computeStorageNbytes(sizes, strides, self.element_size(), offset);
  TORCH_CHECK(needed.is_symbolic() || needed <= available, "setStorage: sizes ", ShapeRef(sizes),
              ", strides ", ShapeRef(strides), ", storage offset ", offset, ", and itemsize ",
              self.element_size(), " requiring a storage size of ", needed,
              " are out of bounds for storage of size ", available);
  return Results::from_libtorch();
}

Results unfold_backward(const Call& call) {
  const int64_t step = call.integer("step");
  TORCH_CHECK_VALUE(step > 0, call.name(), ": step is ", step, " but must be > 0");
  const Shape sizes = call.sizes("input_sizes");
  const int64_t dim = wrap_dim(call.integer("dim"), std::ssize(sizes));
  const int64_t window = call.integer("size");
  const SymInt length = sizes.empty() ? SymInt(1) : sizes[dim];
  TORCH_CHECK(window >= 0 && length >= window, call.name(), ": size is ", window,
              " but must be between 0 and ", length);
  Shape windows = joined(sizes, {window});
  if (!sizes.empty()) windows[dim] = (length - window) / step + 1;
  check_sizes(call, "grad_in", windows);
  return dense(sizes, call.self().scalar_type());
}

// One dimension at a time, and each result lives until the last is made.
void roll_scratch(const Call& call, Scratch& scratch) {
  if (call.self().numel() == 0) return;
  Temporary copy = scratch.contiguous(call.self());
  Temporary earlier;
  scratch.repeat(std::ssize(call.integers("dims")) - 1, [&] {
    earlier += scratch.like(call.self());
    copy.reset();
  });
  scratch.results();
}

// Contiguous tensors are joined by one kernel, from a table. Others are padded one by one.
void chunk_cat_scratch(const Call& call, Scratch& scratch) {
  const std::vector<Tensor> tensors = call.tensors("tensors");
  const auto is_contiguous = [](const Tensor& tensor) { return tensor.is_contiguous(); };
  if (std::ranges::all_of(tensors, is_contiguous)) {
    scratch.bytes(8 * (7 * std::ssize(tensors) + 2));
    return;
  }
  const int64_t dim = wrap_dim(call.integer("dim"), tensors[0].dim());
  Temporary padded;
  for (Geometry tensor : tensors) {
    const int64_t size =
        std::exchange(tensor.sizes[dim], align_up(tensor.sizes[dim], call.integer("num_chunks")));
    if (size != tensor.sizes[dim]) padded += scratch.like(tensor);
  }
  scratch.results();
}

void unfold_backward_scratch(const Call& call, Scratch& scratch) {
  const Tensor& result = scratch.output();
  const bool overlaps = call.integer("step") < call.integer("size");
  if (overlaps) scratch.bytes(8 * (result.dim() == 0 ? 1 : result.size(call.integer("dim"))));
}

const Rules kRearrangingRules = {
    {"cat", cat, {.values = Values::kCopied, .aliasing = Aliasing::kNone}},
    {"stack _stack", stack, kCopies},
    {"_chunk_cat", chunk_cat, kCopies, chunk_cat_scratch},
    {"flip", flip},
    {"roll", roll, roll_scratch},
    {"repeat", repeat, kCopies},
    {"tril triu", triangle},
    {"narrow_copy", narrow_copy},
    {"as_strided", as_strided},
    {"unfold_backward", unfold_backward, unfold_backward_scratch},
};

}  // namespace
}  // namespace fake_tensor::meta
