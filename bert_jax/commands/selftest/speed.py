"""Checks of the step's time, and that a host makes batches faster than its devices use them."""

import math
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bert_jax.commands.selftest.check import Check
from bert_jax.config import Config, load_config
from bert_jax.config.stages import Stage, stages
from bert_jax.data.demo import demo_json_lines
from bert_jax.data.preparation.api import prepare
from bert_jax.data.pretraining.batches import Batches
from bert_jax.data.pretraining.pipeline import batch_stream
from bert_jax.runs.train import build_train_step
from bert_jax.storage.files import as_path, write_text
from bert_jax.training.layout import layout_for
from bert_jax.training.timing import COMPARED, time_steps

_ROWS_PER_DEVICE = 16
_INPUT_TOKENS = 2**21


@dataclass
class Timing:
    """Filled in by `check_step_time`."""

    config: Config | None = None
    step_seconds: float | None = None
    tokens_per_second: float | None = None
    mfu: float | None = None


def check_step_time(devices: Sequence[Any], timing: Timing) -> Check:
    preset, seq_len = ("bert-tiny", 128) if devices[0].platform == "cpu" else ("bert-base", 512)
    rows = _ROWS_PER_DEVICE * len(devices)
    sizes = {"model.vocab_size": 30522, "data.seq_len": seq_len, "train.batch_size": rows, "train.phases": []}
    config = load_config(preset, sizes)
    layout, (stage,) = layout_for(config, devices), stages(config)
    train_step = build_train_step(config, layout, devices)
    seconds, figures = time_steps(train_step, stage, layout.microbatches[stage])
    timing.config, timing.step_seconds = config, seconds
    timing.tokens_per_second, timing.mfu = figures["tokens_per_second"], figures["mfu"]
    detail = f"{preset}, {rows} x {seq_len}: {1000 * seconds:,.1f} ms a step"
    detail += f", {timing.tokens_per_second:,.0f} tokens/s"
    detail += f", MFU {timing.mfu:.1%}" if timing.mfu else ", MFU unknown for this device"
    finite = all(math.isfinite(figures[name]) for name in COMPARED)
    return Check("speed", finite, detail + ("" if finite else "; the loss or gradient is not finite"))


def check_input(timing: Timing) -> Check:
    """Packs and masks the demo's text from a local disk, so the speed of a bucket is not part of it."""
    if timing.config is None or timing.tokens_per_second is None:
        return Check("input", False, "not run, as there is no step time to compare with")
    seq_len, rows = timing.config.data.seq_len, _ROWS_PER_DEVICE * jax.local_device_count()
    steps = max(_INPUT_TOKENS // (rows * seq_len), 2)
    with tempfile.TemporaryDirectory() as scratch:
        text = as_path(scratch) / "text.jsonl"
        write_text(text, demo_json_lines())
        corpus = prepare(text, text.with_name("corpus"), overrides={"tokenizer.vocab_size": 2000})
        stage = Stage(0, 0, steps + 1, seq_len, rows)
        batches = Batches([corpus.stream("train")], corpus.tokenizer, timing.config.objective, stage, 0)
        stream = batch_stream(batches, 0, np.arange(rows))
        started = time.perf_counter()
        made = sum(batch.tokens.ids.size for batch in stream) / (time.perf_counter() - started)
    used = timing.tokens_per_second / jax.process_count()
    return Check("input", made > used, f"a host makes {made:,.0f} tokens/s, and its devices use {used:,.0f}")
