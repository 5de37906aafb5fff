"""What training scripts do once they have found a GPU."""

import threading

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset, TensorDataset

from fake_tensor import FakeTensorMode, is_fake, materialize
from fake_tensor.testing import assert_on_device


@pytest.mark.parametrize("fused", [False, True])
def test_autocast_with_a_grad_scaler(fused):
    with FakeTensorMode(unknown_values="assume"):
        model = nn.Linear(4, 4).cuda()
        optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
        scaler = torch.amp.GradScaler()
        with torch.autocast("cuda"):
            output = model(torch.randn(2, 4, device="cuda"))
        scaler.scale(output.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.is_enabled() and output.dtype == torch.half
    assert_on_device(optimizer.state[model.weight]["exp_avg"], "cuda:0")


def test_the_default_device(monkeypatch):
    # On torch 2.9, a default of None would break get_default_device in later tests.
    monkeypatch.setattr(torch, "_GLOBAL_DEVICE_CONTEXT", threading.local())
    with FakeTensorMode():
        torch.set_default_device("cuda:1")
        try:
            assert_on_device([nn.Linear(2, 2), torch.tensor([1.0])], "cuda:1")
        finally:
            torch.set_default_device(None)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_lowers_the_peak(reentrant):
    def peak(run):
        with FakeTensorMode() as mode:
            block = nn.Sequential(nn.Linear(64, 512), nn.GELU(), nn.Dropout(), nn.Linear(512, 64))
            block.cuda()
            x = torch.randn(4096, 64, device="cuda", requires_grad=True)
            for _ in range(16):
                x = run(block, x)
            x.sum().backward()
        return mode.memory().peak_allocated

    saving = peak(lambda block, x: checkpoint(block, x, use_reentrant=reentrant))
    assert saving < peak(lambda block, x: block(x)) / 3


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compile_sees_the_machine(backend):
    def step(x):
        return x.sin() * 2 if torch.cuda.is_available() else x

    with FakeTensorMode():
        result = torch.compile(step, backend=backend, fullgraph=True)(torch.ones(3, device="cuda"))
    torch.testing.assert_close(materialize(result), torch.ones(3).sin() * 2)


def test_the_profiler_records_operators():
    with FakeTensorMode(), torch.profiler.profile() as profile, torch.cuda.nvtx.range("step"):
        torch.ones(3, device="cuda").relu()
    assert "aten::relu" in {event.key for event in profile.key_averages()}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("made_in_mode", [False, True])
def test_a_data_loader_pins_its_batches_and_keeps_their_values(workers, made_in_mode):
    data = torch.arange(12.0).view(6, 2)
    with FakeTensorMode():
        dataset = TensorDataset(torch.arange(12.0).view(6, 2) if made_in_mode else data)
        loader = DataLoader(dataset, 2, shuffle=True, num_workers=workers, pin_memory=True)
        rows = []
        for (batch,) in loader:
            assert batch.is_pinned()
            rows += batch.cuda(non_blocking=True).tolist()
    assert sorted(rows) == data.tolist()


def test_a_worker_serves_unknown_values():
    with FakeTensorMode():
        [(batch,)] = DataLoader(TensorDataset(torch.empty(4, 3)), 4, num_workers=1)
        assert is_fake(batch) and (batch.shape, batch.device.type) == ((4, 3), "cpu")


@pytest.mark.skipif(torch.cuda.is_available(), reason="the child could start the real GPU")
@pytest.mark.parametrize("data", ["on cuda", "fake", "real"])
def test_a_forked_worker_cannot_use_cuda_once_its_parent_has(data):
    real = torch.zeros(4, 3)
    with FakeTensorMode():
        rows = {"on cuda": real.cuda(), "fake": real.clone(), "real": real}[data]
        loader = DataLoader(rows, 2, num_workers=1, collate_fn=lambda x: torch.stack(x).cuda())
        with pytest.raises(RuntimeError, match="Cannot re-initialize CUDA in forked subprocess"):
            list(loader)


class Observations(Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return is_fake(torch.ones(1)), torch.cuda.is_available()


@pytest.mark.skipif(torch.cuda.is_available(), reason="the child would see the real GPU")
def test_a_forked_worker_starts_outside_the_mode():
    with FakeTensorMode():
        assert list(DataLoader(Observations(), None, num_workers=1)) == [[False, False]]


def test_data_parallel_uses_every_device():
    with FakeTensorMode(devices=4) as mode:
        model = nn.DataParallel(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))).cuda()
        output = model(torch.randn(8, 4))
        output.sum().backward()
    assert output.shape == (8, 4)
    assert_on_device([output, [each.grad for each in model.parameters()]], "cuda:0")
    assert all(mode.memory(index).peak_allocated > 0 for index in range(4))


@pytest.mark.parametrize("device_map", ["cuda", "auto"])
def test_from_pretrained_with_a_device_map(tmp_path, device_map):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("accelerate")
    config = transformers.GPT2Config(n_layer=2, n_embd=16, n_head=2, vocab_size=32)
    original = transformers.GPT2LMHeadModel(config)
    original.save_pretrained(tmp_path)
    with FakeTensorMode(devices=2) as mode:
        model = transformers.GPT2LMHeadModel.from_pretrained(tmp_path, device_map=device_map)
        assert_on_device(list(model.parameters()), "cuda")
        assert model(torch.ones(1, 3, dtype=torch.long).cuda()).logits.shape == (1, 3, 32)
    assert mode.memory(0).allocated + mode.memory(1).allocated >= 4 * original.num_parameters()
    assert torch.equal(materialize(model.lm_head.weight), original.lm_head.weight)


def test_a_worker_pads_fake_samples_into_a_tensor_of_its_own():
    def pad(samples):
        batch = torch.zeros(len(samples), 4)
        for row, sample in zip(batch, samples, strict=True):
            row[: len(sample)] = sample
        return batch

    def epoch(samples):
        loader = DataLoader(samples, 2, num_workers=1, collate_fn=pad)
        return [batch.tolist() for batch in loader]

    expected = epoch([torch.arange(size) for size in (1, 3, 2)])
    with FakeTensorMode():
        assert epoch([torch.arange(size) for size in (1, 3, 2)]) == expected
        with pytest.raises(RuntimeError, match="would write to the real tensor"):
            epoch([torch.empty(2)])


@pytest.mark.filterwarnings("ignore")
def test_compiled_checkpointing_replays_dropout():
    def block(x):
        return checkpoint(nn.functional.dropout, x, use_reentrant=False)

    with FakeTensorMode():
        x = torch.ones(2, 3, device="cuda", requires_grad=True)
        torch.compile(block, backend="aot_eager")(x).sum().backward()
    assert (x.grad.shape, x.grad.device) == (x.shape, x.device)
