"""Turns finished steps into metrics lines, the progress bar and log messages."""

import logging
import time
from collections.abc import Mapping
from typing import Any

from bert_jax.metrics import MetricsLog
from bert_jax.progress import progress_bar

log = logging.getLogger(__name__)

_BAR = "{desc} {percentage:3.0f}%|{bar}| step {n}/{total}{postfix}"
_NOT_LOGGED = ("tokens", "request", "skipped_in_a_row")


class Monitor:
    """Speed is over the steps since the last line, without the time spent compiling or evaluating."""

    def __init__(self, metrics: MetricsLog | None, start: int, steps: int, peak_flops: float | None) -> None:
        """`metrics` is None on all hosts but the leader."""
        self._metrics, self._peak_flops = metrics, peak_flops
        self._bar = progress_bar("training", steps, initial=start, bar_format=_BAR, disable=metrics is None)
        self._clock = time.perf_counter()
        self._seconds = self._waited = self._tokens = self._flops = 0.0
        self._latest: dict[str, float] = {}

    def restart_clock(self) -> None:
        self._clock = time.perf_counter()

    def waited_for_input(self, seconds: float) -> None:
        self._waited += seconds

    def finished_step(self, step: int, values: Mapping[str, Any], flops: float) -> None:
        now = time.perf_counter()
        self._seconds, self._clock = self._seconds + now - self._clock, now
        self._tokens += values["tokens"]
        self._flops += flops
        self._latest = {key: value for key, value in values.items() if key not in _NOT_LOGGED}
        if values["skipped_in_a_row"] and self._metrics:
            log.warning("The loss or gradient of step %d is not finite, so its update was skipped.", step)
        speed = self._tokens / self._seconds
        left = self._bar.format_interval((self._bar.total - step) * values["tokens"] / speed)
        self._bar.set_postfix_str(
            f"loss {values['loss']:.3f}, {speed:,.0f} tokens/s, {left} left", refresh=False
        )
        self._bar.update()

    def write_line(self, step: int, scores: Mapping[str, float] | None = None) -> None:
        line = dict(self._latest)
        if self._seconds:
            line["tokens_per_second"] = self._tokens / self._seconds
            line["input_wait"] = min(self._waited / self._seconds, 1.0)
            if self._peak_flops:
                line["mfu"] = self._flops / self._seconds / self._peak_flops
        self._seconds = self._waited = self._tokens = self._flops = 0.0
        line |= {f"eval_{name}": score for name, score in (scores or {}).items()}
        if self._metrics:
            self._metrics.write(step, line)
            if scores:
                log.info("step %s held out: %s", f"{step:,}", describe_scores(scores))

    def flush(self) -> None:
        if self._metrics:
            self._metrics.flush()

    def close(self) -> None:
        self._bar.close()
        self.flush()


def describe_scores(scores: Mapping[str, float]) -> str:
    if "mlm_loss" not in scores:
        return ", ".join(f"{name} {x:.4g}" for name, x in scores.items() if not name.startswith("baseline_"))
    text = f"MLM loss {scores['mlm_loss']:.3f}"
    if "unigram_loss" in scores:
        text += f" (word frequencies alone: {scores['unigram_loss']:.3f})"
    for name in ("mlm", "nsp"):
        if f"{name}_accuracy" in scores:
            text += f", {name.upper()} accuracy {scores[f'{name}_accuracy']:.1%}"
    if "rtd_loss" in scores:
        text += f", discriminator loss {scores['rtd_loss']:.3f}"
        text += f' (always "original": {scores["baseline_rtd_loss"]:.3f})'
    return text
