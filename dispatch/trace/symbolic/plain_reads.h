// Lets torch::nn's own code read dynamic sizes with size() and sizes(), as nobody else may.
//
// A compiled module, such as MultiheadAttention, is recognised on the stack. It only compares
// sizes, scales them and hands them to operators. So in place of `batch` it gets a code, a number
// that no real size is. When an operator is called with twice that code, it gets `2*batch`.
//
// F::adaptive_avg_pool2d and F::batch_norm are in headers, so on the stack they look like the
// user's code. They only check x.sizes() and then call their operator on x. So sizes() is allowed
// if that call comes next, and its call site is verified in one more run: there sizes() gives
// {1, 1}, which libtorch's check refuses in known words. Any other outcome shows that the user's
// code read the sizes, and the export fails.
//
// F::interpolate is in a header too. It reads each spatial size in turn, multiplies it by a double,
// and calls its operator. So such reads get a number that a double cannot hold, and are allowed if
// that operator comes next, on the same tensor, with sizes that have been through a double. One
// more run verifies that with another number.
#pragma once

#include <map>
#include <set>

#include "dispatch/compat/call_stack.h"
#include "dispatch/trace/layer.h"
#include "dispatch/trace/symbolic/formula.h"

namespace fake_tensor::symbolic {

// Make it after the other layers, so that they see no codes.
class PlainReads final : public trace::Layer {
 public:
  enum class Runs : uint8_t { kOnce, kAgainIfNeeded };

  explicit PlainReads(Runs runs, compat::CallSite site_to_verify = {});
  ~PlainReads() override;

  // What a tensor with a dynamic size answers. These throw unless the reader is libtorch.
  static int64_t size(const c10::TensorImpl& tensor, int64_t dim);
  static c10::IntArrayRef sizes(const c10::TensorImpl& tensor);

  // Call when the code has returned. Throws if its last sizes() was followed by no operator.
  void refuse_open_read();

  // Call with what the code threw, to throw the error that is its cause, or WasLibtorchsCheck.
  [[noreturn]] void rethrow(const std::exception_ptr& thrown);
  struct WasLibtorchsCheck {};

  // The call sites to verify, each with the error to throw if it turns out to be the user's.
  using Unverified = std::map<compat::CallSite, std::exception_ptr>;
  const Unverified& unverified() const { return unverified_; }

 private:
  struct OpenRead {
    const c10::TensorImpl* tensor;
    compat::CallSite site;
    std::exception_ptr error;
  };

  struct SpatialReads {
    const c10::TensorImpl* tensor;
    int64_t next_dim;
    std::exception_ptr error{};  // null while each size was static
    compat::CallSite site{};
  };

  void on_call(trace::BoxedCall& call) override;
  bool admit_module();
  bool continues_spatial_reads(const c10::TensorImpl& tensor, int64_t dim);
  void refuse_spatial_reads();
  void close_spatial_reads(trace::BoxedCall& call);
  int64_t encode(const c10::SymInt& size);
  c10::SymInt decode(int64_t number) const;
  void decode_arguments(trace::BoxedCall& call) const;
  c10::IntArrayRef open_read(const c10::TensorImpl& tensor, std::exception_ptr error);
  void close_read(const trace::BoxedCall& call);

  PlainReads* outer_;
  Runs runs_;
  compat::CallSite site_to_verify_;
  std::map<int64_t, Formula> codes_;
  std::set<std::vector<int64_t>> answers_;  // which readers hold by reference
  std::optional<OpenRead> open_;
  std::optional<SpatialReads> spatial_;
  Unverified unverified_;
  bool counted_a_batch_ = false;  // in the last operator
};

}  // namespace fake_tensor::symbolic
