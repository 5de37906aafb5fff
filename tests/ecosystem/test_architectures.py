"""Each of transformers' architectures that runs on the real CPU runs on fake cuda, and backward."""

import copy
import inspect
import re

import pytest
import torch
import transformers as hf
from torch.utils._pytree import tree_leaves
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

from fake_tensor import FakeTensorMode

pytestmark = pytest.mark.filterwarnings("ignore")
MOST_PARAMETERS = 40e6
# The most that a setting may be, by a pattern for its name.
LIMITS = {
    r"(num|n)_(\w+_)?layers?|(en|de)coder_layers": 2,
    r"(\w+_)?intermediate_size|d_ff|(\w+_)?ffn_dim|ffn_hidden_size": 64,
    r"(num|n)_(local_|routed_)?experts": 8,
    r"vocab_size": 512,
    r"(pad|bos|eos)_token_id": 1,
}
NARROW = {"hidden_size": 128, "num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 32}


def shrink(config, narrows):
    for name, value in list(vars(config).items()):
        limit = next((n for pattern, n in LIMITS.items() if re.fullmatch(pattern, name)), None)
        if isinstance(value, hf.PreTrainedConfig):
            shrink(value, narrows)
        elif type(value) is int and (limit or (narrows and name in NARROW)):
            setattr(config, name, min(value, limit or NARROW[name]))
        elif name.endswith("layer_types") and value:
            setattr(config, name, value[-2:])
    return config


def inputs_for(model):
    size = getattr(model.config, "image_size", 224)
    takes = inspect.signature(model.forward).parameters
    main = model.main_input_name
    inputs = {
        "input_ids": torch.randint(3, 20, (2, 16)),
        "pixel_values": torch.randn(
            2,
            getattr(model.config, "num_channels", 3),
            *([size] * 2 if type(size) is int else size),
        ),
        "input_values": torch.randn(2, 4000),
    }
    chosen = {main: inputs[main]}
    if model.config.is_encoder_decoder and "decoder_input_ids" in takes:
        chosen["decoder_input_ids"] = inputs["input_ids"]
    return chosen


def step(model, inputs):
    outputs = [x for x in tree_leaves(dict(model(**inputs))) if isinstance(x, torch.Tensor)]
    trained = [x for x in outputs if x.requires_grad]
    if trained:
        trained[0].float().sum().backward()
    return [(x.dim(), x.dtype) for x in outputs]


def on_the_cpu(name):
    """A small model, its inputs and what it returns, or nothing if no small one runs."""
    for narrows in (False, True):
        try:
            config = shrink(hf.AutoConfig.for_model(name), narrows)
            with torch.device("meta"):
                size = hf.AutoModel.from_config(config).num_parameters()
            if size < MOST_PARAMETERS:
                model = hf.AutoModel.from_config(config).eval()
                inputs = inputs_for(model)
                return model, inputs, step(model, inputs)
        except Exception:
            continue
    return None


@pytest.mark.parametrize("name", sorted(MODEL_MAPPING_NAMES))
def test_the_architecture_runs(name, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    found = on_the_cpu(name)
    if found is None:
        pytest.skip("no small model of it runs on the CPU with these inputs")
    model, inputs, expected = found
    # With unknown weights, all that depends on values is assumed.
    with FakeTensorMode(unknown_values="assume"):
        with torch.device("cuda"):
            fake = hf.AutoModel.from_config(copy.deepcopy(model.config)).cuda().eval()
        assert step(fake, {key: x.cuda() for key, x in inputs.items()}) == expected
