// Modes, their scopes, and their policy for unknown values.
#include <ATen/core/functional.h>
#include <pybind11/stl.h>

#include "dispatch/assume/assumptions.h"
#include "dispatch/core/originals.h"
#include "dispatch/device/virtual_device.h"
#include "dispatch/engine/cache.h"
#include "dispatch/report/reports.h"
#include "dispatch/values/draws.h"
#include "dispatch/values/evaluate.h"
#include "python_stub/bindings.h"

namespace fake_tensor::python {
namespace {

namespace py = pybind11;
using dispatch::Mode;
using dispatch::Scope;
using Number = std::variant<bool, int64_t, double, c10::complex<double>>;

c10::Scalar to_scalar(const Number& number) {
  return std::visit([](auto value) { return c10::Scalar(value); }, number);
}

py::tuple to_tuple(const Assumption& made) {
  return py::make_tuple(made.op, made.cause, made.location, made.is_size, made.answer, made.count);
}

// The package keeps the user's callback, so that a fake tensor never holds a Python object.
std::optional<c10::Scalar> ask_python(const Assumption& proposed) {
  const py::gil_scoped_acquire gil;
  const py::object answer =
      py::module_::import("fake_tensor._mode").attr("ask_callback")(to_tuple(proposed));
  if (answer.is_none()) return std::nullopt;
  return to_scalar(answer.cast<Number>());
}

std::shared_ptr<Mode> new_mode(Gpu gpu, int devices, std::optional<int64_t> memory_limit,
                               bool allow_non_fake_inputs, bool assume, bool ask,
                               int64_t known_value_limit, bool save_unknown, bool draws_on_cpu,
                               bool profile, bool compute_values, std::string network) {
  return dispatch::new_mode({
      .gpu = std::move(gpu),
      .devices = devices,
      .memory_limit = memory_limit,
      .allow_non_fake_inputs = allow_non_fake_inputs,
      .unknown_values = assume ? UnknownValues::kAssume : UnknownValues::kError,
      .assume = ask ? &ask_python : nullptr,
      .known_value_limit = known_value_limit,
      .save_unknown = save_unknown,
      .cuda_draws = draws_on_cpu ? CudaDraws::kCpu : CudaDraws::kUnknown,
      .profile = profile,
      .compute_values = compute_values,
      .network = std::move(network),
  });
}

// Python decides when a scope ends, and its garbage collector must not.
struct OpenScope {
  OpenScope(Scope::Kind kind, std::shared_ptr<Mode> mode) {
    scope.emplace(kind, std::move(mode));
    if (kind != Scope::Kind::kSuspended) skip_cuda_startup();
  }
  std::optional<Scope> scope;
};

template <Scope::Kind kKind>
std::unique_ptr<OpenScope> open(std::shared_ptr<Mode> mode) {
  return std::make_unique<OpenScope>(kKind, std::move(mode));
}

// The call of a user's operator whose fake kernel is running, or null.
const dispatch::Caller* user_operator() {
  const auto* caller = dispatch::Caller::innermost();
  while (caller != nullptr && caller->plan.kernel != dispatch::Kernel::kUser)
    caller = caller->outer;
  return caller;
}

// The size that this kernel asks for with `ctx.new_dynamic_size`. With no upper bound, it is taken
// to pick some of the columns of its first tensor, or at worst some of the longest dimension.
int64_t assume_dynamic_size(std::optional<int64_t> upper_bound) {
  const dispatch::Caller& caller = *user_operator();
  const std::string& op = caller.plan.name;
  if (upper_bound)
    return dispatch::assume_size(op, {"it depends on data"}, *upper_bound).expect_int();
  std::optional<int64_t> columns;
  int64_t longest = 0;
  for (const dispatch::Operand& operand : caller.operands) {
    for (const int64_t size : operand.tensor->sizes()) longest = std::max(longest, size);
    if (!columns && operand.tensor->dim() > 0) columns = operand.tensor->size(-1);
  }
  const int64_t size = required_mode().assumes_worst ? longest : columns.value_or(0);
  const std::string cause = "it depends on data, and the fake kernel gives no upper bound";
  return dispatch::assume({op, {cause}, true, size}).toLong();
}

}  // namespace

Mode& required_mode() {
  TORCH_CHECK(dispatch::current_mode() != nullptr, "this needs a FakeTensorMode");
  return *dispatch::current_mode();
}

void bind_mode(py::module_& module) {
  py::class_<OpenScope>(module, "Scope").def("end", [](OpenScope& open) { open.scope.reset(); });

  py::class_<Mode, std::shared_ptr<Mode>>(module, "Mode")
      .def(py::init(&new_mode), py::kw_only(), py::arg("gpu"), py::arg("devices"),
           py::arg("memory_limit"), py::arg("allow_non_fake_inputs"), py::arg("assume"),
           py::arg("ask"), py::arg("known_value_limit"), py::arg("save_unknown"),
           py::arg("draws_on_cpu"), py::arg("profile"), py::arg("compute_values"),
           py::arg("network"))
      .def_readwrite("reaches_groups", &Mode::reaches_groups)
      .def_readonly("computes", &Mode::computes)
      .def_readonly("assumes", &Mode::assumes)
      .def_property_readonly("key",
                             [](const Mode& mode) { return reinterpret_cast<uintptr_t>(&mode); })
      .def_readwrite("assumes_worst", &Mode::assumes_worst)
      .def_property_readonly("could_be_worse",
                             [](const Mode& mode) { return mode.could_be_worse.load(); })
      .def("show_devices", [](Mode& mode, int count) { mode.options.devices = count; })
      .def("enter", &open<Scope::Kind::kEntered>)
      .def("resume", &open<Scope::Kind::kResumed>)
      .def_property_readonly("gpu", [](const Mode& mode) { return mode.gpu; })
      .def("use_routes", [](Mode& mode, uint8_t routes) { mode.routes = Mode::Routes{routes}; })
      .def_property_readonly("devices", [](const Mode& mode) { return mode.options.devices; })
      .def("assumptions", [](Mode& mode) {
        std::unique_lock lock(mode.mutex);
        const std::vector<Assumption> copy = mode.assumptions;
        lock.unlock();  // making Python objects may run any finalizer
        return c10::fmap(copy, &to_tuple);
      });

  module.def("suspend", [] { return open<Scope::Kind::kSuspended>(nullptr); });
  module.def("default_mode", &dispatch::default_mode);
  module.def("current_mode", [] {
    Mode* mode = dispatch::current_mode();
    return mode != nullptr ? mode->shared_from_this() : nullptr;
  });
  module.def("is_faking", &dispatch::is_faking);
  module.def("is_computing", &dispatch::is_computing);
  module.def("fakes_cpu", [] { return dispatch::active().fakes_cpu; });
  module.def("in_mode", [] { return dispatch::active().entered; });
  module.def("has_working_gpu", &dispatch::has_working_gpu);
  module.def("require_cuda_startup", &require_cuda_startup);
  module.def("clear_cache", &dispatch::clear_cache);
  module.def("forget_orphans", &dispatch::forget_orphans);
  module.def("is_installed", &dispatch::is_installed);

  module.def("assume_values", &dispatch::assume_values);
  module.def("in_user_kernel", [] { return user_operator() != nullptr; });
  module.def("assume_dynamic_size", &assume_dynamic_size);

  module.def(
      "private_generator", [] { return dispatch::private_generator(required_mode()); },
      WithoutGil());
}

}  // namespace fake_tensor::python
