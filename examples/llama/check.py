"""Compares polygpu-llama with transformers on a GPU, and measures it.

Usage: check.py PATH_OF_POLYGPU_LLAMA

It makes checkpoints of two real shapes with random weights, so it downloads nothing.
"""

import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

SHAPES: dict[str, dict[str, Any]] = {
    "135M": {
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "vocab_size": 49152,
        "max_position_embeddings": 8192,
        "rope_parameters": {"rope_type": "default", "rope_theta": 100000.0},
    },
    "1B": {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "vocab_size": 128256,
        "max_position_embeddings": 131072,
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 500000.0,
            "factor": 32.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    },
}
ROUNDS = 3


def make(shape: dict[str, Any], folder: Path) -> Any:
    config = transformers.LlamaConfig(**shape, tie_word_embeddings=True, eos_token_id=None)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.uniform_(0.5, 1.5)
    model.save_pretrained(folder, max_shard_size="1GB")
    words = {f"t{index}": index for index in range(shape["vocab_size"])}
    tokenizer = Tokenizer(models.WordLevel(words, unk_token="t0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return model.eval()


def run(folder: Path, prompt: list[int], tokens: int, *more: str) -> str:
    text = " ".join(f"t{index}" for index in prompt)
    command = [sys.argv[1], "--model", str(folder), "--prompt", text]
    command += ["--tokens", str(tokens), *more]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stderr


def compare(name: str, model: Any, folder: Path) -> bool:
    """Ours may be half again as far from f32 as transformers' own bf16 is."""
    words, steps, file = model.config.vocab_size, 16, folder / "logits"
    prompt = torch.randint(words, (600,)).tolist()
    run(folder, prompt, steps, "--logits", str(file))
    ours = torch.frombuffer(bytearray(file.read_bytes()), dtype=torch.float32)
    ours = ours.view(steps, words).cuda()
    ids = torch.tensor([prompt + ours.argmax(1).tolist()[:-1]]).cuda()
    theirs = model(ids).logits[0, -steps:].float()
    exact = model.float()(ids).logits[0, -steps:]
    our_error, their_error = (
        float((logits - exact).norm() / exact.norm()) for logits in (ours, theirs)
    )
    print(f"{name}: logits are {our_error:.4f} from f32; in bf16, {their_error:.4f}")
    return our_error <= 1.5 * their_error


def measure(name: str, folder: Path) -> None:
    logs: dict[str, list[str]] = {"dependent": [], "chain": []}
    for _ in range(ROUNDS):
        for launches, more in (("dependent", []), ("chain", ["--chain"])):
            logs[launches].append(run(folder, list(range(16)), 256, *more))
    for launches, lines in logs.items():
        tokens, gigabytes, load = (
            statistics.median(map(float, re.findall(pattern, "".join(lines))))
            for pattern in (r"(\S+) tokens/s", r"(\S+) GB/s", r"loaded .* in (\S+) s")
        )
        print(f"{name}, {launches}: {tokens} tokens/s, {gigabytes} GB/s, load {load} s")


def bandwidth() -> float:
    """Of a copy within the device, counting what it reads and what it writes."""
    source = torch.empty(1 << 31, dtype=torch.uint8, device="cuda")
    target, rates = torch.empty_like(source), []
    for _ in range(9):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        target.copy_(source)
        end.record()
        end.synchronize()
        rates.append(2 * source.numel() / start.elapsed_time(end) / 1e6)
    return float(statistics.median(rates))


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    print(f"{torch.cuda.get_device_name()}: {bandwidth():.0f} GB/s")
    agrees = True
    for name, shape in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            agrees &= compare(name, make(shape, Path(folder)), Path(folder))
            measure(name, Path(folder))
    sys.exit(0 if agrees else "the logits differ by more than bf16 explains")


if __name__ == "__main__":
    main()
