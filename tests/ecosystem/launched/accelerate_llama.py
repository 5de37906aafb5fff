import accelerate
import torch
import transformers

accelerator = accelerate.Accelerator()
model = transformers.AutoModelForCausalLM.from_pretrained("model")
model.gradient_checkpointing_enable()
model, optimizer = accelerator.prepare(model.train(), torch.optim.AdamW(model.parameters()))
for _ in range(2):
    tokens = torch.randint(1000, (1, 2048)).to(accelerator.device)
    accelerator.backward(model(tokens, labels=tokens).loss)
    optimizer.step()
    optimizer.zero_grad()
accelerator.end_training()
