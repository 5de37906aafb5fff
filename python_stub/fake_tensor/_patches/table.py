"""Every patch, with its target, reason and lifetime. docs/process-effects.md repeats the table.

A handler gets the original function and then the call's arguments. For real tensors outside a mode
it must only call the original. A target with no path is a module, and its handler runs once on it.
"""

import sys

import torch

from .. import _C
from .._command import checkpoints, peers, processes, substitutes, visible_devices
from .._command.files import downloads
from .._command.steps import steps
from .._files import aot_inductor, archive, folders, loading, programs, safetensors_files, saving
from . import (
    attention,
    caches,
    cuda,
    cuda_graphs,
    data_parallel,
    generators,
    inductor,
    libraries,
    modules,
    nvml,
    pointers,
    snapshots,
    storages,
    streams,
    tensors,
    threads,
    tracers,
    triton_kernels,
    unemulated,
    untouched,
    workers,
)
from . import cuda_memory as memory
from .functions import answer, constant
from .lifetimes import Group, Lifetime
from .unemulated import HANDLES, RAW_MEMORY, TIMING, refuse

IMPORT, FIRST_MODE, DRY_RUN, COMMAND = Lifetime
_PT2 = "torch.export.pt2_archive._package"
_DCP = "torch.distributed.checkpoint.state_dict_saver"
_C10D = "torch.distributed.distributed_c10d"
_KERNELS = "torch._inductor.runtime.triton_heuristics"
_DISTRIBUTED = torch.distributed.is_available()

