"""Pretrained models, loaded inside the mode and exported in half with a dynamic batch."""

import pytest
import torch
import transformers

from fake_tensor import FakeTensorMode, load_on_cpu

MODELS = {
    "openai-community/gpt2": (
        transformers.AutoModelForCausalLM,
        {"use_cache": False},
        lambda batch: torch.randint(50257, (batch, 8)),
    ),
    "microsoft/resnet-50": (
        transformers.AutoModelForImageClassification,
        {},
        lambda batch: torch.randn(batch, 3, 64, 64).half(),
    ),
}


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x).logits


@pytest.mark.parametrize("name", MODELS)
def test_the_archive_gives_the_original_outputs(name, tmp_path):
    loader, config, make_input = MODELS[name]
    try:
        original = loader.from_pretrained(name, **config).half()
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    with FakeTensorMode(), torch.no_grad():
        model = Logits(loader.from_pretrained(name, **config)).to("cuda").half()
        batch = torch.export.Dim("batch", min=2, max=64)
        program = torch.export.export(model, (make_input(2).cuda(),), dynamic_shapes=({0: batch},))
        torch.export.save(program, tmp_path / "model.pt2")

    on_cpu, x = load_on_cpu(tmp_path / "model.pt2"), make_input(3)
    for key, weight in Logits(original).state_dict().items():
        assert torch.equal(on_cpu.state_dict[key], weight), key
    with torch.no_grad():
        torch.testing.assert_close(on_cpu.module()(x), original(x).logits, rtol=1e-2, atol=1e-2)
