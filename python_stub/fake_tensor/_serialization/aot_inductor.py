"""Builds an AOTInductor package for the mode's GPU, with no GPU and no CUDA toolkit."""

import copy
import functools
import json
import platform
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from .. import _C
from .._core.errors import UnsupportedOperatorError
from .._patching.functions import Function
from .programs import resumed_for_program, weights_of

# The server's CPU may be older than this machine's.
_PORTABLE: dict[str, Any] = {"cpp.simdlen": 1, "aot_inductor.precompile_headers": False}
_ANY_CPU = ["march=x86-64"] if platform.machine() == "x86_64" else []


def _flags_for_any_cpu(original: Function, *args: Any, **kwargs: Any) -> Any:
    """Inductor builds for this machine's CPU, unless `cpp.march` is set. Older releases lack it."""
    compiler, linker = original(*args, **kwargs)
    if getattr(torch._inductor.config.cpp, "march", None) is None:
        compiler = [x for x in compiler if not x.startswith(("march=", "mtune="))] + _ANY_CPU
    return compiler, linker


def _lay_out_toolkit(folder: Path) -> None:
    """Triton brings CUDA's headers. To link, any library with the driver's names will do."""
    import triton.backends.nvidia
    from torch._inductor.cpp_builder import get_cpp_compiler

    headers = Path(triton.backends.nvidia.__path__[0], "include")
    (folder / "include").symlink_to(headers)
    (folder / "lib").mkdir()
    names = set(re.findall(r"\bcu[A-Z]\w+", (headers / "cuda.h").read_text("latin-1")))
    command = [get_cpp_compiler(), "-xc", "-", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    source = "".join(f"char {name};" for name in names)
    subprocess.run([*command, "-o", folder / "lib/libcuda.so"], input=source, text=True, check=True)


def _state_needs(files: list[Path]) -> None:
    """Adds to the package's metadata what a server must have to load it."""
    major, minor = divmod(_C.current_mode().gpu.capability, 10)
    needs = {
        "NEEDS_TORCH": torch.__version__,
        "NEEDS_CUDA": torch.version.cuda,
        "NEEDS_GPU": f"sm_{major}{minor}",
        "NEEDS_MACHINE": platform.machine(),
    }
    if libraries := [file for file in files if file.suffix == ".so"]:
        headers = subprocess.check_output(["objdump", "--private-headers", *libraries], text=True)
        for runtime in ("GLIBC", "GLIBCXX", "CXXABI"):
            if versions := re.findall(rf"\b{runtime}_(\d[\d.]*)", headers):
                needs[f"NEEDS_{runtime}"] = max(versions, key=lambda x: [*map(int, x.split("."))])
    for file in files:
        if file.name.endswith("_metadata.json"):
            file.write_text(json.dumps(json.loads(file.read_text()) | needs))


def compile_graph(original: Function, model_: Any, example_inputs_: Any, **options: Any) -> Any:
    if not _C.is_faking():
        return original(model_, example_inputs_, **options)
    if not torch.backends.cuda.is_built() or not torch.utils._triton.has_triton_package():
        raise UnsupportedOperatorError(
            "AOTInductor: the package links with libtorch_cuda and holds Triton's kernels. Install "
            "a build of torch for CUDA, such as PyPI's. It needs no GPU."
        )
    from torch._inductor import cpp_builder
    from torch.utils import cpp_extension

    options["config_patches"] = _PORTABLE | (options["config_patches"] or {})
    with tempfile.TemporaryDirectory() as toolkit:
        _lay_out_toolkit(Path(toolkit))
        flags = functools.partial(_flags_for_any_cpu, cpp_builder._get_optimization_cflags)
        with (
            mock.patch.object(cpp_extension, "CUDA_HOME", toolkit),
            mock.patch.object(cpp_builder, "_get_optimization_cflags", flags),
        ):
            files = original(model_, example_inputs_, **options)
    if isinstance(files, list):  # or else one library, with no package around it
        _state_needs([Path(file) for file in files if isinstance(file, str)])
    return files


def _example_inputs(program: ExportedProgram) -> Any:
    """Only their sizes matter, since no kernel runs. A dynamic one takes its example's."""
    nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}

    def plain(size: Any) -> int:
        return size if isinstance(size, int) else size.node.hint

    def example(name: Any) -> Any:
        value = nodes[name].meta["val"] if name in nodes else name
        if not isinstance(value, torch.Tensor):
            return plain(value) if isinstance(value, torch.SymInt) else value
        geometry = [[*map(plain, each)] for each in (value.shape, value.stride())]
        return torch.empty_strided(*geometry, dtype=value.dtype, device=value.device)

    leaves = map(example, program.graph_signature.user_inputs)
    return pytree.tree_unflatten(list(leaves), program.call_spec.in_spec)


def package(original: Function, exported_program: Any, **options: Any) -> Any:
    """An archive has no example inputs if C++ wrote it, or if their values were unknown."""
    if not isinstance(exported_program, ExportedProgram):
        return original(exported_program, **options)
    with resumed_for_program(exported_program):
        # Inductor would find an unknown weight last, and not name it.
        for name, weight in weights_of(exported_program):
            if _C.is_fake(weight):
                _C.values_to_save("aoti_compile_and_package", name, weight)
        if _C.is_faking() and exported_program.example_inputs is None:
            exported_program = copy.copy(exported_program)
            exported_program._example_inputs = _example_inputs(exported_program)
        return original(exported_program, **options)
