import datasets
import trl

data = datasets.Dataset.from_dict({"text": ["The quick brown fox jumps over the lazy dog."] * 16})
arguments = trl.SFTConfig("out", max_steps=2, logging_steps=1)
assert (
    trl.SFTTrainer("distilbert/distilgpt2", arguments, train_dataset=data).train().global_step == 2
)
