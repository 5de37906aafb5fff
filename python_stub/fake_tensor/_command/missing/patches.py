"""The patches for weights and packages that are missing."""

from ..._patching.lifetimes import COMMAND, Group
from ..._serialization import safetensors_files
from . import packages, paged_memory
from .weights import hub, loaders, with_option

# fmt: off
PATCHES = [
    Group(COMMAND, "With `--no-weights`, only the headers of weights are downloaded.", {
        "huggingface_hub.file_download:hf_hub_download": with_option(hub.download),
        "huggingface_hub.file_download:try_to_load_from_cache": with_option(hub.look_in_cache),
        "huggingface_hub._snapshot_download:snapshot_download": with_option(hub.download_snapshot),
    }),
    Group(COMMAND, "With `--no-weights`, a checkpoint that is not on disk has placeholders.", {
        "safetensors:safe_open": with_option(loaders.safe_open),
        "torch:load": with_option(loaders.torch_load),
        "transformers.modeling_utils:PreTrainedModel.from_pretrained":
            with_option(loaders.transformers_model),
        "transformers.modeling_utils:_get_resolved_checkpoint_files?":
            with_option(loaders.transformers_files),
        "diffusers.models.modeling_utils:ModelMixin.from_pretrained":
            with_option(loaders.diffusers_model),
        "diffusers.pipelines.pipeline_loading_utils:_identify_model_variants?":
            with_option(loaders.diffusers_variants),
    }),
    Group(COMMAND, "Placeholders also load from the bytes of a file.", {
        "safetensors.torch:load": safetensors_files.load,
    }),
    Group(COMMAND, "Hook: Dynamo traces the stand-ins for compiled packages.", {
        "torch._dynamo.trace_rules:": packages.show_to_dynamo,
    }),
    Group(COMMAND, "bitsandbytes asks CUDA for the managed memory of its paged optimizers.", {
        "bitsandbytes.functional:get_paged": paged_memory.allocate,
        "bitsandbytes.functional:fill": paged_memory.fill,
        "bitsandbytes.functional:prefetch_tensor": paged_memory.prefetch,
    }),
]
