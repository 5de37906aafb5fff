import bitsandbytes as bnb
import torch

four = bnb.nn.Linear4bit(1024, 1024, compute_dtype=torch.half, quant_type="nf4")
eight = bnb.nn.Linear8bitLt(1024, 1024, has_fp16_weights=False)
model = torch.nn.Sequential(torch.nn.Linear(1024, 1024).half(), four, eight).cuda()
assert (four.weight.nbytes, eight.weight.nbytes) == (2**19, 2**20)
optimizer = bnb.optim.Adam8bit(model[0].parameters())
model(torch.randn(8, 1024, device="cuda", dtype=torch.half)).sum().backward()
optimizer.step()
