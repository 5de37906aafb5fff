#include "dispatch/libtorch_kernels.h"

namespace fake_tensor::dispatch {
namespace {

// The dispatcher keeps covered kernels, and has no public way to them. An explicit instantiation
// may name a private member, so these two stop compiling if an upgrade renames one.
const c10::impl::OperatorEntry& entry_of(const c10::OperatorHandle& op);
using Kernels = ska::flat_hash_map<c10::DispatchKey, std::list<c10::impl::AnnotatedKernel>>;
const Kernels& kernels_of(const c10::impl::OperatorEntry& entry);

template <auto kDefinition, auto kKernels>
struct PrivateAccess {
  friend const c10::impl::OperatorEntry& entry_of(const c10::OperatorHandle& op) {
    return (op.*kDefinition)->op;
  }
  friend const Kernels& kernels_of(const c10::impl::OperatorEntry& entry) {
    return entry.*kKernels;
  }
};
template struct PrivateAccess<&c10::OperatorHandle::operatorDef_,
                              &c10::impl::OperatorEntry::kernels_>;

// The oldest registration, if it was made in C++: only those have an inferred schema.
const c10::KernelFunction* compiled(const c10::OperatorHandle& op, c10::DispatchKey key) {
  const Kernels& kernels = kernels_of(entry_of(op));
  const auto found = kernels.find(key);
  if (found == kernels.end() || found->second.empty()) return nullptr;
  const c10::impl::AnnotatedKernel& oldest = found->second.back();
  return oldest.inferred_function_schema != nullptr ? &oldest.kernel : nullptr;
}

}  // namespace

std::pair<Kernel, const c10::KernelFunction*> libtorch_kernel(const c10::OperatorHandle& op) {
  using Key = c10::DispatchKey;
  if (const auto* kernel = compiled(op, Key::Meta)) return {Kernel::kMeta, kernel};
  for (const Key key :
       {Key::CompositeExplicitAutogradNonFunctional, Key::CompositeExplicitAutograd}) {
    if (const auto* kernel = compiled(op, key)) return {Kernel::kComposite, kernel};
  }
  if (const auto* kernel = compiled(op, Key::CompositeImplicitAutograd)) {
    const bool has_own =
        compiled(op, Key::CPU) != nullptr || op.hasKernelForDispatchKey(Key::Autograd);
    return {has_own ? Kernel::kComposite : Kernel::kDecomposition, kernel};
  }
  return {Kernel::kNone, nullptr};
}

}  // namespace fake_tensor::dispatch
