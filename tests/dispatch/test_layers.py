"""The structure that docs/internals/architecture.md describes, checked on the sources."""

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
    "dispatch/machine": ["dispatch/core"],
    "dispatch/engine": ["dispatch/values", "dispatch/machine"],
    "dispatch/trace": ["dispatch/engine"],
    "dispatch/trace/symbolic": ["dispatch/trace"],
    "dispatch/trace/capture": ["dispatch/trace/symbolic"],
    "fake_tensor": ["dispatch/trace/capture"],
    "python_stub": ["fake_tensor"],
}
PLAIN_TYPES = {
    f"fake_tensor/{name}.h"
    for name in ("dim", "errors", "gpu", "ledgers", "module_state", "options")
}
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
    folders = ("dispatch/core", "dispatch/values", "dispatch/machine", "dispatch/engine")
    # The plan reads the prefixes "aten::", "c10d::" and "aten::_foreach_".
    comparison = r"[pP]lan(\.|->)(signature\.)?name(\.\w+\(\"| [=!]= )|\.is<at::_ops"
    assert files_with(comparison, folders) == {"dispatch/core/plan.cpp"}
