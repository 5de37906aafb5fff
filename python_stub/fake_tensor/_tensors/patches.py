"""The patches for tensors, modules, autograd and data loaders."""

import sys

from .._core import caches, children
from .._patching.functions import answer
from .._patching.lifetimes import FIRST_MODE, IMPORT, Group
from . import generators, libraries, methods, modules, pointers, storages, threads, tracers, workers

# fmt: off
PATCHES = [
    Group(IMPORT, "Hook: Dynamo's list of files to skip gains our handlers.", {
        "torch._dynamo.trace_rules:": tracers.hide_from_dynamo,
    }),
    Group(FIRST_MODE, "Hooks: fake tensors are batched and sent between processes.", {
        "torch.utils.data._utils.collate:": workers.register_collation,
        "torch.multiprocessing.reductions:": workers.register_reduction,
    }),
    Group(FIRST_MODE, "These read a tensor's memory, or take our dispatch key for its backend.", {
        "torch:Tensor.tolist": methods.tolist,
        "torch:Tensor.numpy": methods.numpy,
        "torch:Tensor.{new,new_tensor}": methods.new,
        "torch:Tensor.__dlpack__": methods.dlpack,
        "torch:Tensor.__format__": methods.format_tensor,
        "torch:Tensor.__deepcopy__": methods.deepcopy,
        "torch.nn:Parameter.__deepcopy__": methods.deepcopy_parameter,
        "torch:FloatTensor.__class__.__instancecheck__": methods.is_instance,
        "torch._tensor_str:_str": methods.to_string,
    }),
    Group(FIRST_MODE, "Reading through a pointer gives true values or an error.", {
        "torch:Tensor.data_ptr": pointers.data_ptr,
        "torch:Tensor.const_data_ptr?": pointers.data_ptr,
        "torch:UntypedStorage.data_ptr": pointers.storage_data_ptr,
        "torch._C:_dynamo.guards.{copy_if_misaligned,copy_misaligned}?":
            pointers.copy_if_misaligned,
        "ctypes:cast": pointers.cast,
        "ctypes:string_at": pointers.string_at,
    }),
    Group(FIRST_MODE, "The values are there before a system call can get such a pointer.", {
        "ctypes:Array.__class__.from_address": pointers.from_address,
    }, needed=sys.version_info < (3, 13)),
    Group(FIRST_MODE, "These take a pointer only to ask where the memory lies.", {
        "torch:UntypedStorage._get_filename": pointers.without_memory(None),
        "torch._C:_is_cow_tensor": pointers.without_memory(False),
        "torch._C:_has_storage_data?": pointers.without_memory(True),
    }),
    Group(FIRST_MODE, "In a mode, these would write to a real tensor without an operator.", {
        "torch:Tensor.{apply_,map_,map2_}": pointers.write_elements,
    }),
    Group(FIRST_MODE, "These would take a fake storage for a meta one, or write to a real one.", {
        "torch:UntypedStorage.copy_": storages.copy,
        "torch:UntypedStorage.fill_": storages.fill,
        "torch:UntypedStorage.clone": storages.clone,
        "torch:UntypedStorage.new": storages.new,
        "torch:UntypedStorage.__getitem__": storages.part,
        "torch:UntypedStorage.share_memory_": storages.share,
        "torch:UntypedStorage.is_shared": storages.is_shared,
        "torch:UntypedStorage.resize_": storages.resize,
        "torch.distributed.checkpoint._state_dict_stager:StateDictStager._stage_untyped_storage?":
            storages.stage,
    }),
    Group(FIRST_MODE, "Hook: `UntypedStorage` gains a constructor and a `device` for our GPUs.", {
        "torch:": storages.cover_members,
    }),
    Group(FIRST_MODE, "A move can be undone, and outside a mode one to the CPU materializes.", {
        "torch.nn:Module.__init__": modules.init,
        "torch.nn:Module._apply": modules.change,
        "torch.nn:Module.{register_parameter,register_buffer,add_module,__setattr__,__delattr__}":
            modules.change_attribute,
        "torch.nn:Module.cpu": modules.cpu,
        "torch.nn:Module.to": modules.to,
        "torch.utils:swap_tensors": modules.swap_tensors,
    }),
    Group(FIRST_MODE, "Modes draw from a copy of the CPU generator, and a state may be fake.", {
        "torch:Generator.get_state": generators.get_state,
        "torch:Generator.set_state": generators.set_state,
        "torch:Generator.{clone_state,__reduce__}": generators.copy,
        "torch:Generator.__setstate__": generators.unpickle,
    }),
    Group(FIRST_MODE, "`trunc_normal_` reads values, so it becomes an operator of ours.", {
        "torch.nn.init:_no_grad_trunc_normal_": generators.trunc_normal,
    }, "torch.nn.init:trunc_normal_"),
    Group(FIRST_MODE, "A backward pass resumes the mode of its tensors.", {
        "torch.autograd.graph:_engine_run_backward": tracers.run_backward,
    }, "torch.autograd:backward"),
    Group(FIRST_MODE, "PyTorch's tracers would take over our key, tensors and device guard.", {
        "torch._C:_is_fake_tensor?": tracers.is_pytorchs_fake,
        "torch._C:_DisableTorchDispatch.{__init__,__enter__}": tracers.no_dispatch,
        "torch._C:_unset_dispatch_mode": tracers.unset_dispatch_mode,
        "torch._C:_ensureCUDADeviceGuardSet?": lambda _original: None,
        "torch._ops:key_extractor": tracers.key_extractor,
        "torch._library.fake_impl:set_ctx_getter": tracers.set_ctx_getter,
    }),
    Group(FIRST_MODE, "A mode has its own side of each `functools.cache`.", {
        "functools:": caches.intercept,
        "functools:_lru_cache_wrapper.cache_clear": caches.clear,
        "functools:_lru_cache_wrapper.cache_info": caches.info,
    }),
    Group(FIRST_MODE, "After a mode, a loader that has pinned batches in it gives real ones.", {
        "torch.utils.data.dataloader:_BaseDataLoaderIter.__next__": workers.next_batch,
    }),
    Group(FIRST_MODE, "A thread that works for its caller enters the caller's mode.", {
        "threading:Thread.start": threads.start,
    }),
    Group(FIRST_MODE, "A process with variables of its own is on its parent's machine too.", {
        "subprocess:Popen.__init__": children.start_process,
    }),
    Group(FIRST_MODE, "Non-maximum suppression keeps at most the boxes that it is given.", {
        "torchvision._meta_registrations:meta_nms?": libraries.nms,
        "torchvision.ops.boxes:_batched_nms_vanilla": libraries.nms_by_class,
    }, "torchvision.ops.boxes:batched_nms"),
    Group(FIRST_MODE, "Only the file can tell the size of an image, so it is read for real.", {
        "torchvision.io.image:{read_file,decode_image,decode_jpeg,decode_png}": libraries.decode,
    }),
    Group(FIRST_MODE, "On a GPU, transformers would download compiled kernels for its layers.", {
        "transformers.integrations.hub_kernels:_kernels_kernelize?": answer(lambda m, *_, **__: m),
    }),
]
