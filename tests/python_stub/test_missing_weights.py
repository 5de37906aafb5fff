"""`--no-weights`, on folders and on a Hub that a thread of this process serves."""

import hashlib
import http.server
import json
import shutil
import threading
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
import transformers

from tests.python_stub.command import run

COMMIT = "c0" * 20
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
SMALL = {"num_hidden_layers": 2, "hidden_size": 128, "intermediate_size": 256, "vocab_size": 8192}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 4}
PRELUDE = """
import glob, json, os, resource, pytest, torch
from fake_tensor import _C
from safetensors import safe_open
from safetensors.torch import load, load_file

def unknown(tensors):
    tensors = list(tensors)
    return tensors and not any(
        _C.has_values(x) or _C.is_uninitialized(x.untyped_storage()) for x in tensors
    )

def shapes(tensors):
    return {name: [list(x.shape), str(x.dtype)] for name, x in tensors.items()}
"""


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves each folder under `server.root` as the repository "org/FOLDER"."""

    def log_message(self, *_):
        pass

    def answer(self):
        words = self.path.partition("?")[0].strip("/").split("/")
        if words[0] == "api":
            folder = self.server.root / words[3] if len(words) > 3 else self.server.root
            files = {str(x.relative_to(folder)): x for x in folder.rglob("*") if x.is_file()}
            tree = [
                {"type": "file", "path": name, "size": x.stat().st_size, "oid": "0"}
                for name, x in files.items()
            ]
            info = {"id": "org/x", "sha": COMMIT, "siblings": [{"rfilename": x} for x in files]}
            if "additional_chat_templates" in words:
                return 404, {"X-Error-Code": "EntryNotFound"}, b""
            return 200, {}, json.dumps(tree if "tree" in words else info).encode()
        path = self.server.root.joinpath(words[1], *words[4:])
        if not path.is_file():
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        content = path.read_bytes()
        headers = {"ETag": hashlib.sha256(content).hexdigest()}
        if span := self.headers["Range"]:
            first, last = map(int, span.removeprefix("bytes=").split("-"))
            return 206, headers, content[first : last + 1]
        return 200, headers, content

    def do_HEAD(self):
        status, headers, content = self.answer()
        self.send_response(status)
        for name, value in (headers | {"X-Repo-Commit": COMMIT}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        content = self.do_HEAD()
        self.server.largest = max(self.server.largest, len(content))
        self.wfile.write(content)


def serve(root):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.root, server.largest = root, 0
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def variables_for(server, cache):
    return {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(cache),
        "HF_HUB_CACHE": str(cache / "hub"),
        "HF_HUB_OFFLINE": "0",
        "NO_PROXY": "127.0.0.1",
        "DISABLE_SAFETENSORS_CONVERSION": "1",
    }


def shapes(tensors):
    return {name: [list(x.shape), str(x.dtype)] for name, x in tensors.items()}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A folder of whole checkpoints, with "shapes.json" in those of safetensors."""
    root = tmp_path_factory.mktemp("models")
    llama = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**SMALL, tie_word_embeddings=True)
    ).bfloat16()
    experts = transformers.MixtralForCausalLM(
        transformers.MixtralConfig(**SMALL, num_local_experts=2)
    )
    llama.save_pretrained(root / "single")
    experts.save_pretrained(root / "sharded", max_shard_size="3MB")
    for folder in ("single", "sharded"):
        found = {}
        for file in (root / folder).glob("*.safetensors"):
            found |= shapes(safetensors.torch.load_file(file))
        (root / folder / "shapes.json").write_text(json.dumps(found))
    for folder, is_zip in (("pickled", True), ("legacy", False)):
        llama.config.save_pretrained(root / folder)
        file = root / folder / "pytorch_model.bin"
        torch.save(llama.state_dict(), file, _use_new_zipfile_serialization=is_zip)
    return root


@pytest.fixture
def hub(models, tmp_path):
    server = serve(models)
    yield SimpleNamespace(server=server, variables=variables_for(server, tmp_path / "cache"))
    server.shutdown()
    server.server_close()


def without_weights(source, folder):
    return shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors", "*.bin"))


def weights_under(folder):
    return [x for x in folder.rglob("*") if x.suffix in (".safetensors", ".bin")]


def passes(folder, source, *options, **keywords):
    result = run(folder, PRELUDE + source, "--no-weights", *options, **keywords)
    assert result.returncode == 0, result.stderr
    return result


