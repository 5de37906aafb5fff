"""Training frameworks, dry-run from their own launch lines and released packages."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
import transformers

GIB = 2**30
SCRIPTS = Path(__file__).with_name("launched")
TORCHRUN = "torchrun --standalone --local-addr 127.0.0.1"
LLAMAS = {
    "8B": dict(hidden_size=4096, intermediate_size=14336, num_hidden_layers=32),
    "70B": dict(hidden_size=8192, intermediate_size=28672, num_hidden_layers=80),
}


@pytest.fixture
def dry_run(tmp_path):
    """Runs a line in a folder with a tokenizer and some text, and gives the report."""
    words = ["<unk>", "<s>", "</s>", "rain", "falls", "on", "hills"]
    model = tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    special = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<unk>"}
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special)
    wrapped.save_pretrained(tmp_path / "model")
    (tmp_path / "data").mkdir()
    row = json.dumps({"text": "rain falls on hills " * 128})
    (tmp_path / "data/train.jsonl").write_text(f"{row}\n" * 512)

    def run(line):
        variables = {"HF_HUB_OFFLINE": "1", "HF_HOME": "cache", "PYTHONPATH": str(SCRIPTS)}
        command = [sys.executable, "-m", "fake_tensor", "--gpu", "H100", "--json", "report.json"]
        with open(tmp_path / "output.txt", "w") as output:
            process = subprocess.Popen(
                [*command, *line.split()],
                cwd=tmp_path,
                env=os.environ | variables,
                stdout=output,
                stderr=output,
            )
            _, status, usage = os.wait4(process.pid, 0)
        text = (tmp_path / "output.txt").read_text()
        assert status == 0, text[-9000:]
        print(text[text.rindex("Verdict:") :], f"Largest process: {usage.ru_maxrss >> 10} MiB")
        assert usage.ru_maxrss * 1024 < 4 * GIB
        report = json.loads((tmp_path / "report.json").read_text())
        assert report["verdict"] == "fits" and report["time"]["steps"] == 2
        return report

    return run


def save_llama_config(folder, size):
    """Gives the number of its parameters."""
    sizes = LLAMAS[size] | {"vocab_size": 128256, "num_key_value_heads": 8, "dtype": "bfloat16"}
    sizes["num_attention_heads"] = sizes["hidden_size"] // 128
    transformers.LlamaConfig(architectures=["LlamaForCausalLM"], **sizes).save_pretrained(folder)
    return int(size[:-1]) * 10**9


def ranks_of(report):
    return [each["rank"] for each in report["ranks"]]


def test_torchtitan_compiled_with_sharding_tensor_and_pipeline_parallelism(dry_run):
    line = "-m torchtitan.train --module titan_recipe --config llama"
    report = dry_run(f"torchrun --nproc-per-node 8 --nnodes 2 {line}")
    assert {rank // 8 for rank in ranks_of(report)} == {0, 1}


def test_megatron_core_with_a_distributed_checkpoint(dry_run):
    report = dry_run(f"{TORCHRUN} --nproc-per-node 4 {SCRIPTS / 'megatron_gpt.py'}")
    assert ranks_of(report) == [0, 1, 2, 3]


@pytest.mark.parametrize(("size", "nodes"), [("8B", 2), ("70B", 8)])
def test_accelerate_with_fsdp2(dry_run, tmp_path, size, nodes):
    parameters = save_llama_config(tmp_path / "model", size)
    line = f"""--no-weights accelerate launch --num_machines {nodes} --num_processes {8 * nodes}
        --machine_rank 0 --main_process_ip 127.0.0.1 --main_process_port 29500
        --mixed_precision bf16 --use_fsdp --fsdp_version 2 --fsdp_reshard_after_forward true
        --fsdp_auto_wrap_policy TRANSFORMER_BASED_WRAP {SCRIPTS / "accelerate_llama.py"}"""
    report = dry_run(line)
    # Weights, gradients and two moments, in float32.
    share = 16 * parameters / (8 * nodes)
    assert share < report["memory"][0]["peak_allocated"] < share + 20 * GIB
    assert report["host_memory"] > 2 * parameters


def test_deepspeed_zero3(dry_run):
    script = Path(__file__).with_name("jobs") / "deepspeed_zero3.py"
    report = dry_run(f"--max-steps 2 deepspeed --num_gpus 4 --master_addr 127.0.0.1 {script}")
    assert ranks_of(report) == [0, 1, 2, 3]


def test_trl_sft_with_lora(dry_run, tmp_path):
    parameters = save_llama_config(tmp_path / "model", "8B")
    line = """--devices 1 --no-weights trl sft --model_name_or_path model --dataset_name data
        --dtype bfloat16 --use_peft --output_dir out --max_steps 2 --report_to none"""
    at_peak = dry_run(line)["memory"][0]["at_peak"]
    assert at_peak["parameters"] == pytest.approx(2 * parameters, rel=0.01)


def test_litgpt_pretraining(dry_run, tmp_path):
    (tmp_path / "text").mkdir()
    for name in "ab":
        (tmp_path / f"text/{name}.txt").write_text("rain falls on hills " * 2**14)
    line = """--devices 2 --max-steps 2 litgpt pretrain pythia-160m --tokenizer_dir model
        --data TextFiles --data.train_data_path text --data.num_workers 1
        --train.global_batch_size 8 --train.lr_warmup_steps 1 --train.max_tokens 1000000
        --eval.max_iters 1 --logger_name csv"""
    assert ranks_of(dry_run(line)) == [0, 1]