# fmt: off
TABLE = [
    Group(IMPORT, "A checkpoint with placeholders loads only in a mode.", {
        "torch.serialization:_load": loading.load,
    }, "torch:load"),
    Group(IMPORT, "So does such an archive, and one for CUDA resumes a mode to load.", {
        f"{_PT2}:_load_exported_programs": archive.load_programs,
    }, f"{_PT2}:load_pt2"),
    Group(IMPORT, "Hook: Dynamo's list of files to skip gains our handlers.", {
        "torch._dynamo.trace_rules:": tracers.hide_from_dynamo,
    }),
    Group(FIRST_MODE, "Hooks: fake tensors are loaded, batched and sent between processes.", {
        "torch.serialization:": loading.register_package,
        "torch.utils.data._utils.collate:": workers.register_collation,
        "torch.multiprocessing.reductions:": workers.register_reduction,
    }),
    Group(FIRST_MODE, "These read a tensor's memory, or take our dispatch key for its backend.", {
        "torch:Tensor.tolist": tensors.tolist,
        "torch:Tensor.numpy": tensors.numpy,
        "torch:Tensor.{new,new_tensor}": tensors.new,
        "torch:Tensor.__dlpack__": tensors.dlpack,
        "torch:Tensor.__format__": tensors.format_tensor,
        "torch:Tensor.__deepcopy__": tensors.deepcopy,
        "torch.nn:Parameter.__deepcopy__": tensors.deepcopy_parameter,
        "torch:FloatTensor.__class__.__instancecheck__": tensors.is_instance,
        "torch._tensor_str:_str": tensors.to_string,
    }),
    Group(FIRST_MODE, "Reading through a pointer gives true values or an error.", {
        "torch:Tensor.data_ptr": pointers.data_ptr,
        "torch:Tensor.const_data_ptr?": pointers.data_ptr,
        "torch:UntypedStorage.data_ptr": pointers.storage_data_ptr,
        "torch._C:_dynamo.guards.copy_if_misaligned?": pointers.copy_if_misaligned,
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
        "torch:UntypedStorage.share_memory_": storages.share,
        "torch:UntypedStorage.is_shared": storages.is_shared,
        "torch:UntypedStorage.resize_": storages.resize,
        "torch:UntypedStorage.cpu": saving.storage_cpu,
        "torch:UntypedStorage.cuda": loading.storage_cuda,
        "torch:UntypedStorage.to": loading.storage_to,
        "torch:UntypedStorage._set_from_file": loading.set_from_file,
        "torch._utils:_rebuild_qtensor?": loading.rebuild_quantized,
    }),
    Group(FIRST_MODE, "A checkpoint gets true values, or is not written.", {
        "torch.serialization:save": saving.save_legacy_whole,
        "torch.serialization:_open_zipfile_writer": saving.ZipWriter,
        "torch.serialization:_save": saving.save,
        "torch:UntypedStorage._write_file": saving.write_file,
    }, "torch:save"),
    Group(FIRST_MODE, "A distributed checkpoint is replaced only when all of it is written.", {
        "torch.distributed.checkpoint.filesystem:_FileSystemWriter._write_data":
            folders.write_shards,
    }, f"{_DCP}:save"),
    Group(FIRST_MODE, "The weights are checked before the old ones are deleted.", {
        "transformers.modeling_utils:PreTrainedModel.save_pretrained": folders.save_pretrained,
    }),
    Group(FIRST_MODE, "safetensors reads raw memory.", {
        "safetensors.torch:save_file": safetensors_files.save_file,
        "safetensors.torch:save": safetensors_files.with_real_values,
        "safetensors.torch:_flatten_as_ptr?": safetensors_files.with_real_values,
    }, "safetensors.torch:save_model"),
    Group(FIRST_MODE, "The older ONNX exporter gets real weights.", {
        "torch._C:_jit_pass_onnx_deduplicate_initializers?": saving.deduplicate_initializers,
    }),
    Group(FIRST_MODE, "An archive gets true values, or is not written.", {
        f"{_PT2}:package_pt2": archive.package,
        f"{_PT2}:_package_exported_programs": archive.package_programs,
        f"{_PT2}:_save_raw_tensors": archive.save_raw,
        f"{_PT2}:TensorProperties.__init__": archive.properties,
    }, "torch.export:save"),
    Group(FIRST_MODE, "An archive's weights load as fake tensors.", {
        f"{_PT2}:_build_file_map": archive.load_raw,
    }, f"{_PT2}:load_pt2"),
    Group(FIRST_MODE, "Export works after a mode, and `restore` leaves programs their weights.", {
        "torch.export._trace:_export": programs.export,
        "torch.export:ExportedProgram.__init__": programs.init,
        "torch.export:ExportedProgram.run_decompositions": programs.run_decompositions,
    }, "torch.export:export"),
    Group(FIRST_MODE, "A move can be undone, and outside a mode one to the CPU materializes.", {
        "torch.nn:Module.__init__": modules.init,
        "torch.nn:Module._apply": modules.change,
        "torch.nn:Module.{register_parameter,register_buffer,add_module,__setattr__,__delattr__}":
            modules.change_attribute,
        "torch.nn:Module.cpu": modules.cpu,
        "torch.nn:Module.to": modules.to,
        "torch.utils:swap_tensors": modules.swap_tensors,
    }),
    Group(FIRST_MODE, "These layers need addresses, uninitialized memory or nested tensors.", {
        "torch.nn:RNNBase.flatten_parameters": modules.flatten_parameters,
        "torch.nn:{RNN.forward,GRU.forward,LSTM.forward,RNNCell.forward,GRUCell.forward,"
        "LSTMCell.forward}": modules.run_rnn,
        "torch.nn.utils.rnn:invert_permutation": modules.invert_permutation,
        "torch.nn:TransformerEncoder.forward": attention.encode,
    }),
    Group(FIRST_MODE, "Modes draw from a copy of the CPU generator, and a state may be fake.", {
        "torch:Generator.get_state": generators.get_state,
        "torch:Generator.set_state": generators.set_state,
        "torch:Generator.{clone_state,__reduce__}": generators.copy,
        "torch:Generator.__setstate__": generators.unpickle,
    }),
    Group(FIRST_MODE, "It reads values, so it becomes the operator `fake_tensor::trunc_normal_`.", {
        "torch.nn.init:_no_grad_trunc_normal_": generators.trunc_normal,
    }, "torch.nn.init:trunc_normal_"),
    Group(FIRST_MODE, "A backward pass resumes the mode of its tensors.", {
        "torch.autograd.graph:_engine_run_backward": tracers.run_backward,
    }, "torch.autograd:backward"),
    Group(FIRST_MODE, "PyTorch's tracers would take over our key, tensors and device guard.", {
        "torch._C:_is_fake_tensor?": tracers.is_pytorchs_fake,
        "torch._C:_DisableTorchDispatch.{__init__,__enter__}": tracers.no_dispatch,
        "torch._C:_unset_dispatch_mode": tracers.unset_dispatch_mode,
        "torch._C:_ensureCUDADeviceGuardSet": lambda _original: None,
        "torch._ops:key_extractor": tracers.key_extractor,
        "torch._library.fake_impl:set_ctx_getter": tracers.set_ctx_getter,
    }),
    Group(FIRST_MODE, "In a mode the virtual machine answers, and CUDA is never started.", {
        "torch.cuda:{is_available,is_initialized}": constant(True),
        "torch.cuda:device_count": answer(cuda.device_count),
        "torch.cuda:{_exchange_device,_maybe_exchange_device}": answer(cuda.exchange_device),
        "torch.cuda:mem_get_info": answer(memory.mem_get_info),
        "torch.cuda:cudart": answer(unemulated.Runtime),
        "torch.cuda:check_error": unemulated.check_error,
        "torch.cuda:{Stream.__new__,Event.__new__}": streams.new,
        "torch.backends.cudnn:is_available": constant(True),
        "torch.backends.cudnn:version": answer(_C.cudnn_version),
        "torch.backends.cudnn:is_acceptable": modules.is_acceptable,
        "torch.backends.cudnn:set_flags": modules.set_cudnn_flags,
    }),
    Group(FIRST_MODE, "The same, for the calls that would ask the driver.", {
        "torch.cuda:_get_device_properties": answer(cuda.properties),
        "torch._C:_cuda_getDevice": answer(_C.current_device),
        "torch._C:_cuda_setDevice": answer(cuda.exchange_device),
        "torch._C:_cuda_hasPrimaryContext": answer(lambda index: index == _C.current_device()),
        "torch._C:_cuda_canDeviceAccessPeer": answer(lambda device, peer: device != peer),
        "torch._C:_cuda_{sleep,ipc_collect}": constant(None),
        "torch._C:_cuda_synchronize": answer(_C.synchronize),
        "torch._C:_cuda_set_sync_debug_mode": answer(cuda.set_sync_debug_mode),
        "torch._C:_cuda_get_sync_debug_mode": answer(lambda: _C.current_mode().sync_debug_mode),
        "torch._C:_cuda_getCurrentStream": answer(streams.current_stream),
        "torch._C:_cuda_getCurrentRawStream": answer(lambda index: _C.current_stream(index)[0]),
        "torch._C:_cuda_getDefaultStream": answer(streams.default_stream),
        "torch._C:_cuda_setStream": answer(streams.set_stream),
        "torch._C:_is_flash_attention_available": constant(True),
        "torch._C:_can_use_flash_attention": attention.can_use("FLASH", "flash"),
        "torch._C:_can_use_cudnn_attention": attention.can_use("CUDNN", "cudnn"),
        "torch._C:_can_use_mem_efficient_attention":
            attention.can_use("EFFICIENT", "mem_efficient"),
    }, adds=True),
    Group(FIRST_MODE, "In a mode the statistics of memory come from its ledger.", {
        "torch._C:{_cuda_memoryStats,_accelerator_getDeviceStats}": answer(memory.stats),
        "torch._C:{_cuda_emptyCache,_accelerator_emptyCache}": answer(memory.empty_cache),
        "torch._C:{_cuda_resetPeakMemoryStats,_accelerator_resetPeakStats}":
            answer(lambda index: memory.allocator(index).reset_peaks()),
        "torch._C:{_cuda_resetAccumulatedMemoryStats,_accelerator_resetAccumulatedStats}":
            answer(lambda index: memory.allocator(index).reset_totals()),
        "torch._C:_cuda_setMemoryFraction": answer(memory.set_fraction),
        "torch._C:_cuda_getMemoryFraction": answer(lambda index: memory.allocator(index).fraction),
        "torch._C:_cuda_getAllocatorBackend": constant("native"),
        "torch._C:{_accelerator_emptyHostCache,_host_emptyCache}": constant(None),
        "torch._C:_accelerator_getMemoryInfo": answer(memory.free_and_total),
        "torch._C:_accelerator_isAllocatorInitialized": constant(True),
        "torch._C:_accelerator_setAllocatorSettings": answer(memory.configure),
        "torch._C:_accelerator_getAllocatorSettings": answer(memory.configuration),
        "torch._C:_cuda_clearCublasWorkspaces": answer(memory.clear_workspaces),
    }, adds=True),
    Group(FIRST_MODE, "So do the memory history and its snapshots.", {
        "torch._C:_cuda_memorySnapshot": answer(snapshots.snapshot),
        "torch._C:_cuda_record_memory_history": answer(snapshots.record),
        "torch._C:_cuda_record_memory_history_legacy": answer(snapshots.record_legacy),
        "torch._C:_cuda_isHistoryEnabled": answer(lambda: _C.current_mode().records_history),
        "torch._C:_cuda_setMemoryMetadata": answer(snapshots.set_metadata),
        "torch._C:_cuda_getMemoryMetadata": answer(lambda: _C.current_mode().memory_metadata),
        "torch._C:_cuda_memoryMetadataSupported": constant(True),
    }, adds=True),
    Group(FIRST_MODE, "In a mode, the profiler's times on a GPU come from the estimate.", {
        "torch.autograd.profiler:profile.__init__": streams.start_profile,
    }),
    Group(FIRST_MODE, "`torch.cuda.default_generators` becomes a tuple that follows the mode.", {
        "torch.cuda:": cuda.cover_default_generators,
        "torch._C:_cuda_init?": cuda.start_real_cuda,
    }),
    Group(FIRST_MODE, "Outside a mode these still start CUDA, or fail for want of a driver.", {
        "torch._C:_accelerator_{getDeviceIndex,setDeviceIndex,exchangeDevice,maybeExchangeDevice,"
        "getStream,setStream,getMemoryInfo}": cuda.start_cuda_first,
    }),
    Group(FIRST_MODE, "A build without CUDA would refuse NVTX's marks.", {
        "torch.cuda.nvtx:_nvtx.{rangePushA,rangePop,markA}": constant(0),
        "torch.cuda.nvtx:{range_start,range_end}": constant(0),
    }, needed=not torch.backends.cuda.is_built()),
    Group(FIRST_MODE, "In a mode, CUDA graphs are captured on the virtual machine.", {
        "torch.cuda:CUDAGraph.__new__": cuda_graphs.new_graph,
        "torch.accelerator:Graph.__new__": cuda_graphs.new_graph,
        "torch.cuda.graphs:_cuda_isCurrentStreamCapturing": answer(cuda_graphs.is_capturing),
        "torch.cuda.graphs:_graph_pool_handle": answer(memory.new_pool_id),
        "torch.cuda.memory:_cuda_beginAllocateCurrentThreadToPool": answer(memory.enter_pool),
        "torch.cuda.memory:_cuda_endAllocateToPool": answer(memory.leave_pool),
        "torch.cuda.memory:_cuda_releasePool": answer(memory.release_pool),
    }),
    Group(FIRST_MODE, "Hook: `MemPool` and `CUDAGraph` each gain a method that follows the mode.", {
        "torch.cuda:": cuda_graphs.cover_inherited_methods,
    }),
    Group(FIRST_MODE, "In a mode, a Triton launch only makes what it writes unknown.", {
        "triton.runtime.jit:JITFunction.run": triton_kernels.run,
        "triton.runtime.autotuner:Autotuner.run": triton_kernels.autotune,
        "triton.runtime.driver:DriverConfig.active.fget": answer(lambda _: triton_kernels.driver()),
    }),
    Group(FIRST_MODE, "So do Inductor's kernels, which are neither compiled nor tuned.", {
        "torch._inductor.compile_fx:compile_fx": inductor.compile_graph,
        "torch._dynamo.output_graph:OutputGraph.call_user_compiler": inductor.guard_on_gpu,
        f"{_KERNELS}:CachingAutotuner.run": inductor.run_kernel,
        f"{_KERNELS}:CachingAutotuner.precompile": constant(None),
        "torch._inductor.runtime.triton_helpers:set_driver_to_gpu": constant(None),
        "torch._inductor.async_compile:AsyncCompile.cpp_pybinding": inductor.load_cpp_kernel,
        "torch._inductor.async_compile:AsyncCompile.{use_process_pool,warm_pool}": constant(False),
        "torch._inductor.select_algorithm:AlgorithmSelectorCache.__call__": inductor.choose_first,
        "torch._inductor.runtime.benchmarking:{Benchmarker.benchmark,"
        "TritonBenchmarker.benchmark_gpu,InductorBenchmarker.benchmark_gpu}":
            refuse("Inductor's benchmark", TIMING),
        "torch._inductor.cudagraph_trees:CUDAGraphTreeManager.run": cuda_graphs.run_tree,
        "torch._inductor.cudagraph_trees:get_container": answer(cuda_graphs.tree_container),
        "torch._inductor.cudagraph_trees:check_memory_pool": constant(None),
    }, "torch:_TorchCompileInductorWrapper.__call__"),
    Group(FIRST_MODE, "AOTInductor builds for the mode's GPU, with no toolkit.", {
        "torch._inductor.compile_fx:compile_fx_aot": aot_inductor.compile_graph,
        "torch._inductor:aoti_compile_and_package": aot_inductor.package,
    }, "torch._inductor:aot_compile"),
    Group(FIRST_MODE, "Inductor's code allocates and frees without the dispatcher.", {
        "torch._C:_dynamo.guards._empty_strided_cuda": inductor.allocate("cuda"),
        "torch._inductor.codecache:PyCodeCache.load_by_key_path": inductor.load_module,
        "torch._C:_dynamo.guards._reinterpret_tensor": inductor.reinterpret,
        "torch._C:_cuda_beginAllocate{ToPool,CurrentStreamToPool}": answer(memory.enter_pool),
        "torch._C:_free_And_Remove_DeleterFn": answer(_C.free_memory_of),
    }, adds=True),
    Group(FIRST_MODE, "In a mode, NVML's answers are those of an idle GPU.", nvml.OF_TORCH),
    Group(FIRST_MODE, "The same, for programs that ask it directly.", nvml.OF_PYNVML),
    Group(FIRST_MODE, "In a mode, an error names what is not emulated.", {
        "torch._C:_cuda_cudaCachingAllocator_raw_alloc":
            refuse("caching_allocator_alloc", RAW_MEMORY),
        "torch._C:_cuda_{getCheckpointState,setCheckpointPoolState,checkPoolLiveAllocations}":
            refuse("A checkpoint of a memory pool", RAW_MEMORY),
        "torch._C:_cuda_getCurrentBlasHandle": refuse("torch.cuda.current_blas_handle", HANDLES),
        "torch._C:_cuda_getStreamFromExternal":
            refuse("torch.cuda.get_stream_from_external", HANDLES),
        "torch._C:_cuda_jiterator_compile_and_launch_kernel":
            refuse("torch.cuda.jiterator", HANDLES),
    }, adds=True),
    Group(FIRST_MODE, "`DataParallel` goes around the dispatcher, and its sums need no NCCL.", {
        "torch._C:_broadcast": answer(data_parallel.broadcast),
        "torch._C:_broadcast_coalesced": answer(data_parallel.broadcast_coalesced),
        "torch._C:_scatter": answer(data_parallel.scatter),
        "torch._C:_gather": answer(data_parallel.gather),
        "torch.cuda.nccl:is_available": constant(False),
    }, adds=True),
    Group(FIRST_MODE, 'DDP runs on the `"fake"` process group.', {
        "torch.distributed:_verify_params_across_processes": data_parallel.verify,
        "torch.nn.parallel:DistributedDataParallel.__init__": data_parallel.init_ddp,
        "torch.distributed._backends.fake:FakeProcessGroup.all_gather_single":
            data_parallel.all_gather,
        "torch.distributed._backends.fake:FakeProcessGroup.reduce_scatter_single":
            data_parallel.reduce_scatter,
        "torch.distributed._backends.fake:FakeProcessGroup._uniform_reduce_all":
            data_parallel.reduce,
    }, "torch.nn.parallel:DistributedDataParallel.forward", needed=_DISTRIBUTED),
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
    Group(DRY_RUN, "Modules are protected as they are called. A global hook would come too late.", {
        "torch.nn:Module._call_impl": untouched.call_module,
    }),
    Group(COMMAND, "An overlay cannot rename a real folder, so it is copied.", {
        "os:{rename,replace}": checkpoints.rename,
    }, by_name=True),
    Group(COMMAND, "The report names what was saved, and files with placeholders load again.", {
        "torch:save": checkpoints.torch_save,
        "torch.export:save": checkpoints.noting("f", "torch.export.save"),
        "torch.jit:{save,RecursiveScriptModule.save}?": checkpoints.jit_save,
        "safetensors.torch:save_file": checkpoints.noting("filename", "save_file"),
        "safetensors:safe_open": safetensors_files.safe_open,
        f"{_DCP}:{{save,async_save}}": checkpoints.without_other_ranks,
        "torch.distributed.checkpoint.utils:_DistWrapper.reduce_scatter": checkpoints.plan_alone,
    }),
    Group(COMMAND, "Complete downloads are kept.", {
        "huggingface_hub.file_download:hf_hub_download": downloads.note_result,
        "torch.hub:download_url_to_file": downloads.note_destination,
        "torch.hub:_get_cache_or_reload?": downloads.note_result,
    }),
    Group(COMMAND, "The verdict knows of an optimizer that never stepped, and any exit gets one.", {
        "torch.optim:Optimizer.__init__": steps.on_optimizer,
        "os:_exit": substitutes.exit_at_once,
    }),
    Group(COMMAND, "A script may set `CUDA_VISIBLE_DEVICES` itself.", {
        "os:putenv": visible_devices.putenv,
    }, by_name=True),
    Group(COMMAND, "A loader's workers need not be followed.", {
        "torch.utils.data.dataloader:_MultiProcessingDataLoaderIter.__init__":
            processes.start_workers,
    }),
    Group(COMMAND, "A new process would be outside the mode.", {
        "torch.multiprocessing:start_processes": substitutes.spawn_only_the_first,
        "subprocess:Popen.__init__": peers.start_child,
    }),
    Group(COMMAND, 'The script is one rank of the `"fake"` process group.', {
        "torch.distributed:init_process_group": substitutes.init_process_group,
        f"{_C10D}:_new_group_with_tag": substitutes.new_group,
        "torch.distributed._backends.fake:FakeProcessGroup._uniform_ranks?": lambda *_: True,
    }, needed=_DISTRIBUTED),
    Group(COMMAND, "Objects, sizes and barriers reach the other ranks that run.", {
        f"{_C10D}:broadcast_object_list": peers.by_keyword(peers.broadcast_objects),
        f"{_C10D}:scatter_object_list": peers.by_keyword(peers.scatter_objects),
        f"{_C10D}:send_object_list": peers.by_keyword(peers.send_objects),
        f"{_C10D}:recv_object_list": peers.by_keyword(peers.receive_objects),
        f"{_C10D}:barrier": peers.by_keyword(peers.barrier),
        f"{_C10D}:broadcast": peers.by_keyword(peers.broadcast),
        "torch.distributed.pipelining.schedules:"
        "_PipelineSchedule._initialize_pipeline_distributed_state?": substitutes.start_pipeline,
    }, needed=_DISTRIBUTED),
]
