"""Real models at real sizes. Each entry builds one on the default device, and returns its step."""

import timm
import torch
import torch.nn.functional as F
import torchvision.models as vision
import transformers as hf
from torch import nn
from transformers import (  # noqa: F401  their code is loaded here, and not in each worker
    BertForMaskedLM,
    GPT2LMHeadModel,
    LlamaForCausalLM,
    MixtralForCausalLM,
    T5ForConditionalGeneration,
    WhisperForConditionalGeneration,
)

LLAMA_1B = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
LLAMA_1B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256}
LLAMA_8B = LLAMA_1B | {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
SMALL = LLAMA_1B | {"hidden_size": 1024, "intermediate_size": 3584, "num_hidden_layers": 6}
SMALL |= {"num_attention_heads": 16, "vocab_size": 32000}


def training(model, loss, amp=False, optimizer=torch.optim.AdamW, **options):
    optimizer = optimizer([p for p in model.parameters() if p.requires_grad], lr=1e-4, **options)

    def step():
        with torch.autocast("cuda", torch.bfloat16, enabled=amp):
            value = loss()
        value.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def inference(call):
    return torch.inference_mode()(call)


def labels(*sizes):
    return torch.zeros(sizes, dtype=torch.long)


def classifier(model, batch, size=224, layout=torch.contiguous_format, **options):
    model.to(memory_format=layout)
    images, truth = torch.randn(batch, 3, size, size).to(memory_format=layout), labels(batch)
    return training(model, lambda: F.cross_entropy(model(images), truth), **options)


def language(model, batch, length, checkpoint=False, **options):
    tokens = torch.randint(1000, (batch, length))
    inputs = {"input_ids": tokens, "labels": tokens}
    if checkpoint:
        model.gradient_checkpointing_enable()
        # Without a mask, the model reads its positions, which the null driver does not compute.
        inputs["attention_mask"] = torch.ones(batch, 1, length, length, dtype=torch.bool).tril()
    return training(model.train(), lambda: model(**inputs).loss, **options)


def causal(config, **options):
    return hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, **options)


def llama(sizes, **options):
    return causal(hf.LlamaConfig(**sizes), **options)


def regression(model, *sizes, pick=lambda output: output, **options):
    batch = torch.randn(sizes)
    return training(model, lambda: pick(model(batch)).square().mean(), **options)


def prefill():
    model, tokens = llama(LLAMA_1B).eval(), torch.randint(1000, (4, 8192))
    return inference(lambda: model(tokens, logits_to_keep=1))


def decoding():
    model, prompt = llama(SMALL).eval(), torch.randint(1000, (32, 512))

    def step():
        output = model(prompt, logits_to_keep=1)
        for _ in range(4):
            best = output.logits[:, -1].float().topk(50)
            token = best.indices.gather(1, best.values.softmax(-1).multinomial(1))
            output = model(token, past_key_values=output.past_key_values)

    return inference(step)


def top_p_sampling():
    logits = torch.randn(256, 128256)
    return inference(lambda: logits.sort(descending=True).values.softmax(-1).cumsum(-1))


def deeplab():
    model = vision.segmentation.deeplabv3_resnet50(weights=None, weights_backbone=None)
    images, truth = torch.randn(8, 3, 512, 512), labels(8, 512, 512)
    return training(model, lambda: F.cross_entropy(model(images)["out"], truth), amp=True)


def recommender():
    model = nn.ModuleList(nn.EmbeddingBag(200_000, 64) for _ in range(4))
    ids = torch.randint(1000, (16384, 100))
    return training(model, lambda: sum(bag(ids) for bag in model).sum(), optimizer=torch.optim.SGD)


def serving():
    model, images = vision.resnet50().eval().half(), torch.randn(1, 3, 224, 224).half()
    return inference(lambda: model(images))


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(512, 8, batch_first=True), 6)


def encoder_inference():
    model, batch = encoder().eval(), torch.randn(32, 512, 512)
    return inference(lambda: model(batch))


