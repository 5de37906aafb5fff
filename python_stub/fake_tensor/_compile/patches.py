"""The patches for Triton and Inductor."""

from .. import _C
from .._cuda import graphs, memory
from .._cuda.unemulated import TIMING, refuse
from .._patching.functions import answer, constant
from .._patching.lifetimes import FIRST_MODE, Group
from . import inductor, triton_kernels

_KERNELS = "torch._inductor.runtime.triton_heuristics"

# fmt: off
PATCHES = [
    Group(FIRST_MODE, "A Triton launch is interpreted, or makes what it writes unknown.", {
        "triton.runtime.jit:JITFunction.run": triton_kernels.run,
        "triton.runtime.autotuner:Autotuner.run": triton_kernels.autotune,
        "torch._higher_order_ops.triton_kernel_wrap:generate_ttir": triton_kernels.generate_ttir,
        "triton.runtime.driver:DriverConfig.active.fget": answer(lambda _: triton_kernels.driver()),
    }),
    Group(FIRST_MODE, "So it is with Inductor's kernels, which are neither compiled nor tuned.", {
        "torch._inductor.compile_fx:compile_fx": inductor.compile_graph,
        "torch._dynamo.output_graph:OutputGraph.call_user_compiler": inductor.guard_on_gpu,
        "torch._dynamo.guards:CheckFunctionManager.serialize_guards": inductor.serialize_guards,
        "torch._inductor.output_code:CompiledFxGraph.__call__": inductor.call_graph,
        f"{_KERNELS}:CachingAutotuner.run": inductor.run_kernel,
        f"{_KERNELS}:CachingAutotuner.precompile": constant(None),
        "torch._inductor.runtime.triton_helpers:set_driver_to_gpu": constant(None),
        "torch._inductor.async_compile:AsyncCompile.cpp_pybinding": inductor.load_cpp_kernel,
        "torch._inductor.async_compile:AsyncCompile.{use_process_pool,warm_pool}": constant(False),
        "torch._inductor.select_algorithm:AlgorithmSelectorCache.__call__": inductor.choose_first,
        "torch._inductor.runtime.benchmarking:{Benchmarker.benchmark,"
        "TritonBenchmarker.benchmark_gpu,InductorBenchmarker.benchmark_gpu}":
            refuse("Inductor's benchmark", TIMING),
        "torch._inductor.cudagraph_trees:CUDAGraphTreeManager.run": graphs.run_tree,
        "torch._inductor.cudagraph_trees:get_container": answer(graphs.tree_container),
        "torch._inductor.cudagraph_trees:check_memory_pool": constant(None),
    }, "torch:_TorchCompileInductorWrapper.__call__"),
    Group(FIRST_MODE, "What the compiler itself does on a GPU is no transfer, and takes no time.", {
        "torch._dynamo.callback:CompilationCallbackHandler.install_callbacks":
            inductor.while_compiling,
    }),
    Group(FIRST_MODE, "Inductor's code allocates and frees without the dispatcher.", {
        "torch._C:_dynamo.guards._empty_strided_cuda": inductor.allocate("cuda"),
        "torch._inductor.codecache:PyCodeCache.load_by_key_path": inductor.load_module,
        "torch._C:_dynamo.guards._reinterpret_tensor": inductor.reinterpret,
        "torch._C:_cuda_beginAllocate{ToPool,CurrentStreamToPool}": answer(memory.enter_pool),
        "torch._C:_free_And_Remove_DeleterFn": answer(_C.free_memory_of),
    }, adds=True),
]
