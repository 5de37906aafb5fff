"""The operator calls that are timed from Python."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch


@dataclass(frozen=True)
class Inputs:
    """Makes arguments. With one row and a width of one, each has a single element."""

    rows: int
    width: int
    device: str

    def random(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, device=self.device)

    def matrix(self) -> torch.Tensor:
        return self.random(self.rows, self.width)

    def weight(self) -> torch.Tensor:
        return self.random(self.width, self.width)

    def bias(self) -> torch.Tensor:
        return self.random(self.width)

    def images(self) -> torch.Tensor:
        return self.random(self.rows, self.width, self.width, self.width)

    def filters(self) -> torch.Tensor:
        return self.random(self.width, self.width, 1, 1)

    def indices(self) -> torch.Tensor:
        return torch.randint(self.width, (self.rows,), device=self.device)


Call = Callable[[], torch.Tensor]

# A partial of a built-in function runs no Python code, which would be added to every side's time.
CALLS: dict[str, Callable[[Inputs], Call]] = {
    "add": lambda x: partial(torch.add, x.matrix(), x.matrix()),
    "mul (scalar)": lambda x: partial(torch.mul, x.matrix(), 2.0),
    "relu": lambda x: partial(torch.relu, x.matrix()),
    "gelu": lambda x: partial(torch.nn.functional.gelu, x.matrix()),
    "where": lambda x: partial(x.matrix().where, x.matrix() > 0, x.matrix()),
    "add_": lambda x: partial(x.matrix().add_, x.matrix()),
    "copy_": lambda x: partial(x.matrix().copy_, x.matrix()),
    "to (dtype)": lambda x: partial(x.matrix().to, torch.bfloat16),
    "clone": lambda x: x.matrix().clone,
    "view": lambda x: partial(x.matrix().view, -1),
    "transpose": lambda x: partial(x.matrix().transpose, 0, 1),
    "unsqueeze": lambda x: partial(x.matrix().unsqueeze, 0),
    "select": lambda x: partial(x.matrix().select, 1, 0),
    "cat": lambda x: partial(torch.cat, [x.matrix(), x.matrix()]),
    "stack": lambda x: partial(torch.stack, [x.matrix(), x.matrix()]),
    "empty": lambda x: partial(torch.empty, (x.rows, x.width), device=torch.device(x.device)),
    "zeros": lambda x: partial(torch.zeros, (x.rows, x.width), device=torch.device(x.device)),
    "sum": lambda x: partial(torch.sum, x.matrix(), 1),
    "softmax": lambda x: partial(torch.softmax, x.matrix(), 1),
    "mm": lambda x: partial(torch.mm, x.matrix(), x.weight()),
    "linear": lambda x: partial(torch.nn.functional.linear, x.matrix(), x.weight(), x.bias()),
    "embedding": lambda x: partial(torch.embedding, x.weight(), x.indices()),
    "layer_norm": lambda x: partial(torch.layer_norm, x.matrix(), (x.width,), x.bias(), x.bias()),
    "conv2d": lambda x: partial(torch.conv2d, x.images(), x.filters()),
}
