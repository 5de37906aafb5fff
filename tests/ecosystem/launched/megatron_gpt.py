"""Megatron-Core's GPT on two stages of two ranks, which saves its checkpoint and loads it again."""

import os

import torch

# Megatron-Core 0.16 names this function as it is imported, and torch 2.16 no longer has it.
vars(torch.jit).setdefault("script", lambda function: function)


def train():
    from megatron.core import dist_checkpointing, parallel_state, tensor_parallel
    from megatron.core.models.gpt import GPTModel
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
    from megatron.core.pipeline_parallel import get_forward_backward_func
    from megatron.core.transformer import TransformerConfig

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")
    parallel_state.initialize_model_parallel(2, 2)
    tensor_parallel.model_parallel_cuda_manual_seed(0)
    config = TransformerConfig(
        num_layers=4,
        hidden_size=1024,
        num_attention_heads=8,
        tensor_model_parallel_size=2,
        pipeline_model_parallel_size=2,
        pipeline_dtype=torch.float32,
    )
    gpt = GPTModel(
        config,
        get_gpt_layer_local_spec(),
        vocab_size=32000,
        max_sequence_length=512,
        pre_process=parallel_state.is_pipeline_first_stage(),
        post_process=parallel_state.is_pipeline_last_stage(),
    ).cuda()
    optimizer = torch.optim.Adam(gpt.parameters())

    def forward(_batches, model):
        tokens = torch.randint(32000, (2, 512)).cuda()
        positions = torch.arange(512, device="cuda").expand(2, -1)
        hidden = torch.ones(1, 1, 512, 512, dtype=torch.bool, device="cuda").triu(1)
        return model(tokens, positions, hidden, labels=tokens), lambda x: (x.mean(), {})

    for _ in range(2):
        optimizer.zero_grad()
        get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=None,
            model=gpt,
            num_microbatches=4,
            seq_length=512,
            micro_batch_size=2,
        )
        optimizer.step()

    os.makedirs("checkpoint", exist_ok=True)
    dist_checkpointing.save(gpt.sharded_state_dict(), "checkpoint")
    gpt.load_state_dict(dist_checkpointing.load(gpt.sharded_state_dict(), "checkpoint"))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    train()
