"""What a save does to the file that it is given."""

import contextlib
import io
import os
import resource
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn

from fake_tensor import FakeTensorMode, UnknownValueError, load_on_cpu, materialize

WEIGHT = torch.arange(6.0).view(2, 3)
OLD = b"precious" * 10_000  # longer than what replaces it
NOBODY = 65534


class Format:
    def __init__(self, name):
        self.name = name
        self.known, self.unknown = self.saved(known=True), self.saved(known=False)

    def saved(self, known):
        with FakeTensorMode():
            model = nn.Linear(3, 2, bias=False, device="cuda")
            if known:
                model.load_state_dict({"weight": WEIGHT})
            if self.name == "export":
                return torch.export.export(model, (torch.ones(1, 3, device="cuda"),))
            return model.state_dict()

    def save(self, target, known=True):
        saved = self.known if known else self.unknown
        if self.name == "export":
            torch.export.save(saved, target)
        else:
            torch.save(saved, target, _use_new_zipfile_serialization=self.name == "zip")

    def is_in(self, data):
        if self.name == "export":
            state = load_on_cpu(io.BytesIO(data)).state_dict
        else:
            state = torch.load(io.BytesIO(data), "cpu", weights_only=False)
        return b"precious" not in data and torch.equal(state["weight"], WEIGHT)


@pytest.fixture(scope="module", params=["zip", "legacy", "export"])
def model(request):
    made = Format(request.param)
    made.save(io.BytesIO())  # imports what another user may be unable to read
    return made


@pytest.fixture
def path():
    """Any user can reach it, unlike pytest's own folders."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        path = Path(folder, "model.pt2")
        path.write_bytes(OLD)
        yield path
        assert not list(path.parent.glob(".*")), "a draft was left behind"


@contextlib.contextmanager
def unprivileged():
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


def test_a_read_only_file_is_refused(model, path):
    path.chmod(0o444)
    with unprivileged(), pytest.raises(PermissionError, match=path.name):
        model.save(path)
    assert path.read_bytes() == OLD


@pytest.mark.parametrize("folder_mode", [0o555, 0o777, 0o1777])
def test_a_writable_file_keeps_its_owner_and_mode_in_any_folder(model, path, folder_mode):
    path.chmod(0o667)
    path.parent.chmod(folder_mode)
    with unprivileged():
        model.save(path)
    assert model.is_in(path.read_bytes())
    assert (path.stat().st_uid, stat.S_IMODE(path.stat().st_mode)) == (os.geteuid(), 0o667)


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_links_survive_a_refused_save_and_a_good_one(model, path, link):
    link(other := path.with_name("latest.pt2"), path)
    with pytest.raises(UnknownValueError):
        model.save(other, known=False)
    assert path.read_bytes() == OLD
    model.save(other)
    assert other.samefile(path) and model.is_in(path.read_bytes())


def test_a_link_may_point_at_a_file_to_come(model, path):
    path.unlink()
    (link := path.with_name("latest.pt2")).symlink_to(path.name)
    model.save(link)
    assert link.is_symlink() and model.is_in(path.read_bytes())


def test_a_pipe_gets_the_file(model):
    out, into = os.pipe()
    with ThreadPoolExecutor() as pool, open(out, "rb") as reader:
        data = pool.submit(reader.read)
        with open(into, "wb"):
            model.save(f"/dev/fd/{into}")
        assert model.is_in(data.result())


def test_standard_output_gets_the_file(model, capfdbinary):
    model.save("/dev/stdout")
    assert model.is_in(capfdbinary.readouterr().out)


@pytest.mark.parametrize("make", [tempfile.NamedTemporaryFile, tempfile.TemporaryFile])
def test_an_open_file_sees_what_was_saved_by_name(model, make):
    with make() as file:
        model.save(file.name if isinstance(file.name, str) else f"/dev/fd/{file.name}")
        assert model.is_in(file.read())


def test_a_reader_of_the_old_file_can_finish(model, path):
    with path.open("rb") as reader:
        model.save(path)
        assert reader.read() == OLD and model.is_in(path.read_bytes())


def test_a_write_that_fails_leaves_the_old_file(path):
    with FakeTensorMode():
        large = torch.ones(2**18, device="cuda")
    os.link(path, path.with_name("link"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, limits[1]))
    try:
        with pytest.raises(RuntimeError):
            torch.save(large, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == OLD


@pytest.mark.parametrize(
    ("name", "error"),
    [("missing/a.pt2", FileNotFoundError), (".", IsADirectoryError), ("a\0.pt2", ValueError)],
)
def test_a_bad_path_is_an_error(model, path, name, error):
    with pytest.raises(error):
        model.save(path.parent / name)


@pytest.mark.parametrize("linked", [False, True])
def test_tensors_mapped_from_the_target_keep_their_values(path, linked):
    weight = torch.randn(200, 200)
    torch.save(weight, path)
    if linked:
        os.link(path, path.with_name("link"))
    with FakeTensorMode():
        mapped = torch.load(path, "cuda", mmap=True)
        torch.save(mapped.half(), path)
    assert torch.equal(materialize(mapped), weight)
    assert torch.equal(torch.load(path, "cpu"), weight.half())


def test_a_mapped_target_that_cannot_be_replaced_is_refused(path):
    weight = torch.randn(200, 200)  # a small one would be copied
    torch.save(weight, path)
    path.chmod(0o666)
    path.parent.chmod(0o555)
    with FakeTensorMode():
        mapped = torch.load(path, "cuda", mmap=True)
        with unprivileged(), pytest.raises(OSError, match="memory-mapped"):
            torch.save(mapped.half(), path)
    assert torch.equal(torch.load(path), weight)
