#include "meta_kernels/shapes.h"

namespace fake_tensor::meta {

SymInt product(ShapeRef sizes) {
  SymInt result = 1;
  for (const SymInt& size : sizes) result *= size;
  return result;
}

Shape broadcast(ShapeRef a, ShapeRef b) {
  const size_t rank = std::max(a.size(), b.size());
  const SymInt one = 1;
  Shape result(rank);
  for (size_t back = 1; back <= rank; ++back) {
    const SymInt& from_a = back <= a.size() ? a[a.size() - back] : one;
    const SymInt& from_b = back <= b.size() ? b[b.size() - back] : one;
    // Constant ones first, so that a symbolic size is not compared with 1 without need.
    if (from_a.maybe_as_int() == 1) {
      result[rank - back] = from_b;
    } else if (from_b.maybe_as_int() == 1 || from_a == from_b || from_b == 1) {
      result[rank - back] = from_a;
    } else {
      TORCH_CHECK(from_a == 1, "The size of tensor a (", from_a,
                  ") must match the size of tensor b (", from_b, ") at non-singleton dimension ",
                  rank - back);
      result[rank - back] = from_b;
    }
  }
  return result;
}

void check_sizes(const Call& call, const char* argument, ShapeRef expected) {
  const ShapeRef sizes = call.tensor(argument).sym_sizes();
  TORCH_CHECK(call.has(argument) && sizes == expected, call.name(), ": expected ", argument,
              " to have size ", expected, ", but got ", sizes);
}

const Tensor& check_rank(const Call& call, const char* argument, int64_t least, int64_t most) {
  const Tensor& tensor = call.tensor(argument);
  TORCH_CHECK(tensor.defined() && tensor.dim() >= least && tensor.dim() <= most, call.name(),
              ": expected ", argument, " to be ", least, "D",
              least == most ? "" : c10::str(" to ", most, "D"), ", but got size ",
              tensor.sym_sizes());
  return tensor;
}

}  // namespace fake_tensor::meta
