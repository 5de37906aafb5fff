"""Memory that a tensor shares with NumPy, with native code or with another process."""

import ctypes

import numpy as np
import pytest
import torch

from fake_tensor import FakeTensorMode, RealTensorError, UnknownValueError


def reused_buffer(device):
    buffer, batches = np.zeros(3, "f"), []
    for step in range(3):
        buffer[1] = step
        batches += [torch.tensor(buffer, device=device), torch.from_numpy(buffer).to(device) + 0]
    return torch.stack(batches).tolist()


def array_written_later(device):
    array = np.ones(3, "f")
    shared = torch.from_numpy(array)
    before = shared.to(device, copy=True)
    array[0] = 3
    return shared.tolist(), before.tolist()


def written_through_numpy(device):
    image = torch.arange(6.0, device=device).view(2, 3).cpu()
    before = image + 0
    column = image[:, 1].numpy()
    column *= 255
    return image.tolist(), before.tolist(), image.numpy().tolist(), column.strides


@pytest.mark.parametrize("program", [reused_buffer, array_written_later, written_through_numpy])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_values_are_the_real_ones(program, device):
    expected = program("cpu")
    with FakeTensorMode():
        assert program(device) == expected


def test_a_real_tensor_over_a_small_array_is_read_as_it_was():
    array = np.ones(100, "f")
    real = torch.from_numpy(array)
    with FakeTensorMode():
        moved = real.cuda()
        array[37] = 5
        assert moved.sum().item() == 100


def test_a_large_array_may_be_filled_again_after_it_was_moved():
    array = np.ones(2**20, "f")
    with FakeTensorMode():
        moved = torch.from_numpy(array).cuda()
        array[:] = 2
        assert moved[1].item() == 1


def test_an_array_of_assumed_values_may_be_written_to():
    with FakeTensorMode(unknown_values="assume"):
        array = torch.randn(2, device="cuda").cpu().numpy()
    array += 1
    assert array.tolist() == [1, 1]


def test_an_array_over_the_known_part_of_a_storage_is_shared():
    with FakeTensorMode():
        whole = torch.empty(2, 2)
        array = whole[0].fill_(1).numpy()
        array[0] = 2
        whole[0] *= 3
        assert array.tolist() == (whole[0] + 0).tolist() == [6, 3]
        with pytest.raises(UnknownValueError, match="only a part"):
            (whole + 0).tolist()


def test_an_empty_tensor_is_filled_through_its_array_where_values_are_assumed():
    with FakeTensorMode(unknown_values="assume") as mode:
        tensor = torch.empty(2, 2)
        tensor.numpy()[:] = 3
        assert tensor.sum().item() == 12 and not mode.assumptions


def test_unknown_values_do_not_get_into_shared_memory_unnoticed():
    array = np.ones(3, "f")
    with FakeTensorMode():
        shared = torch.from_numpy(array)
        with pytest.raises(UnknownValueError, match="aten::copy_ into shared memory"):
            shared.copy_(torch.randn(3, device="cuda"))
        assert shared.tolist() == array.tolist() == [1, 1, 1]
    with FakeTensorMode(unknown_values="assume") as mode:
        shared[1:] = torch.randn(2, device="cuda")
    assert array.tolist() == [1, 0, 0] and len(mode.assumptions) == 1


def test_a_pointer_follows_operators_and_shows_no_stale_values():
    with FakeTensorMode():
        tensor = torch.ones(2)
        first = ctypes.c_float.from_address(tensor.data_ptr())
        tensor += 1
        assert first.value == 2
        tensor.copy_(torch.randn(2, device="cuda"))
        assert np.isnan(first.value)
        tensor.fill_(3)
        assert first.value == 3


def test_an_address_costs_nothing_until_it_is_read(tmp_path):
    torch.manual_seed(0)
    expected = torch.randn(2**15)
    with FakeTensorMode():
        huge = torch.randn(2**38)
        assert huge[1:].data_ptr() == huge.untyped_storage().data_ptr() + 4
        torch.manual_seed(0)
        tensor = torch.randn(2**15)
        address, copy = tensor.data_ptr(), (ctypes.c_float * 2)()
        tensor *= 2
        ctypes.memmove(copy, address + 400, 8)
        assert list(copy) == (expected[100:102] * 2).tolist()
        assert tensor.numpy().ctypes.data == address
        other = tensor + 0
        (tmp_path / "raw").write_bytes((ctypes.c_char * 2**17).from_address(other.data_ptr()))
    assert (tmp_path / "raw").read_bytes() == (expected * 2).numpy().tobytes()


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_a_write_to_a_read_only_file_is_an_error_and_no_crash(tmp_path):
    np.save(tmp_path / "tokens.npy", np.arange(9))
    with FakeTensorMode(), pytest.raises(RealTensorError, match="read-only array"):
        torch.from_numpy(np.load(tmp_path / "tokens.npy", "r")).clamp_(max=3)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes_see_each_others_writes(method):
    with FakeTensorMode():
        counter = torch.zeros(2).share_memory_()
        counter[0] = 1
        child = torch.multiprocessing.get_context(method).Process(
            target=torch.Tensor.add_, args=(counter, 2)
        )
        child.start()
        child.join()
        assert counter.is_shared() and counter.tolist() == [3, 2]
