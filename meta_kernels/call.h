// What a shape rule is given: the arguments of one call, and the device that it runs on.
#pragma once

#include <string>
#include <string_view>

#include "meta_kernels/spec.h"

namespace c10 {
struct FunctionSchema;
struct IValue;
}  // namespace c10

namespace fake_tensor::meta {

// The names in an operator's schema, indexed once.
struct Signature {
  explicit Signature(const c10::FunctionSchema& schema);

  // The number of arguments, if there is none of that name.
  size_t position_of(std::string_view argument) const;

  std::string name;      // "add" for add.Tensor, add_.Tensor and add.out
  std::string overload;  // "" for the default overload
  std::vector<std::string> arguments;
  std::vector<size_t> outs;  // positions of the `out=` arguments
  bool in_place = false;
};

// An argument, by its name in the schema or by its position.
class Arg {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  constexpr Arg(const char* name) : name_(name) {}
  constexpr Arg(std::string_view name) : name_(name) {}
  constexpr Arg(int position) : position_(position) {}
  // NOLINTEND(google-explicit-constructor)

 private:
  friend class Call;
  std::string_view name_;
  int position_ = -1;
};

// For the few operators whose results depend on the values in a tensor.
class Data {
 public:
  virtual ~Data() = default;

  // Each gives nothing when the values are unknown.
  virtual std::optional<std::vector<int64_t>> integers_in(const Tensor& tensor) = 0;
  virtual std::optional<int64_t> count_nonzero(const Tensor& tensor) = 0;
  // What the CPU kernel gives for this call, if all of its inputs are known.
  virtual std::optional<Results> real_results() = 0;

  // What to go on with when they are unknown. Each throws, unless the user allowed assumptions.
  virtual SymInt assume_size(const SymInt& upper_bound) = 0;
  virtual c10::Scalar assume_scalar(const c10::Scalar& zero) = 0;
  // How many elements of a mask are true.
  virtual SymInt assume_count(const Tensor& mask) = 0;
  // The size of the first result, if it follows from what is assumed of the first argument.
  virtual std::optional<SymInt> size_by_assumption(int64_t dim) = 0;
  // For a size that has no upper bound. `way_out` says how the caller can avoid the question.
  virtual SymInt assume_unbounded_size(std::string_view way_out) = 0;
};

struct Target {
  c10::Device device;
  int capability;  // of the emulated GPU: 80 for sm80
  int multiprocessors = 0;
  int threads_per_multiprocessor = 0;
};

class Call {
 public:
  Call(const Signature& signature, const c10::IValue* arguments, Target target,
       Data* data = nullptr)
      : signature_(signature), arguments_(arguments), target_(target), data_(data) {}

  const std::string& name() const { return signature_.name; }
  const std::string& overload() const { return signature_.overload; }
  bool in_place() const { return signature_.in_place; }
  bool has_out() const { return !signature_.outs.empty(); }
  int argument_count() const { return static_cast<int>(signature_.arguments.size()); }

  c10::Device device() const { return target_.device; }
  bool on_cuda() const { return target_.device.is_cuda(); }
  int capability() const { return target_.capability; }
  const Target& target() const { return target_; }
  Data& data() const { return *data_; }

  // Whether this overload has the argument, and it is neither None nor an undefined tensor.
  bool has(Arg arg) const;
  bool is_tensor(Arg arg) const;
  bool is_tensor_list(Arg arg) const;
  bool is_scalar(Arg arg) const;
  bool is_list(Arg arg) const;
  // Whether the argument is one of the `out=` tensors.
  bool is_out(Arg arg) const;

  // Tensors and lists are undefined or empty where `has` is false. The others require it.
  const Tensor& tensor(Arg arg) const;
  const Tensor& self() const { return tensor(0); }
  const Tensor& out(size_t index = 0) const;
  std::vector<Tensor> tensors(Arg arg) const;
  int64_t integer(Arg arg) const;
  c10::DimVector integers(Arg arg) const;  // a single int reads as a list of one
  SymInt size(Arg arg) const;
  Shape sizes(Arg arg) const;
  double real(Arg arg) const;
  std::vector<double> reals(Arg arg) const;
  bool flag(Arg arg) const;  // false where `has` is false
  std::vector<bool> flags(Arg arg) const;
  c10::Scalar scalar(Arg arg) const;
  std::vector<c10::Scalar> scalars(Arg arg) const;
  std::string_view text(Arg arg) const;
  std::optional<ScalarType> dtype(Arg arg = "dtype") const;
  std::optional<MemoryFormat> memory_format(Arg arg = "memory_format") const;

 private:
  const c10::IValue& find(Arg arg) const;  // None where `has` is false
  const c10::IValue& require(Arg arg) const;

  const Signature& signature_;
  const c10::IValue* arguments_;
  Target target_;
  Data* data_;  // null where only the cost is asked for
};

}  // namespace fake_tensor::meta
