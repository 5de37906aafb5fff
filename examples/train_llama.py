"""An ordinary training script, to try the command on. It does not import fake_tensor.

fake-tensor --gpu H100 --devices 1 examples/train_llama.py --tokens 2048
"""

import argparse

import torch
from transformers import LlamaConfig, LlamaForCausalLM

parser = argparse.ArgumentParser(description="Trains Llama-3 8B in bfloat16 with AdamW.")
parser.add_argument("--tokens", type=int, default=2048, help="the length of the one sequence")
parser.add_argument("--fused", action="store_true", help="use the fused optimizer")
options = parser.parse_args()

config = LlamaConfig(
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
    vocab_size=128256,
    max_position_embeddings=8192,
    use_cache=False,
)
torch.set_default_dtype(torch.bfloat16)
with torch.device("cuda"):
    model = LlamaForCausalLM(config)
optimizer = torch.optim.AdamW(model.parameters(), fused=options.fused or None)

# The optimizer's state appears in the first step, so only the second shows the real peak.
for step in range(2):
    tokens = torch.randint(config.vocab_size, (1, options.tokens)).cuda()
    loss = model(tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item():.3f}")

torch.save(model.state_dict(), "llama.pt")
