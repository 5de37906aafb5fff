import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from fake_tensor import Dim, FakeTensorMode, TensorSpec, check_inputs

BATCH = Dim("batch", 2, 8)
STATIC = TensorSpec.of(torch.empty(4, 16, device="meta"))
DYNAMIC = TensorSpec.of(torch.empty(4, 16, device="meta"), {0: BATCH})


def test_meta_spec_accepts_any_device():
    check_inputs([STATIC], (torch.ones(16, 4).t(),))
    with FakeTensorMode():
        x = torch.empty(4, 16, device="cuda:1")
        check_inputs({"x": STATIC, "flag": None}, {"x": x, "flag": True})
        with pytest.raises(ValueError, match=r"device of args\[0\] is cuda:0, but expected cuda:1"):
            check_inputs([TensorSpec.of(x)], [x.to("cuda:0")])


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (
            [torch.ones(3, 16), torch.ones(3, 17)],
            r"dimension 1 of args\[1\] is 17, but expected 16",
        ),
        ([torch.ones(9, 16), torch.ones(9, 16)], r"0 of args\[0\] is 9, .* batch in \[2, 8\]"),
        (
            [torch.ones(3, 16), torch.ones(5, 16)],
            r"is 5, but expected batch = 3, as in dimension 0",
        ),
        (
            [torch.ones(3, 16), torch.ones(3, 16).half()],
            "torch.float16, but expected torch.float32",
        ),
        ([torch.ones(3, 16), torch.ones(3)], "number of dimensions .* is 1, but expected 2"),
        ([torch.ones(3, 16), None], "is a NoneType, but expected a tensor"),
        ([torch.ones(3, 16)], "length of args is 1, but expected 2"),
    ],
)
def test_error_names_the_place_and_both_values(args, message):
    with pytest.raises(ValueError, match=message):
        check_inputs([DYNAMIC, DYNAMIC], args)


class Checked(torch.nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.spec = spec

    def forward(self, x):
        check_inputs([self.spec], (x,))
        return x * 2


def exported(module, x, strict):
    shapes = ({0: torch.export.Dim("rows")},)
    return torch.export.export(module, (x,), dynamic_shapes=shapes, strict=strict).module()


def compiled(module, x):
    torch.compiler.reset()
    # This makes it an error to fix the size.
    torch._dynamo.mark_dynamic(x, 0)
    function = torch.compile(module, backend="aot_eager", fullgraph=True)
    function(x)
    return function


TRACERS = {
    "make_fx": lambda module, x: make_fx(module, tracing_mode="symbolic")(x),
    "export": lambda module, x: exported(module, x, strict=False),
    "strict_export": lambda module, x: exported(module, x, strict=True),
    "compile": compiled,
}


@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
@pytest.mark.parametrize(("spec", "good"), [(STATIC, 4), (DYNAMIC, 7)], ids=["static", "dynamic"])
def test_traced_check_fixes_no_size_and_is_never_skipped(trace, spec, good):
    function = trace(Checked(spec), torch.ones(4, 16))
    assert function(torch.ones(good, 16)).shape == (good, 16)
    with pytest.raises(RuntimeError, match=r"dimension 0 of args\[0\] must be"):
        function(torch.ones(9, 16))
    with pytest.raises(Exception, match=r"dimension 0 of args\[0\] is 9, but expected"):
        trace(Checked(spec), torch.ones(9, 16))
