"""Line charts, laid out as numbers for the page's SVG."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bert_jax.reporting.history import History, Series

WIDTH, HEIGHT = 360, 200
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 346, 8, 176
_MOST_POINTS = 300
_MOST_DOTS = 40
_PRETRAINING_SCORES = ("mlm_accuracy", "lm_accuracy", "nsp_accuracy")


class Line(NamedTuple):
    run: int
    style: str  # "trained", "held-out", "baseline" or "init".
    series: Series


class Chart(NamedTuple):
    title: str
    paths: list[tuple[Line, list[tuple[float, float, str]]]]  # A point is x, y and, for a dot, a tooltip.
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    restarts: list[tuple[int, float]]
    box: tuple[int, int, int, int] = (_LEFT, _RIGHT, _TOP, _BOTTOM)


def charts(runs: Sequence[History]) -> list[Chart]:
    def lines(keys: dict[str, str]) -> list[Line]:
        return [Line(n, style, run.series(key)) for n, run in enumerate(runs) for key, style in keys.items()]

    losses = lines(
        dict.fromkeys(("mlm_loss", "lm_loss"), "trained")
        | dict.fromkeys(("eval_mlm_loss", "eval_lm_loss"), "held-out")
        | {"eval_unigram_loss": "baseline", "eval_init_loss": "init"}
    )
    losses += [
        line for line in lines({"loss": "trained", "eval_loss": "held-out"}) if runs[line.run].metadata.head
    ]
    panels = {"Loss": losses}
    keys = [key for run in runs for line in run.lines for key in line]
    scored = [key.removeprefix("eval_baseline_") for key in keys if key.startswith("eval_baseline_")]
    for name in dict.fromkeys([*_PRETRAINING_SCORES, *scored]):
        title = f"Held-out {name.replace('_', ' ')}"
        panels[title] = lines({f"eval_{name}": "held-out", f"eval_baseline_{name}": "baseline"})
    for key in ("learning_rate", "gradient_norm", "tokens_per_second", "input_wait"):
        panels[key.replace("_", " ").capitalize()] = lines({key: "trained"})
    drawn = {title: [line for line in panel if line.series] for title, panel in panels.items()}
    return [_lay_out(title, panel, runs) for title, panel in drawn.items() if panel]


def _lay_out(title: str, lines: list[Line], runs: Sequence[History]) -> Chart:
    last = max(max(run.step for run in runs), 1)
    thinned = [
        [(0, line.series[0][1]), (last, line.series[0][1])]
        if line.style in ("baseline", "init") and len({value for _, value in line.series}) == 1
        else _thinned(line.series)
        for line in lines
    ]
    values = [value for series in thinned for _, value in series]
    y_ticks = _ticks(*((0, 1) if title == "Input wait" else (min(values), max(values))))

    def x(step: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * step / last, 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]), 1)

    paths = []
    for line, series in zip(lines, thinned, strict=True):
        dotted = len(series) == 1 or (line.style == "held-out" and len(series) <= _MOST_DOTS)
        paths.append((line, [(x(s), y(v), f"step {s:,}: {v:.4g}" * dotted) for s, v in series]))
    return Chart(
        title,
        paths,
        [(x(tick), _short(tick)) for tick in _ticks(0, last) if tick <= last and tick == round(tick)],
        [(y(tick), _short(tick)) for tick in y_ticks],
        [(n, x(step)) for n, run in enumerate(runs) for step in run.restarts if step <= last],
    )


def _thinned(series: Series) -> Series:
    """The means of neighbours, so that a page stays small however long the run."""
    groups = np.array_split(np.array(series), min(len(series), _MOST_POINTS))
    return [(int(group[-1, 0]), float(group[:, 1].mean())) for group in groups]


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that enclose both."""
    span = high - low if high - low > 1e-6 * abs(high) else abs(high) or 1
    unit = 10 ** math.floor(math.log10(span / 5))
    gap = next(unit * factor for factor in (1, 2, 5, 10, 20) if span / (unit * factor) <= 5)
    first = math.floor(low / gap)
    return [n * gap for n in range(first, max(math.ceil(high / gap), first + 1) + 1)]


def _short(number: float) -> str:
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(number) >= size:
            return f"{number / size:.4g}{letter}"
    return f"{number:.4g}"
