#include "fake_tensor/tensor_spec.h"

#include <ATen/ops/empty_strided.h>

#include <ostream>

namespace fake_tensor {
namespace {

bool accepts(c10::Device expected, c10::Device actual) {
  return expected.is_meta() || expected == actual ||
         (expected.type() == actual.type() && !expected.has_index());
}

// Each comparison is a requirement and not a branch, so a tracer checks it when the program runs.
class SizeChecker {
 public:
  void check(const TensorSpec& spec, size_t argument, int64_t dim, const c10::SymInt& size) {
    const std::string place = c10::str("dimension ", dim, " of argument ", argument);
    const auto dynamic = spec.dynamic.find(dim);
    if (dynamic == spec.dynamic.end()) {
      return require(size.sym_eq(spec.shape[dim]), place, size, c10::str(spec.shape[dim]));
    }
    const auto& [name, min, max] = dynamic->second;
    require(size.sym_ge(min), place, size, c10::str(name, " >= ", min));
    if (max) require(size.sym_le(*max), place, size, c10::str(name, " <= ", *max));
    const auto [first, is_new] = named_.try_emplace(name, size, place);
    const auto& [first_size, first_place] = first->second;
    if (is_new) return;
    require(size.sym_eq(first_size), place, size,
            c10::str(name, " = ", first_size, ", as in ", first_place));
  }

 private:
  static void require(const c10::SymBool& holds, const std::string& place, const c10::SymInt& size,
                      const std::string& expected) {
    TORCH_CHECK_VALUE(holds.expect_true(__FILE__, __LINE__), "check_inputs: ", place, " is ", size,
                      ", but expected ", expected);
  }

  std::map<std::string, std::pair<c10::SymInt, std::string>> named_;
};

}  // namespace

TensorSpec TensorSpec::of(const at::Tensor& tensor, const std::map<int64_t, Dim>& dynamic) {
  TORCH_CHECK_VALUE(tensor.defined() && tensor.layout() == c10::kStrided && !tensor.is_nested(),
                    "TensorSpec: expected a dense tensor, but got ", tensor.toString());
  TensorSpec spec{tensor.sizes().vec(), tensor.strides().vec(), tensor.scalar_type(),
                  tensor.device()};
  for (const auto& [dim, range] : dynamic) {
    spec.dynamic[c10::maybe_wrap_dim(dim, tensor.dim(), /*wrap_scalar=*/false)] = range;
  }
  return spec;
}

at::Tensor TensorSpec::empty() const {
  return at::empty_strided(shape, strides, at::TensorOptions(dtype).device(device));
}

std::ostream& operator<<(std::ostream& stream, const TensorSpec& spec) {
  stream << spec.dtype << "[";
  for (int64_t dim = 0; dim < std::ssize(spec.shape); ++dim) {
    const auto dynamic = spec.dynamic.find(dim);
    stream << (dim > 0 ? ", " : "")
           << (dynamic != spec.dynamic.end() ? dynamic->second.name : c10::str(spec.shape[dim]));
  }
  return stream << "] on " << spec.device;
}

void check_inputs(const std::vector<TensorSpec>& specs, const std::vector<at::Tensor>& arguments) {
  TORCH_CHECK_VALUE(specs.size() == arguments.size(), "check_inputs: got ", arguments.size(),
                    " arguments, but expected ", specs.size());
  SizeChecker sizes;
  for (size_t index = 0; index < specs.size(); ++index) {
    const TensorSpec& spec = specs[index];
    const at::Tensor& tensor = arguments[index];
    const auto require = [&](bool holds, const auto&... actual) {
      TORCH_CHECK_VALUE(holds, "check_inputs: argument ", index, actual..., ", but expected ",
                        spec);
    };
    require(tensor.defined(), " is undefined");
    require(tensor.dim() == std::ssize(spec.shape), " has size ", tensor.sym_sizes());
    require(tensor.scalar_type() == spec.dtype, " has dtype ", tensor.scalar_type());
    require(accepts(spec.device, tensor.device()), " is on ", tensor.device());
    for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
      sizes.check(spec, index, dim, tensor.sym_size(dim));
    }
  }
}

}  // namespace fake_tensor
