// What C++ gets when it prints a fake tensor, or takes its typed pointer.
#include <sstream>

#include "dispatch/compat/symbols.h"
#include "dispatch/core/tensor.h"
#include "dispatch/values/evaluate.h"
#include "dispatch/values/recipe.h"

namespace fake_tensor::dispatch {
namespace {

std::ostream& print(compat::Print* original, std::ostream& stream, const at::Tensor& tensor,
                    int64_t linesize) {
  if (!tensor.defined() || !is_fake(tensor)) {
    const Scope for_real(Scope::Kind::kSuspended, nullptr);
    return original(stream, tensor, linesize);
  }
  if (const Reading reading = read(tensor)) {
    // libtorch ends with a line in brackets that names the CPU. Ours takes its place.
    const ComputingForReal for_real;
    std::ostringstream values;
    original(values, reading.tensor, linesize);
    const std::string text = values.str();
    stream << text.substr(0, text.rfind("[ "));
  }
  return stream << "[ fake " << tensor.scalar_type() << " tensor of size " << tensor.sym_sizes()
                << " on " << tensor.device() << " ]";
}

void check_pointer(const at::TensorBase& tensor, bool is_const) {
  if (!is_fake(tensor) || tensor.sym_numel().maybe_as_int() == 0) return;
  if (!is_const) tensor.storage().mutable_data();  // may begin a filling
  fake_storage(tensor)->check_readable();
}

const BeforeMode kInstall([] {
  compat::around_print = &print;
  compat::before_typed_pointer = &check_pointer;
  FakeStorage::refer_to = [](c10::Storage real) { return contents_of(std::move(real)); };
});

}  // namespace
}  // namespace fake_tensor::dispatch
