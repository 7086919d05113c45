"""Training steps and `generate` beside transformers, in float32 and in alternation on the same cores.

    python benchmarks/language_models.py multi30k/val.en --rounds 2 --steps 5

Both sides start from the released weights. A step has 8 rows of 128 tokens, the model's dropout, clipping
and AdamW. `generate` writes up to 32 tokens for each of 100 lines, from text to text; transformers gets
them sorted by length, at the faster of two batch sizes. Our first call, which compiles, is shown apart.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

import bert_jax
from bert_jax.config.stages import stages
from bert_jax.distributed.devices import open_devices
from bert_jax.runs.train import build_train_step
from bert_jax.training.layout import layout_for
from bert_jax.training.timing import random_batch

ROWS, LENGTH, LINES, NEW_TOKENS = 8, 128, 100, 32


def seconds(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def medians(functions, rounds):
    return map(statistics.median, zip(*([seconds(f) for f in functions] for _ in range(rounds)), strict=True))


def compare_steps(ours, theirs, rounds):
    settings = {"model": ours.config.model_dump(), "objective": ours.objective}
    config = bert_jax.load_config("continued", settings | {"data.seq_len": LENGTH, "train.batch_size": ROWS})
    devices = open_devices()
    train_step = build_train_step(config, layout_for(config, devices), devices)
    step, batch = train_step.lower(ROWS, LENGTH, 1).compile(), random_batch(train_step, stages(config)[0])
    state, optimizer = (
        train_step.initial_state(ours.params),
        torch.optim.AdamW(theirs.parameters(), 5e-5, fused=True),
    )
    ids, labels = (torch.tensor(x, dtype=torch.long) for x in (batch.tokens.ids, batch.labels))

    def our_step():
        nonlocal state
        state, metrics = step(state, batch, np.zeros(len(devices), np.int32))
        metrics["loss"].block_until_ready()

    def their_step():
        theirs(ids, labels=labels, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    theirs.train()
    our_step(), their_step()
    own, other = medians([our_step, their_step], rounds)
    print(f"  a step: {own:.2f} s against {other:.2f} s, {other / own:.2f} times as fast", flush=True)


def compare_generation(ours, theirs, lines, beams, rounds):
    is_causal = ours.config.causal
    tokenizer = AutoTokenizer.from_pretrained(ours.name, padding_side="left" if is_causal else "right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts = sorted((x if is_causal else f"translate English to German: {x}" for x in lines), key=len)

    def our_texts():
        return list(bert_jax.generate(ours, texts, beams=beams, max_new_tokens=NEW_TOKENS))

    def their_texts(size):
        for start in range(0, len(texts), size):
            inputs = tokenizer(texts[start : start + size], padding=True, return_tensors="pt")
            options = {
                "num_beams": beams,
                "max_new_tokens": NEW_TOKENS,
                "pad_token_id": tokenizer.pad_token_id,
            }
            tokenizer.batch_decode(theirs.generate(**inputs, **options), skip_special_tokens=True)

    first = seconds(our_texts)
    own, *others = medians([our_texts, lambda: their_texts(25), lambda: their_texts(LINES)], rounds)
    other = min(others)
    print(
        f"  {beams} beam(s): {own:.1f} s against {other:.1f} s, {other / own:.2f} times as fast; "
        f"{other / first:.2f} in the call that compiles",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("lines", type=Path)
    parser.add_argument("--models", nargs="+", default=["distilbert/distilgpt2", "google-t5/t5-small"])
    parser.add_argument("--beams", type=int, nargs="*", default=[1, 4])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=7)
    arguments = parser.parse_args()
    lines = arguments.lines.read_text().splitlines()[:LINES]
    for name in arguments.models:
        print(name)
        ours = bert_jax.load_model(name)
        theirs = (AutoModelForCausalLM if ours.config.causal else AutoModelForSeq2SeqLM).from_pretrained(name)
        for beams in arguments.beams:
            compare_generation(ours, theirs, lines, beams, arguments.rounds)
        if arguments.steps:
            compare_steps(ours, theirs, arguments.steps)


if __name__ == "__main__":
    main()
