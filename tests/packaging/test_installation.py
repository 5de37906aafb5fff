"""The installed package, as Python and a user's CMake project see it."""

import importlib.metadata
import os
import runpy
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import torch

import fake_tensor

ROOT = Path(__file__).parents[2]
CONSUMER = Path(__file__).parent / "consumer"
PACKAGE = Path(fake_tensor.cmake_prefix_path)
RELEASE = torch.__version__.partition("+")[0]

installed = pytest.mark.skipif(
    not (PACKAGE / "lib").exists(), reason="fake_tensor runs from a build tree"
)


def run(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def output_of(*command):
    result = run(*command)
    assert result.returncode == 0, result.stdout
    return result.stdout


def configure(build, *options):
    return run("cmake", "-S", CONSUMER, "-B", build, f"-DCMAKE_PREFIX_PATH={PACKAGE}", *options)


@installed
def test_any_torch_satisfies_it_so_that_no_installer_replaces_one():
    assert importlib.metadata.requires("fake-tensor") == ["torch"]


@pytest.mark.parametrize(
    ("version", "outcome"),
    [
        (None, "'torch<2.17,>=2.9']"),
        ("2.9.1+cpu", "[]"),
        ("2.9.0a0+git1f", "[]"),
        ("2.8.0", "holds 2.8.0. Nothing"),
    ],
)
def test_a_build_asks_for_a_torch_only_where_there_is_none(tmp_path, version, outcome):
    """As under pip, the build's own packages come through PYTHONPATH."""
    venv.create(tmp_path)
    [site] = tmp_path.glob("lib/*/site-packages")
    if version:
        for name in ("torch/__init__.py", f"torch-{version}.dist-info/METADATA"):
            (site / name).parent.mkdir()
            (site / name).write_text(f"Name: torch\nVersion: {version}\n")
    code = "from build_backend import get_requires_for_build_wheel as wanted\n"
    code += "print([x for x in wanted() if 'torch' in x])"
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "tools"), *sys.path])}
    done = subprocess.run(
        [tmp_path / "bin/python", "-c", code],
        cwd=ROOT,
        env=variables,
        capture_output=True,
        text=True,
    )
    assert outcome in (done.stderr if done.returncode else done.stdout), done.stderr


@installed
def test_brings_its_own_abseil():
    lines = output_of("ldd", PACKAGE / "lib" / "libfake_tensor.so").splitlines()
    abseil = [Path(line.split()[2]) for line in lines if "libabsl_strings.so" in line]
    assert [path.parent.resolve() for path in abseil] == [(PACKAGE / "lib").resolve()]


@installed
def test_cmake_project_needs_no_cuda_toolkit_googletest_or_python(tmp_path):
    hidden = ["CUDA", "CUDAToolkit", "GTest", "Python", "absl"]
    result = configure(tmp_path, *(f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in hidden))
    assert result.returncode == 0, result.stdout
    output_of("cmake", "--build", tmp_path)

    assert output_of(tmp_path / "consumer") == "[2, 3] cuda:0\n"
    libraries = [line.split()[0] for line in output_of("ldd", tmp_path / "consumer").splitlines()]
    assert "libfake_tensor.so" in libraries
    assert not [name for name in libraries if "python" in name]


@installed
def test_testing_target_finds_googlemock(tmp_path):
    result = configure(tmp_path, "-DCONSUMER_TESTS=ON")
    assert result.returncode == 0, result.stdout
    result = configure(tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_GTest=ON")
    assert result.returncode != 0 and "GTest::gmock" in result.stdout


@installed
def test_cmake_refuses_another_torch(tmp_path):
    other = tmp_path / "torch"
    for folder in ("lib", "include/ATen", "include/torch/headeronly"):
        (other / folder).mkdir(parents=True)
    (other / "lib/libtorch_cpu.so").touch()
    (other / "include/torch/headeronly/version.h").write_text(
        "".join(f"#define TORCH_VERSION_{part} 1\n" for part in ("MAJOR", "MINOR", "PATCH"))
    )
    result = configure(tmp_path / "build", f"-DFAKE_TENSOR_TORCH_DIR={other}")
    assert result.returncode != 0
    assert f"built for torch {RELEASE}, but {other} holds 1.1.1" in " ".join(result.stdout.split())


def test_import_under_another_torch_says_how_to_mend_it():
    script = "import torch; torch.__version__ = '2.1.0+cpu'; import fake_tensor"
    last_line = run(sys.executable, "-c", script).stdout.splitlines()[-1]
    assert last_line.startswith(
        f"ImportError: fake_tensor was built for torch {RELEASE}, but this is torch 2.1.0"
    )
    assert f"{sys.executable} -m pip install --force-reinstall" in last_line


@pytest.mark.parametrize(
    ("running", "accepted"),
    [("2.16.1", True), ("2.16.1+cpu", True), ("2.16.1a0+git1f", True), ("2.16.10", False)],
)
def test_only_the_release_of_torch_counts(tmp_path, monkeypatch, running, accepted):
    check = shutil.copy(PACKAGE / "_build.py", tmp_path)
    shutil.copy(PACKAGE / "version.txt", tmp_path)
    (tmp_path / "torch_version.txt").write_text("2.16.1\n")
    monkeypatch.setattr(torch, "__version__", running)
    if accepted:
        assert runpy.run_path(check)["cmake_prefix_path"] == str(tmp_path)
    else:
        with pytest.raises(ImportError, match=f"this is torch {running}"):
            runpy.run_path(check)
