#include "meta_kernels/spatial.h"

namespace fake_tensor::meta {

int64_t spatial_rank(const Call& call) {
  const size_t digit = call.name().find_first_of("123");
  TORCH_INTERNAL_ASSERT(digit != std::string::npos, call.name(), " does not state its rank");
  return call.name()[digit] - '0';
}

Shape per_dimension(const Call& call, const char* argument, int64_t rank, int64_t least) {
  Shape values = call.sizes(argument);
  if (values.size() == 1) values.resize(rank, SymInt(values[0]));
  TORCH_CHECK(std::ssize(values) == rank, call.name(), ": expected ", argument,
              " to be a single integer value or a list of ", rank, " values, but got ",
              ShapeRef(values));
  for (const SymInt& value : values) {
    TORCH_CHECK(value >= least, call.name(), ": ", argument,
                least == 0 ? " must be non-negative" : " should be greater than zero", ", but got ",
                ShapeRef(values));
  }
  return values;
}

void check_image(const Call& call, const char* argument, int64_t rank) {
  const Tensor& image = check_rank(call, argument, rank + 1, rank + 2);
  for (const SymInt& size : spatial_sizes(image, rank + 1)) {
    TORCH_CHECK(size > 0, call.name(), ": expected ", argument,
                " to have non-zero size for non-batch dimensions, but got size ",
                image.sym_sizes());
  }
}

ShapeRef spatial_sizes(const Tensor& tensor, int64_t rank) {
  return tensor.sym_sizes().slice(tensor.dim() - rank);
}

Shape with_spatial_sizes(const Tensor& tensor, ShapeRef sizes) {
  return joined(tensor.sym_sizes().slice(0, tensor.dim() - sizes.size()), sizes);
}

void check_gradient(const Call& call, ShapeRef output_sizes) {
  check_sizes(call, "grad_output", output_sizes);
  check_same_dtype(call, "self", {"grad_output"});
}

}  // namespace fake_tensor::meta
