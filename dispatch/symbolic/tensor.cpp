#include "dispatch/symbolic/tensor.h"

#include "dispatch/fake_impl.h"
#include "dispatch/symbolic/dimensions.h"
#include "dispatch/symbolic/node.h"

namespace fake_tensor::symbolic {
namespace {

int64_t plain_int(const c10::SymInt& size, const char* reader) {
  return static_cast<int64_t>(plain(formula_of(size), reader));
}

c10::SymDimVector folded(c10::SymIntArrayRef sizes) {
  c10::SymDimVector result;
  for (const c10::SymInt& size : sizes) result.push_back(sym_int(formula_of(size)));
  return result;
}

// Every operator refuses it.
constexpr int64_t kImpossibleSize = -12345;

struct ProvisionalRead {
  const c10::TensorImpl* tensor = nullptr;
  std::exception_ptr error;
  c10::DimVector sizes;
};
thread_local ProvisionalRead provisional;

bool may_read_provisionally() {
  const Dimensions* dimensions = Dimensions::current();
  return dimensions != nullptr && dimensions->doubts == nullptr && provisional.error == nullptr;
}

// It has no fields, so a copy that is a plain TensorImpl loses nothing but these answers.
class ReadableImpl final : public c10::TensorImpl {
 public:
  using TensorImpl::TensorImpl;

 private:
  static c10::IntArrayRef plain_list(c10::SymIntArrayRef sizes, const char* reader) {
    for (const c10::SymInt& size : sizes) plain_int(size, reader);
    return C10_AS_INTARRAYREF_SLOW(sizes);
  }

  int64_t size_custom(int64_t dim) const override {
    return plain_int(sym_size(dim), "a plain integer, with size()");
  }
  c10::IntArrayRef sizes_custom() const override {
    try {
      return plain_list(sym_sizes_default(), "a plain integer, with sizes()");
    } catch (const c10::ValueError&) {
      if (!may_read_provisionally()) throw;
      provisional = {this, std::current_exception(), {}};
    }
    for (const c10::SymInt& size : sym_sizes_default()) {
      provisional.sizes.push_back(size.maybe_as_int().value_or(kImpossibleSize));
    }
    return provisional.sizes;
  }
  c10::IntArrayRef strides_custom() const override {
    return plain_list(sym_strides_default(), "a plain integer, with strides()");
  }
  int64_t numel_custom() const override {
    return plain_int(sym_numel_default(), "a plain integer, with numel()");
  }
  int64_t storage_offset_custom() const override {
    return plain_int(sym_storage_offset_default(), "a plain integer, with storage_offset()");
  }

  // A question about the layout is answered for sizes in general, and guards nothing.
  c10::SymBool sym_is_contiguous_custom(at::MemoryFormat format) const override {
    const InsideOperator no_guards;
    return sym_is_contiguous_default(format).guard_bool(__FILE__, __LINE__);
  }
  bool is_strides_like_custom(at::MemoryFormat format) const override {
    const InsideOperator no_guards;
    return is_strides_like_default(format);
  }
  c10::SymBool sym_is_non_overlapping_and_dense_custom() const override {
    const InsideOperator no_guards;
    return sym_is_non_overlapping_and_dense_default().guard_bool(__FILE__, __LINE__);
  }
};

bool has_symbolic_sizes(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
}

void copy_folded(const at::Tensor& from, const at::Tensor& to) {
  to.unsafeGetTensorImpl()->set_sizes_and_strides(folded(from.sym_sizes()),
                                                  folded(from.sym_strides()),
                                                  sym_int(formula_of(from.sym_storage_offset())));
}

}  // namespace

bool is_symbolic(const at::Tensor& tensor) {
  return has_symbolic_sizes(tensor) ||
         (dispatch::is_fake(tensor) && tensor.storage().sym_nbytes().is_heap_allocated());
}

void settle_provisional_read(const at::Tensor& operand) {
  const std::exception_ptr error = std::exchange(provisional.error, nullptr);
  if (error && provisional.tensor != operand.unsafeGetTensorImpl()) std::rethrow_exception(error);
}

void forget_provisional_read() { provisional.error = nullptr; }

void fold_constants(const at::Tensor& tensor) {
  if (has_symbolic_sizes(tensor)) copy_folded(tensor, tensor);
}

at::Tensor with_readable_sizes(const at::Tensor& tensor) {
  at::Tensor readable(c10::make_intrusive<ReadableImpl>(
      c10::TensorImpl::VIEW, c10::Storage(tensor.storage()), tensor.key_set(), tensor.dtype()));
  dispatch::restore_device(readable, *dispatch::fake_storage(tensor));
  if (!tensor.is_inference()) {
    readable.unsafeGetTensorImpl()->set_version_counter(
        tensor.unsafeGetTensorImpl()->version_counter());
  }
  copy_folded(tensor, readable);
  return readable;
}

}  // namespace fake_tensor::symbolic
