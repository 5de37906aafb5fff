"""Races between streams and the host. Each program is wrong unless it is given a way to wait."""

import inspect
import re

import pytest
import torch

from fake_tensor import FakeTensorMode


@pytest.fixture(autouse=True)
def mode():
    with FakeTensorMode(devices=2, compute_values=True) as entered:
        yield entered


def ones():
    return torch.ones(8, device="cuda")


def nothing(*_):
    pass


def download(wait):
    host = torch.zeros(8, pin_memory=True)
    host.copy_(ones(), non_blocking=True)  # racing
    wait(torch.cuda.current_stream())
    return host.sum()  # racing


def download_to_numpy(wait):
    host = ones().to("cpu", non_blocking=True)  # racing
    wait(torch.cuda.current_stream())
    return host.numpy().sum()  # racing


def reuse_after_upload(wait):
    host = torch.ones(8, pin_memory=True)
    there = host.cuda(non_blocking=True)  # racing
    wait(torch.cuda.current_stream())
    host.zero_()  # racing
    return there.sum()


def read_on_side(wait):
    x = ones() * 1  # racing
    with torch.cuda.stream(side := torch.cuda.Stream()):
        wait(torch.cuda.default_stream(), side)
        return x.sum().item()  # racing


def read_what_side_wrote(wait):
    with torch.cuda.stream(side := torch.cuda.Stream()):
        x = ones() * 1  # racing
    wait(side, torch.cuda.default_stream())
    return x.sum()  # racing


def overwrite_what_side_reads(wait):
    x, side = ones(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.default_stream())
    with torch.cuda.stream(side):
        total = x.sum()  # racing
    wait(side, torch.cuda.default_stream())
    x.zero_()  # racing
    torch.cuda.synchronize()
    return total


def free_what_side_reads(wait):
    x, side = ones(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.default_stream())
    with torch.cuda.stream(side):
        total = x.sum()  # racing
    wait(side, torch.cuda.default_stream(), x)
    del x
    torch.zeros(8, device="cuda")  # racing
    torch.cuda.synchronize()
    return total


def poll(stream, *_):
    event = stream.record_event()
    while not event.query():
        pass


HOST_WAITS = {
    "device": lambda *_: torch.cuda.synchronize(),
    "stream": lambda stream, *_: stream.synchronize(),
    "event": lambda stream, *_: stream.record_event().synchronize(),
    "poll": poll,
}
STREAM_WAITS = {
    "wait_stream": lambda first, then, *_: then.wait_stream(first),
    "wait_event": lambda first, then, *_: then.wait_event(first.record_event()),
}
WITH_THE_HOST = [download, download_to_numpy, reuse_after_upload]
BETWEEN_STREAMS = [
    read_on_side,
    read_what_side_wrote,
    overwrite_what_side_reads,
    free_what_side_reads,
]
RIGHT = [(x, wait) for x in WITH_THE_HOST + BETWEEN_STREAMS for wait in HOST_WAITS]
RIGHT += [(x, wait) for x in BETWEEN_STREAMS for wait in STREAM_WAITS]


@pytest.mark.parametrize("program", WITH_THE_HOST + BETWEEN_STREAMS)
def test_the_error_names_both_lines(program):
    with pytest.raises(RuntimeError, match="data race") as error:
        program(nothing)
    lines, first = inspect.getsourcelines(program)
    racing = {first + at for at, line in enumerate(lines) if line.endswith("# racing\n")}
    assert set(map(int, re.findall(r"test_races\.py:(\d+)", str(error.value)))) == racing


@pytest.mark.parametrize(("program", "wait"), RIGHT)
def test_a_wait_makes_it_right(program, wait):
    assert program((HOST_WAITS | STREAM_WAITS)[wait]) == 8


def test_record_stream_makes_a_free_right():
    assert free_what_side_reads(lambda side, _, x: x.record_stream(side)) == 8


def test_a_blocking_read_on_the_stream_is_a_wait():
    assert download(lambda _: ones().sum().item()) == 8


def test_an_event_covers_only_what_came_before_it():
    side, event = torch.cuda.Stream(), torch.cuda.current_stream().record_event()
    x = ones()
    side.wait_event(event)
    with torch.cuda.stream(side), pytest.raises(RuntimeError, match="data race"):
        x.sum()


def test_streams_may_share_reads_and_write_to_different_parts():
    x, out = ones(), torch.empty(8, 2, device="cuda")
    torch.cuda.synchronize()
    for column in range(2):
        with torch.cuda.stream(torch.cuda.Stream()):
            out[:, column] = x
    torch.cuda.synchronize()
    assert out.sum() == 16


def test_backward_follows_the_streams_of_forward():
    x, side = ones().requires_grad_(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y = x * x
    torch.cuda.current_stream().wait_stream(side)
    y.sum().backward()
    assert x.grad.tolist() == [2] * 8


def test_data_parallel_and_a_pinning_loader_raise_no_alarm():
    model = torch.nn.Linear(3, 1)
    data = torch.randn(8, 3)
    expected = model(data).detach()
    parallel = torch.nn.DataParallel(model.cuda())
    loader = torch.utils.data.DataLoader(data, batch_size=4, pin_memory=True)
    outputs = torch.cat([parallel(batch.cuda(non_blocking=True)) for batch in loader])
    outputs.sum().backward()
    torch.testing.assert_close(outputs.cpu(), expected)
