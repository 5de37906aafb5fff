"""Missing weights and packages, with the libraries that only these tests install."""

import diffusers

from tests.python_stub.command import run
from tests.python_stub.test_missing_weights import (
    passes,
    serve,
    variables_for,
    weights_under,
    without_weights,
)


def test_a_pipeline_loads_from_its_configs_or_from_the_hub(tmp_path_factory, tmp_path):
    root = tmp_path_factory.mktemp("models")
    unet = diffusers.UNet2DModel(
        sample_size=8,
        block_out_channels=(32, 64),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )
    pipeline = diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler())
    pipeline.save_pretrained(root / "single")
    pipeline.save_pretrained(root / "sharded", max_shard_size="1MB")
    for name in ("single", "sharded"):
        without_weights(root / name, tmp_path / name)
    source = f"""
from diffusers import DiffusionPipeline, UNet2DModel

for name in ("single", "sharded", "org/single", "org/sharded"):
    unet = UNet2DModel.from_pretrained(name, subfolder="unet")
    assert unknown(unet.parameters()) and unet.config._name_or_path == name
    pipeline = DiffusionPipeline.from_pretrained(name, torch_dtype=torch.float16).to("cuda")
    assert unknown(pipeline.unet.parameters()) and pipeline.unet.dtype == torch.float16
    assert pipeline.unet.num_parameters() == {unet.num_parameters()}
assert unknown(DiffusionPipeline.from_pretrained("single", variant="fp16").unet.parameters())
assert unknown(load_file("single/unet/diffusion_pytorch_model.safetensors").values())
"""
    with serve(root) as server:
        passes(tmp_path, source, variables=variables_for(server, tmp_path / "cache"))
        server.shutdown()
    assert server.largest < 200_000 and weights_under(tmp_path) == []


def test_libraries_that_probe_for_flash_attn_import_and_use_it(tmp_path):
    source = """
import accelerate, deepspeed, torch
from deepspeed.sequence import fpdt_layer
from diffusers.models.attention_dispatch import dispatch_attention_fn
from trl import SFTTrainer

assert fpdt_layer._flash_attn_forward is not None
q = torch.randn(1, 64, 4, 32, device="cuda", dtype=torch.bfloat16)
for backend in ("flash", "flash_varlen"):
    assert dispatch_attention_fn(q, q, q, backend=backend).shape == q.shape
"""
    result = run(tmp_path, source)
    assert result.returncode == 0 and "failed to import" not in result.stderr, result.stderr


def test_paged_optimizers_step_and_resume(tmp_path):
    source = """
import torch
from bitsandbytes import optim

for name in (name for name in dir(optim) if name.startswith("Paged")):
    weight = torch.nn.Parameter(torch.randn(1024, 1024, device="cuda"))
    optimizer = getattr(optim, name)([weight])
    for _ in range(2):
        weight.sum().backward()
        optimizer.step()
        torch.save(optimizer.state_dict(), "state.pt")
        optimizer.load_state_dict(torch.load("state.pt"))
    assert optimizer.state[weight]["state1"].is_cuda and optimizer.state[weight]["step"] == 2, name
"""
    result = run(tmp_path, source)
    assert result.returncode == 0, result.stderr
    assert "the state of a paged optimizer was counted as allocated" in result.stderr
