"""The patches for `torch.cuda`, `torch.accelerator`, cuDNN and NVML."""

import torch

from .. import _C
from .._patching.functions import answer, constant
from .._patching.lifetimes import FIRST_MODE, Group
from . import attention, devices, graphs, memory, nvml, rnn, snapshots, streams, unemulated
from .unemulated import HANDLES, RAW_MEMORY, refuse

# fmt: off
PATCHES = [
    Group(FIRST_MODE, "These layers need addresses, a state on their device, or nested tensors.", {
        "torch.nn:RNNBase.flatten_parameters": rnn.flatten_parameters,
        "torch.nn:{RNN.forward,GRU.forward,LSTM.forward,RNNCell.forward,GRUCell.forward,"
        "LSTMCell.forward}": rnn.run_rnn,
        "torch.nn:TransformerEncoder.forward": attention.encode,
    }),
    Group(FIRST_MODE, "In a mode the virtual machine answers, and CUDA is never started.", {
        "torch.cuda:{is_available,is_initialized}": constant(True),
        "torch.cuda:device_count": answer(devices.device_count),
        "torch.cuda:{_exchange_device,_maybe_exchange_device}": answer(devices.exchange_device),
        "torch.cuda:mem_get_info": answer(memory.mem_get_info),
        "torch.cuda:cudart": answer(unemulated.Runtime),
        "torch.cuda:check_error": unemulated.check_error,
        "torch.cuda:{Stream.__new__,Event.__new__}": streams.new,
        "torch.backends.cudnn:is_available": constant(True),
        "torch.backends.cudnn:version": answer(_C.cudnn_version),
        "torch.backends.cudnn:is_acceptable": rnn.is_acceptable,
        "torch.backends.cudnn:set_flags": rnn.set_cudnn_flags,
    }),
    Group(FIRST_MODE, "The same, for the priorities of streams.", {
        "torch.cuda:Stream.priority_range": streams.priority_range,
    }, adds=True, by_name=True),
    Group(FIRST_MODE, "A child that is forked in a mode cannot start CUDA.", {
        "torch.cuda:": devices.watch_forks,
        "torch.cuda:_is_in_bad_fork": devices.is_in_bad_fork,
    }),
    Group(FIRST_MODE, "The same, for the calls that would ask the driver.", {
        "torch.cuda:_get_device_properties": answer(devices.properties),
        "torch._C:_cuda_getDevice": answer(_C.current_device),
        "torch._C:_cuda_setDevice": answer(devices.exchange_device),
        "torch._C:_cuda_hasPrimaryContext": answer(lambda index: index == _C.current_device()),
        "torch._C:_cuda_canDeviceAccessPeer": answer(lambda device, peer: device != peer),
        "torch._C:_cuda_{sleep,ipc_collect}": constant(None),
        "torch._C:_cuda_synchronize": answer(_C.synchronize),
        "torch._C:_cuda_set_sync_debug_mode": answer(devices.set_sync_debug_mode),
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
        "torch._C:_cuda_memoryStats": answer(lambda index: memory.allocator(index).stats()),
        "torch._C:_cuda_emptyCache": answer(torch._C._accelerator_emptyCache),
        "torch._C:_cuda_resetPeakMemoryStats": answer(torch._C._accelerator_resetPeakStats),
        "torch._C:_cuda_resetAccumulatedMemoryStats":
            answer(torch._C._accelerator_resetAccumulatedStats),
        "torch._C:_cuda_setMemoryFraction": answer(memory.set_fraction),
        "torch._C:_cuda_getMemoryFraction": answer(lambda index: memory.allocator(index).fraction),
        "torch._C:_cuda_getAllocatorBackend": constant("native"),
        "torch._C:{_accelerator_emptyHostCache,_host_emptyCache}": constant(None),
        "torch._C:_accelerator_setAllocatorSettings": answer(memory.configure),
        "torch._C:_cuda_cudaCachingAllocator_set_allocator_settings": answer(memory.configure),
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
        "torch.cuda:": devices.cover_default_generators,
        "torch._C:_cuda_init?": devices.start_real_cuda,
    }),
    Group(FIRST_MODE, "Outside a mode these still start CUDA, or fail for want of a driver.", {
        "torch._C:_accelerator_{getDeviceIndex,setDeviceIndex,exchangeDevice,maybeExchangeDevice,"
        "getStream,setStream}": devices.start_cuda_first,
        "torch._C:_accelerator_getMemoryInfo?": devices.start_cuda_first,
    }),
    Group(FIRST_MODE, "A build without CUDA would refuse NVTX's marks.", {
        "torch.cuda.nvtx:_nvtx.{rangePushA,rangePop,markA}": constant(0),
        "torch.cuda.nvtx:{range_start,range_end}": constant(0),
    }, needed=not torch.backends.cuda.is_built()),
    Group(FIRST_MODE, "In a mode, CUDA graphs are captured on the virtual machine.", {
        "torch.cuda:CUDAGraph.__new__": graphs.new_graph,
        "torch.accelerator:Graph.__new__?": graphs.new_graph,
        "torch.cuda.graphs:_cuda_isCurrentStreamCapturing": answer(graphs.is_capturing),
        "torch.cuda.graphs:_graph_pool_handle": answer(_C.new_pool_id),
        "torch.cuda.memory:_cuda_beginAllocateCurrentThreadToPool": answer(memory.enter_pool),
        "torch.cuda.memory:_cuda_endAllocateToPool": answer(memory.leave_pool),
        "torch.cuda.memory:_cuda_releasePool": answer(memory.release_pool),
    }),
    Group(FIRST_MODE, "Hook: `MemPool` and `CUDAGraph` each gain a method that follows the mode.", {
        "torch.cuda:": graphs.cover_inherited_methods,
    }),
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
]
