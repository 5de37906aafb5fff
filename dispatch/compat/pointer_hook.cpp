#include "dispatch/compat/pointer_hook.h"

#include "dispatch/compat/redirect.h"

namespace fake_tensor::compat {

#if TORCH_VERSION_MINOR >= 13
void install_pointer_hook(void (*hook)(c10::StorageImpl*)) { pointer_hook = hook; }
#else
namespace {

void before_write(void (*original)(c10::StorageImpl&), c10::StorageImpl& storage) {
  if (!has_pointer_hook(storage)) return original(storage);
  pointer_hook(&storage);
  storage.set_data_ptr_noswap({storage._mutable_data_ptr_no_checks().get(), c10::kMeta});
}

}  // namespace

void install_pointer_hook(void (*hook)(c10::StorageImpl*)) {
  pointer_hook = hook;
  redirect<&before_write>(&c10::impl::cow::materialize_cow_storage, Callers::kOnlyOthers);
}
#endif

}  // namespace fake_tensor::compat