def whisper():
    model = WhisperForConditionalGeneration(hf.WhisperConfig())
    audio, text = torch.randn(8, 80, 3000), torch.randint(1000, (8, 128))

    def loss():
        logits = model(input_features=audio, decoder_input_ids=text).logits
        return F.cross_entropy(logits.flatten(0, 1), text.flatten())

    return training(model, loss, amp=True)


def autoencoder():
    def block(into, out):
        return nn.Sequential(nn.Conv2d(into, out, 3, padding=1), nn.GroupNorm(32, out), nn.SiLU())

    down = [block(3, 64), nn.MaxPool2d(2), block(64, 128), nn.AvgPool2d(2), block(128, 256)]
    up = [nn.Upsample(scale_factor=2), block(256, 128), nn.ConvTranspose2d(128, 64, 2, 2)]
    last = [nn.InstanceNorm2d(64), nn.ReflectionPad2d(1), nn.Conv2d(64, 12, 3), nn.PixelShuffle(2)]
    return regression(nn.Sequential(*down, *up, *last), 16, 3, 256, 256, amp=True)


def graph_network():
    model = nn.ModuleList(nn.Linear(128, 128) for _ in range(3))
    nodes, (source, target) = torch.randn(200_000, 128), torch.randint(200_000, (2, 2_000_000))

    def loss():
        x = nodes
        for layer in model:
            x = torch.zeros_like(x).index_add(0, target, layer(x)[source]).relu()
        return x.mean()

    return training(model, loss)


def spectrogram():
    model, window = nn.Conv1d(1, 1, 9), torch.hann_window(512)

    def magnitudes(audio):
        return torch.stft(audio[:, 0], 512, window=window, return_complex=True).abs()

    return regression(model, 32, 1, 160_000, pick=magnitudes)


NHWC = torch.channels_last
STEPS = {
    "resnet50": lambda: classifier(vision.resnet50(), 128, optimizer=torch.optim.SGD, momentum=0.9),
    "resnet50_amp_nhwc": lambda: classifier(vision.resnet50(), 128, layout=NHWC, amp=True),
    "resnet50_serving": serving,
    "vit_b_16": lambda: classifier(vision.vit_b_16(), 64, amp=True),
    "deeplab": deeplab,
    "gpt2": lambda: language(GPT2LMHeadModel(hf.GPT2Config()), 8, 1024, amp=True, fused=True),
    "bert": lambda: language(BertForMaskedLM(hf.BertConfig()), 16, 512),
    "llama_1b_eager": lambda: language(llama(LLAMA_1B, attn_implementation="eager"), 1, 2048),
    "llama_8b_checkpointed": lambda: language(llama(LLAMA_8B), 1, 4096, True, fused=True),
    "llama_prefill": prefill,
    "top_p_sampling": top_p_sampling,
    "recommender": recommender,
    "nn_encoder": lambda: regression(encoder(), 32, 512, 512),
    "nn_encoder_inference": encoder_inference,
    "llama_decoding": decoding,
    "t5": lambda: language(
        T5ForConditionalGeneration(hf.T5Config(decoder_start_token_id=0)), 16, 512, amp=True
    ),
    "mixtral": lambda: language(causal(hf.MixtralConfig(**SMALL)), 4, 1024),
    "whisper": whisper,
    "swin_t": lambda: classifier(vision.swin_t(), 64, amp=True),
    "convnext_tiny": lambda: classifier(vision.convnext_tiny(), 64, amp=True),
    "efficientnet_b0": lambda: classifier(vision.efficientnet_b0(), 64, layout=NHWC, amp=True),
    "mobilenet_v3": lambda: classifier(vision.mobilenet_v3_large(), 128),
    "densenet121": lambda: classifier(vision.densenet121(), 32, optimizer=torch.optim.RMSprop),
    "mixer_b16": lambda: classifier(timm.create_model("mixer_b16_224"), 32, amp=True),
    "r3d_18": lambda: regression(vision.video.r3d_18(), 8, 3, 16, 112, 112, amp=True),
    "autoencoder": autoencoder,
    "graph_network": graph_network,
    "spectrogram": spectrogram,
    "lstm": lambda: regression(nn.LSTM(512, 1024, 2), 256, 64, 512, pick=lambda output: output[0]),
}
