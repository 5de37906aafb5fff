import peft
import torch
import transformers as hf

data = [{"input_ids": torch.arange(32), "labels": torch.arange(32)}] * 32


def trainer(steps):
    base = hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM"))
    arguments = hf.TrainingArguments(
        "out", max_steps=steps, save_steps=2, save_total_limit=1, bf16=True, logging_steps=1
    )
    return hf.Trainer(model, arguments, train_dataset=data)


trainer(4).train()
resumed = trainer(6)
assert resumed.train(resume_from_checkpoint=True).global_step == 6
resumed.save_model()
