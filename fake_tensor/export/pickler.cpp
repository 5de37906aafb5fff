// Makes libtorch's own files hold true bytes: torch::save and torch::load, TorchScript archives,
// pickle_save and pickle_load. All of them go through its pickler and its unpickler.
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/serialization/export.h>
#include <torch/csrc/jit/serialization/flatbuffer_serializer.h>
#include <torch/csrc/jit/serialization/pickler.h>

#include "dispatch/compat/redirect.h"
#include "dispatch/compat/version.h"
#include "dispatch/core/host.h"
#include "dispatch/core/tensor.h"
#include "dispatch/values/evaluate.h"
#include "fake_tensor/export/whole_file.h"

namespace fake_tensor::archive {
namespace {

using dispatch::fake_storage;
using dispatch::is_fake;
using torch::jit::ExtraFilesMap;
using torch::jit::Module;
using torch::jit::WriteableTensorData;
using Buffer = torch::jit::DetachedBuffer::UniqueDetachedBuffer;
using Mobile = torch::jit::mobile::Module;

// libtorch would copy the storage to the CPU, which in a mode gives another fake one.
WriteableTensorData bytes_to_write(WriteableTensorData (*original)(const at::Tensor&, bool),
                                   const at::Tensor& tensor, bool to_cpu) {
  if (!is_fake(tensor)) return original(tensor, to_cpu);
  const dispatch::Reading reading = read(*fake_storage(tensor), dispatch::Effort::kAny);
  if (!reading) {
    const std::string name = c10::str("a ", tensor.scalar_type(), " tensor of size ",
                                      tensor.sym_sizes(), " on ", tensor.device());
    dispatch::raise_unknown(dispatch::spelled("torch::save", "ScriptModule.save"),
                            {{name, reading.problem}});
  }
  return original(reading.tensor, to_cpu);
}

template <typename Visit>
void for_each_fake(const c10::IValue& root, const Visit& visit) {
  root.visit([&](const c10::IValue& value) {
    if (value.isTensor() && is_fake(value.toTensor())) visit(value.toTensor());
    return value.isPyObject();  // which is not to be looked into
  });
}

// libtorch empties the file before it has asked for any tensor's bytes.
void save_module(void (*original)(const Module&, const std::string&, const ExtraFilesMap&, bool,
                                  bool, bool),
                 const Module& module, const std::string& path, const ExtraFilesMap& extra_files,
                 bool bytecode, bool debug_info, bool flatbuffer) {
  bool may_fail = dispatch::current_mode() != nullptr;
  for_each_fake(module._ivalue(), [&](const at::Tensor& /*fake*/) { may_fail = true; });
  if (!may_fail) return original(module, path, extra_files, bytecode, debug_info, flatbuffer);
  const WholeFile file(path);
  original(module, file.draft(), extra_files, bytecode, debug_info, flatbuffer);
  file.commit();
}

// Flatbuffers are written through read-only pointers, which have no hook before torch 2.16.
Buffer refuse_fakes(Buffer (*original)(const Mobile&, const ExtraFilesMap&, const ExtraFilesMap&,
                                       const std::vector<c10::IValue>&),
                    const Mobile& module, const ExtraFilesMap& extra_files,
                    const ExtraFilesMap& sources, const std::vector<c10::IValue>& constants) {
  const auto refuse = [](const at::Tensor& /*fake*/) {
    dispatch::raise(
        dispatch::Failure::kUnsupportedOperator,
        "Saving fake tensors in a flatbuffer needs torch 2.16. Use another format, or restore the "
        "module first.");
  };
  for_each_fake(module._ivalue(), refuse);
  for (const c10::IValue& constant : constants) for_each_fake(constant, refuse);
  return original(module, extra_files, sources, constants);
}

// The unpickler gives each tensor the device of its storage, and ours say meta.
c10::IValue unpickle(c10::IValue (*original)(void*), void* unpickler) {
  c10::IValue loaded = original(unpickler);
  if (dispatch::current_mode() == nullptr) return loaded;
  for_each_fake(loaded, [](const at::Tensor& fake) { restore_device(fake, *fake_storage(fake)); });
  return loaded;
}

const dispatch::BeforeMode kInstallPickler([] {
  compat::redirect<&bytes_to_write>(&torch::jit::getWriteableTensorData);
  compat::redirect<&save_module>(&torch::jit::ExportModule);
  compat::redirect<&unpickle>(compat::kUnpickle);
  if (!compat::kHooksConstPointers) {
    compat::redirect<&refuse_fakes>(&torch::jit::save_mobile_module_to_bytes);
  }
});

}  // namespace
}  // namespace fake_tensor::archive
