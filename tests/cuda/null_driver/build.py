"""Builds the null driver for the torch of this Python, and prints its path.

    LD_PRELOAD=$(python -m tests.cuda.null_driver.build) NULL_GPU=H100 python script.py

The sources here answer what PyTorch needs to hear. Every other function of CUDA and its libraries
gets a stub that succeeds. The headers come from NVIDIA's packages beside torch.
"""

import contextlib
import hashlib
import importlib.metadata
import importlib.util
import os
import re
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
SITE = Path(importlib.util.find_spec("torch").origin).parents[1]
# CUDA 13 has one folder. CUDA 12 has one for each library, and lacks crt/, which Triton brings.
LIBRARIES = ["cu13", "cuda_runtime", "cublas", "cudnn", "cufft", "cusolver", "cusparse"]
INCLUDES = [folder for name in LIBRARIES for folder in SITE.glob(f"nvidia/{name}/include")]
LAST_INCLUDE = SITE / "triton/backends/nvidia/include"
# The real libraries answer these without a driver.
LEFT_REAL = re.compile(r"GetError(String|Name)|Get(Cudart)?Version|GetProperty|^cuFile")


def can_be_built():
    """It takes PyPI's torch for CUDA."""
    return (SITE / "torch/lib/libtorch_cuda.so").exists() and bool(INCLUDES)


def _prototypes():
    text = "".join(h.read_text("latin-1") for folder in INCLUDES for h in folder.glob("cu*.h"))
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.DOTALL)
    return dict(re.findall(r"\b(cu\w+)\s*\(([^(){};]*)\)\s*;", text))


def _stub(name, parameters=""):
    """It gives a handle for what it creates, and zero for the size of a workspace."""
    arguments, body = [], []
    for i, parameter in enumerate(parameters.split(",")):
        if not re.fullmatch(r"\s*(double|float)\s+\w+\s*", parameter):  # those have own registers
            arguments.append(f"long a{i}")
        if "*" not in parameter or "const" in parameter:
            continue
        if "Create" in name and re.search(r"_t\s*\*", parameter):
            body.append(f"*(void**)a{i} = calloc(1, 256);")
        elif "size_t" in parameter:
            body.append(f"if (a{i}) *(long*)a{i} = 0;")
        elif re.search(r"\bint\s*\*\s*(lwork|p?bufferSize)", parameter, re.IGNORECASE):
            body.append(f"*(int*)a{i} = 0;")
        elif re.search("geqrfBatched|gelsBatched", name) and parameter.endswith("info"):
            body.append(f"*(int*)a{i} = 0;")
    return f"__attribute__((weak)) int {name}({', '.join(arguments)}) {{{''.join(body)}return 0;}}"


def _stubs():
    symbols = subprocess.check_output(["nm", "-Du", *SITE.glob("torch/lib/lib*.so")], text=True)
    imported = set(re.findall(r" (_*cu(?:da|blas|dnn|fft|solver|sparse)\w+)", symbols))
    prototypes = _prototypes()
    of_driver = [name for name in prototypes if re.match("cu[A-Z]", name)]
    stubs = {name + suffix: _stub(name + suffix) for name in of_driver for suffix in ("", "_v2")}
    for name in imported:
        if not LEFT_REAL.search(name):
            stubs[name] = _stub(name, prototypes.get(name, ""))
    return "\n".join(["#include <stdlib.h>", *stubs.values()])


def build():
    """The library's path. Its folder is new for each torch and each change to the sources."""
    sources = b"".join(path.read_bytes() for path in sorted(HERE.glob("*.*")))
    name = f"{importlib.metadata.version('torch')}-{hashlib.sha256(sources).hexdigest()[:8]}"
    library = ROOT / "build" / "null_driver" / name / "libcuda.so.1"
    if library.exists():
        return library
    library.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        stubs, built = Path(folder, "stubs.o"), Path(folder, library.name)
        compile_c = ["gcc", "-c", "-fPIC", "-xc", "-", "-o", stubs]
        subprocess.run(compile_c, input=_stubs(), text=True, check=True)
        options = ["-std=c++20", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", f"-I{ROOT}"]
        options += [f"-isystem{include}" for include in (*INCLUDES, LAST_INCLUDE)]
        subprocess.run(["g++", *options, *HERE.glob("*.cpp"), stubs, "-o", built], check=True)
        with contextlib.suppress(FileExistsError):  # Triton links with this name
            library.with_name("libcuda.so").symlink_to(library.name)
        os.replace(built, library)
    return library


if __name__ == "__main__":
    print(build())
