"""Turns finished steps into metrics lines, the progress bar and log messages."""

import logging
import time
from collections.abc import Iterable, Mapping
from typing import Any

from bert_jax.errors import InputError
from bert_jax.progress import progress_bar
from bert_jax.run_folder.metrics import Callback, MetricsLog
from bert_jax.training.loss import Loss

log = logging.getLogger(__name__)

_BAR = "{desc} {percentage:3.0f}%|{bar}| step {n}/{total}{postfix}"
_NOT_LOGGED = ("tokens", "request", "skipped_in_a_row")


def checked_callbacks(callbacks: Iterable[Callback]) -> list[Callback]:
    if not isinstance(callbacks, Iterable) or not all(map(callable, callbacks := list(callbacks))):
        raise InputError("`callbacks` should be a list of functions that each take a dict, such as [print].")
    return list(callbacks)


class Monitor:
    """Speed is over the steps since the last line, without the time spent compiling or evaluating."""

    def __init__(
        self,
        loss_def: Loss,
        metrics: MetricsLog | None,
        start: int,
        steps: int,
        peak_flops: float | None,
        callbacks: Iterable[Callback] = (),
    ) -> None:
        """`metrics` is None except in process 0."""
        self._loss_def, self._metrics, self._peak_flops = loss_def, metrics, peak_flops
        self._bar = progress_bar("training", steps, initial=start, bar_format=_BAR, disable=metrics is None)
        self._clock = time.perf_counter()
        self._seconds = self._waited = self._tokens = self._flops = 0.0
        self._latest: dict[str, float] = {}
        self._callbacks = list(callbacks)
        self.failure: Exception | None = None  # The first that a callback raised.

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
            written = self._metrics.write(step, line)
            if scores:
                log.info("step %s held out: %s", f"{step:,}", self._loss_def.describe_scores(scores))
            self._call_back(written)

    def _call_back(self, line: dict[str, Any]) -> None:
        """One that raises is not called again. The loop then saves, stops and raises its error."""
        for callback in list(self._callbacks):
            try:
                callback(dict(line))
            except Exception as error:
                self._callbacks.remove(callback)
                self.failure = self.failure or error

    def flush(self) -> None:
        if self._metrics:
            self._metrics.flush()

    def close(self) -> None:
        self._bar.close()
        self.flush()
