"""A `modern-*` training step on one GPU, against transformers' ModernBERT under `torch.compile`.

    python benchmarks/gpu_step.py --seq-len 1024 --batch-size 32

Both sides train on full rows of random tokens, in bfloat16 with float32 weights, with clipping and AdamW.
Each is given its fastest setting: ours by `bert-jax bench`, and theirs by trying every attention that is
installed, with logits at all positions and at masked ones only. `--platform cpu` tries the script itself.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import time

import torch
from transformers import ModernBertConfig, ModernBertForMaskedLM

import bert_jax
from bert_jax.interop.families.bert import SIZES
from bert_jax.sizing.workload import vocab_size

ATTENTIONS = "flash_attention_3", "flash_attention_2", "flex_attention", "sdpa"
STEPS_TIMED_TOGETHER = 5


def ours(preset, settings, platform):
    """In a process of its own, since JAX keeps the GPU's memory."""
    flags = [f"--config={preset}", f"--platform={platform}", "--json"]
    flags += [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    (phase,) = json.loads(subprocess.check_output([sys.executable, "-m", "bert_jax", "bench", *flags]))[
        "phases"
    ]
    return next(variant for variant in phase["variants"] if variant["settings"] == phase["best"])


def theirs(config, attention, sparse, device):
    """Tokens a second."""
    fields = {their_key: getattr(config.model, key) for key, their_key in SIZES.items()}
    fields |= {f"{role}_token_id": 0 for role in ("pad", "bos", "eos", "cls", "sep")}
    fields["local_attention"] = config.model.local_window or config.model.max_positions
    fields["global_attn_every_n_layers"] = config.model.global_every if config.model.local_window else 1
    fields |= {"sparse_prediction": sparse, "attn_implementation": attention}
    model = ModernBertForMaskedLM(ModernBertConfig(**fields)).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), config.train.learning_rate, fused=True)
    ids = torch.randint(
        config.model.vocab_size, (config.train.batch_size, config.data.seq_len), device=device
    )
    labels = ids.where(torch.rand(ids.shape, device=device) < config.objective.mask_rate, -100)
    torch.compiler.reset()
    forward, seconds = torch.compile(model), []
    for _ in range(5):
        started = time.perf_counter()
        for _ in range(STEPS_TIMED_TOGETHER):
            with torch.autocast(device, torch.bfloat16):
                loss = forward(input_ids=ids, labels=labels).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), config.train.clip_norm)
            optimizer.step()
            optimizer.zero_grad()
        next(model.parameters()).sum().item()  # Waits for the device.
        seconds.append(time.perf_counter() - started)
    return STEPS_TIMED_TOGETHER * ids.numel() / statistics.median(seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--config", default="modern-base")
    parser.add_argument("--seq-len", type=int, default=128)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--attentions", nargs="+", choices=ATTENTIONS, default=ATTENTIONS)
    parser.add_argument("--platform", choices=["gpu", "cpu"], default="gpu")
    arguments = parser.parse_args()
    settings = {"data.seq_len": arguments.seq_len, "train.batch_size": arguments.batch_size}
    settings |= {"train.phases": [], "speed.precision": "bfloat16"}
    settings["model.vocab_size"] = vocab_size(bert_jax.load_config(arguments.config))
    config, device = (
        bert_jax.load_config(arguments.config, settings),
        arguments.platform.replace("gpu", "cuda"),
    )

    best, speeds = ours(arguments.config, settings, arguments.platform), []
    mfu = f"{best['mfu']:.1%}" if best["mfu"] else "unknown"
    print(f"bert-jax: {best['tokens_per_second']:,.0f} tokens/s, MFU {mfu}, with {best['settings']}")
    for attention, sparse in itertools.product(arguments.attentions, (False, True)):
        name = f"transformers, {attention}, logits at {'masked' if sparse else 'all'} positions"
        try:
            speeds.append(theirs(config, attention, sparse, device))
            print(f"{name}: {speeds[-1]:,.0f} tokens/s", flush=True)
        except (ImportError, ValueError, RuntimeError) as error:  # Not installed, or out of memory.
            print(f"{name} did not run: {str(error).splitlines()[0]}")
    print(f"Ours is {best['tokens_per_second'] / max(speeds):.2f}x the fastest.")


if __name__ == "__main__":
    main()
