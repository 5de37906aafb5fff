"""A mode with `compute_values`: real CPU tensors, and values on cuda."""

import copy
import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
from torch import nn

import fake_tensor
from fake_tensor import FakeTensorMode, UnknownValueError, UnsupportedOperatorError


@pytest.fixture(autouse=True)
def mode():
    with FakeTensorMode(gpu="B300", devices=2, memory_limit="gpu", compute_values=True) as entered:
        yield entered


def test_cpu_tensors_are_real_and_those_on_cuda_are_not():
    host = torch.arange(4.0)
    there = host.cuda()
    assert [fake_tensor.is_fake(x) for x in (host, there, there.cpu())] == [False, True, False]
    host.numpy()[0] = 9
    assert (host[0].item(), there[0].item()) == (9, 0)


def test_a_result_reaches_a_mapped_file(tmp_path):
    (file := tmp_path / "mapped").write_bytes(bytes(3))
    mapped = torch.from_file(str(file), shared=True, size=3, dtype=torch.uint8)
    mapped.copy_(torch.arange(3, device="cuda") * 2)
    assert list(file.read_bytes()) == [0, 2, 4]


def test_training_gives_the_weights_of_the_cpu():
    def trained(model, x):
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            model(x).sin().sum().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        return model.cpu().state_dict()

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm2d(3), nn.GELU())
    x = torch.randn(4, 2, 6, 6)
    on_gpu = trained(copy.deepcopy(model).cuda(), x.cuda())
    torch.testing.assert_close(on_gpu, trained(model, x), atol=1e-4, rtol=1e-4)


def test_there_is_no_limit_on_size_but_the_hosts():
    assert torch.arange(2**25, device="cuda", dtype=torch.int32)[-1].item() == 2**25 - 1


@pytest.mark.skipif(
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") > 2**37, reason="the host has room"
)
@pytest.mark.parametrize("make", [torch.empty, torch.ones, torch.rand])
def test_a_tensor_past_the_hosts_memory_fills_the_gpu_and_cannot_be_computed_with(make, mode):
    huge = make(2**35, device="cuda")
    assert mode.memory().allocated == 2**37
    with pytest.raises(UnknownValueError, match="this host has .* MiB free"):
        huge.mul_(2)
    with pytest.raises(torch.OutOfMemoryError):
        make(2**36, device="cuda")


def test_only_what_was_written_into_empty_reads_back_as_numbers():
    pages = torch.empty(4, 2, device="cuda")
    pages[torch.tensor([3, 1])] = 5.0
    assert pages.isnan().all(1).tolist() == [True, False, True, False]
    assert pages[1].tolist() == [5, 5]


def test_each_gpu_has_its_own_generator_and_leaves_the_cpus_alone():
    torch.manual_seed(3)
    expected = torch.rand(4)
    torch.manual_seed(3)
    first, second = torch.rand(9, device="cuda:0"), torch.rand(9, device="cuda:0")
    assert torch.equal(torch.rand(4), expected) and not torch.equal(first, second)
    assert torch.rand(9, device="cuda:1").tolist() == first.tolist()
    state = torch.cuda.get_rng_state()
    mask = nn.functional.dropout(torch.ones(99, device="cuda"))
    torch.cuda.set_rng_state(state)
    assert torch.equal(nn.functional.dropout(torch.ones(99, device="cuda")), mask)


def test_a_graph_computes_at_each_replay_and_draws_anew():
    x, graph = torch.zeros(3, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x += 1
        noise = torch.rand(8, device="cuda")
    assert x.tolist() == [0] * 3
    graph.replay()
    earlier = noise.clone()
    graph.replay()
    assert x.tolist() == [2] * 3 and not torch.equal(noise, earlier)


def test_the_rest_is_still_cudas(mode):
    x = torch.ones(4, device="cuda")
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(4)
    with pytest.raises(TypeError, match="cuda:0"):
        x.numpy()
    with pytest.raises(RuntimeError, match="not implemented for 'Long'"):
        x.long().view(2, 2) @ x.long().view(2, 2)
    x.sum().item()
    assert mode.transfers[-1].kind == "synchronization"


def test_nothing_can_be_assumed():
    with pytest.raises(ValueError, match="assumes none"):
        FakeTensorMode(compute_values=True, unknown_values="assume")


def test_a_custom_operator_runs_its_kernel_for_cuda():
    @torch.library.custom_op("computed::which", mutates_args=(), device_types="cpu")
    def which(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    which.register_kernel("cuda")(lambda x: x + 2)
    assert [which(torch.zeros((), device=on)).item() for on in ("cpu", "cuda")] == [1, 2]


def test_a_kernel_that_needs_addresses_on_the_gpu_cannot_be_computed():
    @torch.library.custom_op("computed::native", mutates_args=(), device_types="cuda")
    def native(x: torch.Tensor) -> torch.Tensor:
        x.data_ptr()
        return torch.empty_like(x)

    with pytest.raises(UnsupportedOperatorError, match="computed::native .* native code"):
        native(torch.ones(2, device="cuda"))


def test_a_dtype_that_the_cpu_kernel_of_a_library_lacks_cannot_be_computed():
    ops = pytest.importorskip("torchvision.ops")
    boxes, scores = torch.tensor([[0.0, 0, 1, 1]] * 2).cuda(), torch.tensor([0.1, 0.9]).cuda()
    assert ops.nms(boxes, scores, 0.5).tolist() == [1]
    with pytest.raises(UnsupportedOperatorError, match="torchvision::nms .* for 'Half'"):
        ops.nms(boxes.half(), scores.half(), 0.5)
    with pytest.raises(RuntimeError, match="boxes should be a 2d tensor") as error:
        ops.nms(scores, scores, 0.5)
    assert not isinstance(error.value, UnsupportedOperatorError)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.uint16, torch.long])
