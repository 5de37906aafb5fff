import diffusers
import torch
import transformers as hf

with torch.device("cuda"):
    blocks = {
        "down_block_types": ["DownEncoderBlock2D"] * 4,
        "up_block_types": ["UpDecoderBlock2D"] * 4,
    }
    vae = diffusers.AutoencoderKL(block_out_channels=(128, 256, 512, 512), **blocks)
    unet = diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=512)
    encoder = hf.CLIPTextModel(hf.CLIPTextConfig())
scheduler = diffusers.EulerDiscreteScheduler(steps_offset=1)
pipeline = diffusers.StableDiffusionPipeline(
    vae, encoder, None, unet, scheduler, None, None, requires_safety_checker=False
).to("cuda", torch.half)
prompt = encoder(torch.ones(1, 77, dtype=torch.long, device="cuda"))[0]
[image] = pipeline(
    prompt_embeds=prompt, negative_prompt_embeds=prompt, num_inference_steps=3
).images
assert image.size == (512, 512)
image.save("image.png")
