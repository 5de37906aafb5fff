"""The ledger of transfers."""

import inspect

import pytest
import torch

from fake_tensor import FakeTensorMode

UP, DOWN, PEER, WAIT = "host_to_device", "device_to_host", "peer", "synchronization"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("host.cuda()", [(UP, 32, True)]),
        ("host.pin_memory().to('cuda', non_blocking=True)", [(UP, 32, False)]),
        ("host.to('cuda', torch.half)", [(UP, 16, True)]),
        ("torch.tensor([1, 2], device='cuda')", [(UP, 16, True)]),
        ("x.cpu()", [(DOWN, 32, True)]),
        ("x.to('cuda:1')", [(PEER, 32, False)]),
        ("x.copy_(host)", [(UP, 32, True)]),
        ("host.copy_(x)", [(DOWN, 32, True)]),
        ("torch._foreach_copy_([x, host], [host, x])", [(UP, 32, True), (DOWN, 32, True)]),
        ("x.tolist()", [(DOWN, 32, True)]),
        ("x.numpy(force=True)", [(DOWN, 32, True)]),
        ("repr(x)", [(DOWN, 32, True)]),
        ("x[0].item()", [(WAIT, 4, True)]),
        ("bool(mask.any())", [(WAIT, 1, True)]),
        ("x.nonzero()", [(WAIT, 0, True)]),
        ("x.unique()", [(WAIT, 0, True)]),
        ("torch.equal(x, x + 1)", [(WAIT, 0, True)]),
        ("torch.equal(x, x)", []),
        ("x[mask]", [(WAIT, 0, True)]),
        ("x[mask] = x.sum()", [(WAIT, 0, True)]),
        ("x[torch.tensor([1, 2])]", [(UP, 16, True)]),
        ("x.repeat_interleave(mask.long())", [(WAIT, 16, True)]),
        ("x.repeat_interleave(mask.long(), output_size=7)", []),
        ("x[mask] = 0", []),
        ("x[0].fill_(1)", []),
        ("x[mask.long()]", []),
        ("x * host[0] + 1", []),
        ("x.half().to('cuda:0')", []),
        ("host[:0].cuda()", []),
        ("host[0].item(), host.nonzero(), host.tolist(), host.double()", []),
    ],
)
def test_what_counts(code, expected):
    with FakeTensorMode() as mode:
        x = torch.arange(8.0, device="cuda")
        names = {"torch": torch, "x": x, "mask": x > 0, "host": torch.arange(8.0)}
        for _ in range(2):  # the second time, the cache answers
            exec(code, names)
    assert [(row.kind, row.bytes / 2, row.blocking) for row in mode.transfers] == expected
    waits_twice = code == "x.repeat_interleave(mask.long())"
    assert all(row.times == (4 if waits_twice else 2) for row in mode.transfers)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    "where", ["cuda:1", lambda s, _: s.cuda(1), lambda s, _: s.to(device="cuda:1")]
)
def test_loading_onto_a_gpu_uploads_each_storage_once(tmp_path, where, zipped):
    weight = torch.randn(300, 300)
    torch.save([weight, weight[0]], tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    with FakeTensorMode() as mode:
        torch.load(tmp_path / "a.pt", weights_only=False)
        loaded, _ = torch.load(tmp_path / "a.pt", where, weights_only=False)
    [row] = mode.transfers
    assert (row.kind, row.destination.index, row.bytes) == (UP, 1, weight.nbytes)
    assert torch.equal(loaded.cpu(), weight)


def test_a_loop_keeps_to_one_row_that_names_its_line():
    with FakeTensorMode() as mode:
        for size in range(1, 101):
            torch.ones(size).to("cuda:2")
            line = inspect.currentframe().f_lineno - 1
    [row] = mode.transfers
    assert str(row) == (
        f"{__file__}:{line}: aten::_to_copy copies 19.73 KiB from cpu to cuda:2 (100 calls)"
    )


def test_past_its_bound_the_ledger_drops_lines_and_keeps_counts():
    with FakeTensorMode() as mode:
        exec("x.cuda()\n" * 10_050, {"x": torch.ones(1)})
    assert len(mode.transfers) == 10_001
    assert (mode.transfers[-1].location, mode.transfers[-1].times) == ("", 50)


def test_backward_carries_gradients_the_other_way():
    with FakeTensorMode() as mode:
        torch.ones(2, device="cuda", requires_grad=True).to("cuda:1").sum().backward()
    assert [(row.source.index, row.destination.index) for row in mode.transfers] == [(0, 1), (1, 0)]


def test_sync_debug_mode():
    with FakeTensorMode():
        x = torch.ones(1, device="cuda")
        torch.cuda.set_sync_debug_mode("warn")
        with pytest.warns(UserWarning, match="synchronizing CUDA operation"):
            x.item()
        torch.cuda.set_sync_debug_mode("error")
        x.to("cpu", non_blocking=True)
        with pytest.raises(RuntimeError, match="synchronizing CUDA operation"):
            x.cpu()
