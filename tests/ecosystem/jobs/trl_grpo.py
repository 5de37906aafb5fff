import datasets
import trl


def brevity(completions, **_):
    return [-float(len(text)) for text in completions]


data = datasets.Dataset.from_dict({"prompt": ["The weather is", "Once upon a time there"] * 32})
arguments = trl.GRPOConfig(
    "out", max_steps=2, num_generations=4, max_completion_length=8, logging_steps=1
)
trainer = trl.GRPOTrainer("distilbert/distilgpt2", brevity, arguments, train_dataset=data)
assert trainer.train().global_step == 2