def test_empty_integers_hold_what_deterministic_algorithms_promise(dtype):
    assert torch.empty(3, dtype=dtype, device="cuda").tolist() == [torch.iinfo(dtype).max] * 3


def test_a_storage_is_on_its_tensors_gpu():
    storage = torch.arange(4, dtype=torch.uint8, device="cuda:1").untyped_storage()
    made = torch.UntypedStorage([5, 6], device="cuda:1")
    others = [storage.clone(), storage.new(), storage[1:3], made, storage.cuda(0).cuda(1)]
    assert {str(each.device) for each in [storage, *others]} == {"cuda:1"}
    assert [each.tolist() for each in others] == [[0, 1, 2, 3], [], [1, 2], [5, 6], [0, 1, 2, 3]]
    assert storage.to(device=storage.device) is storage
    assert [str(each.device) for each in (storage.cpu(), torch.UntypedStorage(1))] == ["cpu"] * 2


def test_a_new_storage_takes_the_gpus_memory():
    storage = torch.UntypedStorage(4096, device="cuda:1")
    assert (storage.nbytes(), torch.cuda.memory_allocated(1)) == (4096, 4096)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_slice_of_a_storage_shares_its_memory(device):
    whole = torch.zeros(4, dtype=torch.uint8, device=device)
    part = torch.empty(0, dtype=torch.uint8, device=device).set_(whole.untyped_storage()[1:3])
    part += 1
    whole *= 2
    assert (whole.tolist(), part.tolist()) == ([0, 2, 2, 0], [2, 2])


def test_a_checkpoint_for_a_missing_gpu_gets_pytorchs_error(tmp_path):
    torch.save(torch.ones(2, device="cuda"), tmp_path / "saved.pt")
    assert torch.load(tmp_path / "saved.pt", map_location="cuda:1").device.index == 1
    with pytest.raises(RuntimeError, match="Attempting to deserialize object on CUDA device 9"):
        torch.load(tmp_path / "saved.pt", map_location="cuda:9")


def sum_on(index):
    torch.cuda.set_device(index)
    x = torch.arange(4, device="cuda") + index
    return torch.cuda.get_device_name(), str(x.device), x.sum().item()


def double(tensor):
    tensor *= 2
    torch.cuda.synchronize()


def test_a_thread_has_the_gpus_and_its_own_current_device():
    found = []
    thread = threading.Thread(target=lambda: found.append(sum_on(1)))
    thread.start()
    thread.join()
    assert found == [("NVIDIA B300 SXM6 AC", "cuda:1", 10)] and torch.cuda.current_device() == 0


def test_a_spawned_process_has_the_gpus_and_shares_tensors():
    shared = torch.ones(2, device="cuda")
    with ProcessPoolExecutor(1, torch.multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(sum_on, 1).result() == ("NVIDIA B300 SXM6 AC", "cuda:1", 10)
        pool.submit(double, shared).result()
    assert shared.tolist() == [2, 2]


def test_a_forked_child_cannot_use_cuda_once_its_parent_has():
    torch.ones(1, device="cuda")
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        with pytest.raises(RuntimeError, match="Cannot re-initialize CUDA in forked subprocess"):
            pool.submit(sum_on, 0).result()


def test_the_environment_is_put_back():
    before = dict(os.environ)
    with FakeTensorMode(gpu="T4", compute_values=True):
        assert dict(os.environ) != before
    assert dict(os.environ) == before
