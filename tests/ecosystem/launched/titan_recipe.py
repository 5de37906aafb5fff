"""torchtitan's own small Llama, on the tokenizer and the text of the test."""

from torchtitan.components.data.text_datasets import DATASETS
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan_recipes.tests.models.llama3 import llama3_debugmodel


def llama():
    DATASETS["c4_test"].source.load_dataset_kwargs["data_files"] = "data/train.jsonl"
    parallelism = ParallelismConfig(
        tensor_parallel_degree=2, pipeline_parallel_degree=2, num_pp_microbatches=2
    )
    config = llama3_debugmodel(parallelism=parallelism)
    config.hf_assets_path = "model"
    config.training.steps = 2
    assert config.model.local_compile_regions
    return config
