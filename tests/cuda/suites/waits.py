"""How often the host waits in a line of user code, and what that line allocates."""

from functools import partial

import torch

from tests.cuda import meter

LINES = """
host.cuda()
host.to("cuda", torch.half)
host.t().cuda()
host[:, :2].cuda()
host.pin_memory().to("cuda", non_blocking=True)
host.to("cuda", torch.half, non_blocking=True)
x.cpu()
x[:, :2].cpu()
x.to("cpu", torch.half)
x.to("cpu", torch.half, non_blocking=True)
x.copy_(host)
x.copy_(host.double())
x.copy_(host[0])
x.t().copy_(host)
x[:, :2].copy_(host[:, :2])
x[:, :2].copy_(host[:, :2].double(), non_blocking=True)
x.copy_(host[0, 0])
host.copy_(x.t())
host.copy_(x[0])
torch.tensor([1, 2], device="cuda")
torch.tensor(1.0, device="cuda")
torch.as_tensor([x[0, 0], x[0, 1]], device="cuda")
x.tolist()
x[0, 0].item()
bool(mask.any())
torch.equal(x, x + 1)
torch.allclose(x, x + 1)
x[index]
x[index.cpu()]
x[host_index]
x[[1, 2]]
x[index[0]]
x[host_index[0]]
x[mask]
x[host_mask]
x[:, host_mask]
x[index, host_index]
x[index] = 1.0
x[index] += 1.0
x[index] = x[0]
x[index] = host[0, 0]
x[index] = host[0]
x[index, index] = 1.0
x[host_index] = 1.0
x[host_index] = x[0]
x[[1, 2]] = 1.0
x[0] = 1.0
x[0, 0] = 1.0
x[0, 0] = host[0, 0]
x[mask] = 0.0
x[mask] = x[0, 0]
x[mask, 0] = 0.0
x[:, mask] = 0.0
x[mask, mask] = 0.0
x[host_mask] = 0.0
x[host_mask] = x[0, 0]
x.index_put_((index,), x[0].clone(), accumulate=True)
x.index_put_((host_index,), host[0, 0], accumulate=True)
x.fill_(x[0, 0])
x.fill_(host[0, 0])
x.masked_fill(mask, x[0, 0])
x.masked_fill(mask, host[0, 0])
x.index_fill(0, index, x[0, 0])
x.clamp(x[0, 0], x[1, 1])
x * host[0, 0]
torch.where(mask, x, 0.0)
torch.where(mask, x, host[0, 0])
torch.where(host_mask[0], x, x)
torch.where(mask, 1.0, 0.0)
torch.arange(index[3], device="cuda")
torch.full((2,), x[0, 0], device="cuda")
torch.linspace(x[0, 0], x[0, 1], 5, device="cuda")
torch.normal(x, x.abs())
torch.bernoulli(x * 0)
torch.multinomial(x + 1, 1)
torch.multinomial(x + 1, 2, True)
torch.isin(index, index)
torch.nn.functional.one_hot(index, 8)
index.repeat_interleave(index + 1, output_size=4)
index.repeat_interleave(2)
x.nonzero()
torch.nonzero_static(mask, size=2)
x.histc(4)
x.histc(4, 0, 1)
torch.linalg.inv(torch.eye(4, device="cuda"))
torch.linalg.inv_ex(torch.eye(4, device="cuda"))
torch.linalg.cholesky(torch.eye(4, device="cuda"))
torch.cuda.current_stream().synchronize()
torch.cuda.Stream().synchronize()
torch.accelerator.current_stream().synchronize()
torch.cuda.current_stream().wait_stream(torch.cuda.Stream())
"""


def _debug_mode_objects(line, names):
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        exec(line, names)
    except RuntimeError as error:
        return "synchronizing" in str(error)
    finally:
        torch.cuda.set_sync_debug_mode(before)
    return False


def _answer(line):
    with meter.machine() as count_waits:
        # All that the null driver reads from the GPU is zero.
        host, host_index = torch.zeros(256, 256), torch.zeros(4, dtype=torch.long)
        host_mask = torch.arange(256) < 2
        names = {"torch": torch, "host": host, "host_index": host_index, "host_mask": host_mask}
        names |= {"x": host.cuda(), "index": host_index.cuda(), "mask": (host[0] > 0).cuda()}
        around = meter.Meter(count_waits)
        try:
            with around:
                exec(line, names)
        except Exception as error:
            return [{"refusal": "line", "_error": f"{type(error).__name__}: {error}"[:300]}]
        # The ledger lists transfers, and an explicit wait moves nothing.
        waits = None if "synchronize" in line else around.waits
        answer = {"refusal": None, "waits": waits, "peak": around.peak}
        return [answer | {"debug mode objects": _debug_mode_objects(line, names)}]


def questions():
    return {line: {"once": partial(_answer, line)} for line in LINES.strip().splitlines()}
