"""The structure that docs/internals/architecture.md describes, checked on the sources."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# Each folder, with the folders just beneath it. It may also include whatever those may.
BENEATH = {
    "meta_kernels": [],
    "dispatch/compat": ["meta_kernels"],
    "dispatch/core": ["dispatch/compat"],
    "dispatch/values": ["dispatch/core"],
    "dispatch/device": ["dispatch/core"],
    "dispatch/assume": ["dispatch/values"],
    "dispatch/sparse": ["dispatch/values"],
    "dispatch/report": ["dispatch/device"],
    "dispatch/distributed": ["dispatch/values", "dispatch/device"],
    "dispatch/engine": ["dispatch/assume", "dispatch/sparse", "dispatch/report"],
    "dispatch/trace": ["dispatch/engine"],
    "dispatch/trace/symbolic": ["dispatch/trace"],
    "dispatch/trace/capture": ["dispatch/trace/symbolic"],
    "fake_tensor": ["dispatch/trace/capture", "dispatch/distributed"],
    "python_stub": ["fake_tensor"],
}
PLAIN_TYPES = {
    f"fake_tensor/{name}.h"
    for name in ("dim", "errors", "gpu", "ledgers", "module_state", "options")
} | {"dispatch/compat/version.h"}
SOURCES = {
    str(path.relative_to(ROOT)): path.read_text()
    for folder in ("meta_kernels", "dispatch", "fake_tensor", "python_stub")
    for path in (ROOT / folder).rglob("*")
    if path.suffix in (".h", ".cpp")
}


def layer_of(path):
    return max((layer for layer in BENEATH if path.startswith(layer + "/")), key=len)


def visible_from(layer):
    return {layer}.union(*map(visible_from, BENEATH[layer]))


def includes_of(path):
    return re.findall(r'^#include "(.+)"', SOURCES[path], re.MULTILINE)


def files_with(pattern, folders=""):
    return {p for p, text in SOURCES.items() if p.startswith(folders) and re.search(pattern, text)}


def test_includes_run_one_way_between_folders():
    upward = [
        f"{path} includes {header}"
        for path in SOURCES
        for header in includes_of(path)
        if header not in PLAIN_TYPES and layer_of(header) not in visible_from(layer_of(path))
    ]
    assert upward == []


def test_the_headers_of_plain_types_include_only_each_other():
    assert {header for path in PLAIN_TYPES for header in includes_of(path)} <= PLAIN_TYPES


def test_headers_form_no_circle():
    headers = {path: includes_of(path) for path in SOURCES if path.endswith(".h")}
    assert set(graphlib.TopologicalSorter(headers).static_order()) == set(headers)


@pytest.mark.parametrize(
    "reach",
    [
        r"TORCH_VERSION_|__has_include",
        r"\bdlsym\b|\bdladdr\b|_Unwind_",
        r"device_opt_|_no_checks\(|operatorDef_|cuda_dispatch_ptr\);",
        r"device_guard_impl_registry|FakeTensorModeTLS|csrc/autograd/engine\.h",
    ],
)
def test_only_compat_reaches_into_libtorch(reach):
    assert {layer_of(path) for path in files_with(reach)} == {"dispatch/compat"}


def test_only_traces_look_at_the_call_stack():
    users = {layer_of(path) for path in files_with(r"compat/call_stack\.h")} - {"dispatch/compat"}
    assert users and all(layer.startswith("dispatch/trace") for layer in users)


def test_the_call_path_does_not_know_operators_by_name():
    folders = tuple(f"dispatch/{x}" for x in "core values device assume report engine".split())
    # The plan reads the prefixes "aten::", "c10d::" and "aten::_foreach_".
    comparison = r"[pP]lan(\.|->)(signature\.)?name(\.\w+\(\"| [=!]= )|\.is<at::_ops"
    assert files_with(comparison, folders) == {"dispatch/core/plan.cpp"}


PACKAGE = ROOT / "python_stub/fake_tensor"
TOP = ""
# From the bottom. A subpackage imports only from itself and from earlier rows.
PYTHON_ROWS = [
    {"_C"},
    {"_core"},
    {"_patching"},
    {"_tensors", "_cuda"},
    {"_compile", "_distributed", "_serialization", "_inference"},
    {TOP},
    {"_command"},
    {"__main__"},
]


def python_imports():
    """For each module, as a tuple of names, the modules of the package that it imports."""
    files = {
        path.relative_to(PACKAGE).with_suffix("").parts: path for path in PACKAGE.rglob("*.py")
    }
    graph = {module: set() for module in files}
    for module, path in files.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = module[: -node.level] + tuple((node.module or "").split(".")) * bool(
                    node.module
                )
                graph[module] |= {base if base in files else (*base, x.name) for x in node.names}
    return graph


def test_python_imports_run_one_way_between_subjects():
    row_of = {subject: index for index, row in enumerate(PYTHON_ROWS) for subject in row}

    def subject(module):
        return module[0] if len(module) > 1 or module[0] in row_of else TOP

    pairs = {(subject(one), subject(x)) for one, used in python_imports().items() for x in used}
    assert ("_cuda", "_patching") in pairs
    assert [(one, x) for one, x in pairs if one != x and row_of[x] >= row_of[one]] == []


def test_python_modules_form_no_circle():
    graph = python_imports()
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(graph)
