"""Archives written by C++ programs, read by `torch.export.load` and run on the CPU."""

import io
import json
import subprocess
import zipfile

import pytest
import torch
from torch.jit._script import script as compile_script
from torch.jit._serialization import load as load_script
from torch.jit._trace import trace as trace_script

import fake_tensor
from tests.export.scripts import CASES

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")

MODELS = """recurrent transformer images losses copied_views masked_attention tied training nested
several_devices constants even_sizes autocast resized sliding_window"""


def rewritten_for_cpu(path):
    """Stock PyTorch reads this copy, so the check does not rest on the library's own loader."""

    def on_cpu(item):
        return {"type": "cpu", "index": None} if item.get("type") == "cuda" else item

    copy = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            if name.endswith(".json"):
                data = json.dumps(json.loads(data, object_hook=on_cpu))
            target.writestr(name, data)
    copy.seek(0)
    return torch.export.load(copy)


def archive(folder, name):
    error = folder / f"{name}.error"
    assert not error.exists(), error.read_text()
    return folder / f"{name}.pt2"


def loaded(folder, name):
    with fake_tensor.FakeTensorMode():
        return torch.export.load(archive(folder, name))


def assert_gives_expected(folder, name):
    module = rewritten_for_cpu(archive(folder, name)).module()
    calls = torch.load(folder / f"{name}.expected.pt", weights_only=False)
    assert len(calls) >= 2
    for inputs, expected in calls:
        with torch.no_grad():
            actual = module(*inputs) if isinstance(inputs, list) else module(inputs)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def values_of(program):
    values = (node.meta.get("val") for node in program.graph.nodes)
    return [value for value in values if isinstance(value, torch.Tensor)]


@pytest.fixture(scope="module")
def examples(build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    subprocess.run([build_dir / "examples" / "export", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def folder(build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("archives")
    torch.manual_seed(0)
    for name, case in CASES.items():
        inputs = case.inputs(3, 6)
        module = case.build()
        script = trace_script(module, inputs) if case.traced else compile_script(module)
        script.save(str(folder / f"{name}.script"))
        torch.save((*inputs, *case.dims), folder / f"{name}.call")
    subprocess.run([build_dir / "tests" / "export" / "write_archives", folder], check=True)
    return folder


@pytest.mark.parametrize(
    ("name", "ranges"), [("resnet50", [(1, 256)]), ("transformer", [(1, 64), (1, 4096)])]
)
def test_example_is_on_cuda_with_symbolic_sizes_and_gives_real_outputs(examples, name, ranges):
    program = loaded(examples, name)
    values = values_of(program)
    assert {str(tensor.device) for tensor in (*values, *program.state_dict.values())} == {"cuda:0"}
    sizes = [size.node.expr for size in values[-1].shape if isinstance(size, torch.SymInt)]
    bounds = [program.range_constraints[size] for size in sizes]
    assert [(bound.lower, bound.upper) for bound in bounds] == ranges
    assert_gives_expected(examples, name)


@pytest.mark.parametrize("name", MODELS.split())
def test_module_gives_real_outputs(folder, name):
    assert_gives_expected(folder, name)


@pytest.mark.parametrize("name", CASES)
def test_script_gives_real_outputs(folder, name):
    module = rewritten_for_cpu(archive(folder, name)).module()
    script = load_script(folder / f"{name}.script")
    for sizes in [(1, 2), (5, 17), (2, 40)]:
        inputs = CASES[name].inputs(*sizes)
        with torch.no_grad():
            expected = script(*(tensor.clone() for tensor in inputs))
            torch.testing.assert_close(module(*inputs), expected, rtol=1e-4, atol=1e-4)


def test_tied_weights_are_written_once_and_load_tied(folder):
    state = rewritten_for_cpu(archive(folder, "tied")).state_dict
    assert state["head"].data_ptr() == state["embedding.weight"].data_ptr()
    assert sum("/weight_" in name for name in zipfile.ZipFile(folder / "tied.pt2").namelist()) == 1


def test_unknown_weights_load_as_unknown_and_only_in_a_mode(folder):
    state = loaded(folder, "unknown").state_dict
    assert fake_tensor.materialize(state["weight"]).tolist() == [[1, 1, 1]] * 2
    assert state["bias"].shape == (2,)
    with pytest.raises(fake_tensor.UnknownValueError):
        fake_tensor.materialize(state["bias"])
    with pytest.raises(fake_tensor.UnknownValueError, match="save_unknown"):
        fake_tensor.load_on_cpu(folder / "unknown.pt2")


def test_each_weight_and_output_keeps_its_device(folder):
    program = loaded(folder, "several_devices")
    assert str(program.state_dict["first.weight"].device) == "cuda:0"
    assert str(program.state_dict["second.weight"].device) == "cuda:1"
    outputs = program.graph.output_node().meta["val"]
    assert [str(output.device) for output in outputs] == ["cuda:1"] + ["cpu"] * 5


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("even_sizes", (7,), "aten::view needs .*seq"),
        ("even_sizes", (66,), "<= 64"),
        ("script_flattening", (2, 1, 8), r"seq in \[2, 40\]"),
    ],
)
def test_running_program_refuses_sizes_it_was_not_exported_for(folder, name, shape, message):
    with pytest.raises((RuntimeError, AssertionError), match=message):
        rewritten_for_cpu(archive(folder, name)).module()(torch.randn(shape))


def test_program_can_be_decomposed(folder):
    program = rewritten_for_cpu(archive(folder, "training")).run_decompositions()
    assert "layers.1.running_mean" in program.graph_signature.buffers_to_mutate.values()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["nested", "transformer", "recurrent", "tied", "constants"])
def test_an_unflattened_program_computes_the_same(archives, name):
    module = torch.export.unflatten(rewritten_for_cpu(archive(archives, name)))
    for inputs, expected in torch.load(archives / f"{name}.expected.pt", weights_only=False):
        torch.testing.assert_close(module(*inputs), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_a_submodule_is_whole_or_cannot_be_called(archives):
    module = torch.export.unflatten(rewritten_for_cpu(archive(archives, "nested")))
    x = torch.randn(3, 4)
    for name in ("stack.0", "scoped", "plain"):
        block = module.get_submodule(name)
        linear, norm = block.linear, block.norm
        hidden = torch.nn.functional.linear((x * 2).relu(), linear.weight, linear.bias)
        normed = torch.nn.functional.batch_norm(
            hidden, norm.running_mean, norm.running_var, norm.weight, norm.bias
        )
        torch.testing.assert_close(norm(linear(block.relu(x * 2))), normed)
        if name != "plain":
            torch.testing.assert_close(block(x), x + normed.relu())
    torch.testing.assert_close(module.get_submodule("stack.1")(x), x.tanh())
    torch.testing.assert_close(module.stack(x), module.get_submodule("stack.0")(x).tanh())
    with pytest.raises(AttributeError):
        module.plain(x)