def test_folders_load_from_a_config_an_index_or_headers(models, tmp_path):
    without_weights(models / "single", tmp_path / "config")
    without_weights(models / "sharded", tmp_path / "index")
    without_weights(models / "sharded", tmp_path / "pointers")
    for file in (models / "sharded").glob("*.safetensors"):
        (tmp_path / "pointers" / file.name).write_text(POINTER)
    without_weights(models / "single", tmp_path / "cut")
    start = (models / "single/model.safetensors").read_bytes()[:10_000]
    (tmp_path / "cut/model.safetensors").write_bytes(start)
    shutil.copytree(models / "single", tmp_path / "whole")
    without_weights(models / "single", tmp_path / "quantized")
    config = json.loads((tmp_path / "config/config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8"}
    (tmp_path / "quantized/config.json").write_text(json.dumps(config))
    transformers.LlamaConfig(
        hidden_size=8192, intermediate_size=28672, num_hidden_layers=80, dtype="bfloat16"
    ).save_pretrained(tmp_path / "large")
    before = weights_under(tmp_path)
    source = """
from transformers import AutoModelForCausalLM as Auto, AutoModelForSequenceClassification

for folder in ("config", "index", "pointers", "cut"):
    model, info = Auto.from_pretrained(folder, output_loading_info=True)
    assert unknown(model.parameters()) and not any(info.values()), (folder, info)
    assert model.name_or_path == folder
    index, files = f"{folder}/model.safetensors.index.json", {"model.safetensors"}
    if os.path.exists(index):
        files = set(json.load(open(index))["weight_map"].values())
    found = {k: x for file in files for k, x in load_file(f"{folder}/{file}").items()}
    assert unknown(found.values()) and shapes(found) == json.load(open(f"{folder}/shapes.json"))

assert all(map(_C.has_values, Auto.from_pretrained("whole").parameters()))
_, info = AutoModelForSequenceClassification.from_pretrained("config", output_loading_info=True)
assert set(info["missing_keys"]) == {"score.weight"}
with pytest.raises(OSError, match="it is quantized. Load the model by a name"):
    load_file("quantized/model.safetensors")

large = Auto.from_pretrained("large", device_map="auto")
assert large.num_parameters() > 70e9 and large.dtype == torch.bfloat16
assert all(x.is_cuda for x in large.parameters())
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2 * 2**20
"""
    result = passes(tmp_path, source, "--unprotected")
    assert weights_under(tmp_path) == before
    assert (tmp_path / "cut/model.safetensors").read_bytes() == start
    notes = str(result.report["unseen"])
    assert "config are placeholders (--no-weights), with shapes from config.json" in notes
    assert "cut are placeholders (--no-weights), with shapes from their headers" in notes
    assert "whole are placeholders" not in notes


def test_a_name_on_the_hub_fetches_no_weights_and_then_works_offline(hub, tmp_path):
    source = """
from transformers import AutoModelForCausalLM as Auto

for name in ("single", "sharded", "pickled", "legacy"):
    model, info = Auto.from_pretrained(f"org/{name}", output_loading_info=True, device_map="cuda")
    assert unknown(model.parameters()) and not any(info.values()), (name, info)
"""
    result = passes(tmp_path, source, variables=hub.variables)
    assert hub.server.largest < 200_000 and weights_under(tmp_path) == []
    for name in ("single", "sharded", "pickled"):
        assert (
            f"org/{name} are placeholders (--no-weights), with shapes from their" in result.stderr
        )
    offline = passes(tmp_path, source, variables=hub.variables | {"HF_HUB_OFFLINE": "1"})
    assert "with shapes from config.json, as bfloat16" in offline.stderr


@pytest.mark.parametrize("options", [(), ("--unprotected",), ("--keep", ".")])
def test_a_script_downloads_and_reads_files_itself(hub, tmp_path, options):
    source = """
from huggingface_hub import hf_hub_download, snapshot_download

for folder in snapshot_download("org/sharded"), snapshot_download("org/sharded", local_dir="mine"):
    files = glob.glob(f"{folder}/*.safetensors")
    found = {name: x for file in files for name, x in load_file(file).items()}
    assert unknown(found.values()) and shapes(found) == json.load(open(f"{folder}/shapes.json"))

file = hf_hub_download("org/single", "model.safetensors")
expected = json.load(open(hf_hub_download("org/single", "shapes.json")))
assert shapes(load(open(file, "rb").read())) == expected
with safe_open(file, "pt", device="cuda") as opened:
    before = torch.cuda.max_memory_allocated()
    part = opened.get_slice("model.embed_tokens.weight")[:16]
    assert part.is_cuda and torch.cuda.max_memory_allocated() - before == part.nbytes == 4096
with pytest.raises(RuntimeError, match='only framework="pt"'):
    safe_open(files[0], "np").get_tensors()

hf_hub_download("org/pickled", "pytorch_model.bin", local_dir="torch/hub/mine")
for mmap in (False, True):
    found = torch.load("torch/hub/mine/pytorch_model.bin", mmap=mmap)
    assert unknown(found.values()) and expected.items() <= shapes(found).items()
folder = snapshot_download("org/legacy")
with pytest.raises(FileNotFoundError, match="cannot know its shapes.*put the files on disk"):
    torch.load(f"{folder}/pytorch_model.bin")
with pytest.raises(FileNotFoundError, match="cannot know its shapes.*can be read in part"):
    hf_hub_download("org/legacy", "pytorch_model.bin")
with pytest.raises(FileNotFoundError, match="no index or config beside it"):
    load_file("nothing.safetensors")
"""
    variables = hub.variables | {"TORCH_HOME": str(tmp_path / "torch")}
    passes(tmp_path, source, *options, variables=variables)
    assert hub.server.largest < 200_000 and weights_under(tmp_path) == []
    assert list((tmp_path / "cache").rglob("config.json"))
    kept = (x for x in tmp_path.rglob("*") if x.is_file() and x.name != "report.json")
    assert not any(b"fake_tensor_unknown" in x.read_bytes() for x in kept)


def test_weights_are_downloaded_without_the_option_and_then_used_with_it(hub, tmp_path):
    source = """
from huggingface_hub import hf_hub_download

for folder in (None, "mine"):
    found = load_file(hf_hub_download("org/single", "model.safetensors", local_dir=folder))
    assert found["model.norm.weight"].sum().item() == 128
"""
    assert run(tmp_path, PRELUDE + source, variables=hub.variables).returncode == 0
    assert "placeholders" not in passes(tmp_path, source, variables=hub.variables).stderr
