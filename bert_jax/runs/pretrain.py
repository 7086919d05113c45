"""`pretrain`: from text to a run folder with checkpoints."""

import logging
import math
import pathlib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from bert_jax import hosts
from bert_jax.config import Config, TaskConfig
from bert_jax.config.loading import Overrides, default_preset, parse_overrides, pretraining_config
from bert_jax.devices import open_devices, select_platform
from bert_jax.errors import InputError
from bert_jax.files import PathLike
from bert_jax.interop.families import exact_family
from bert_jax.metrics import read_metrics
from bert_jax.run_folder import RunFolder
from bert_jax.runs.assembly import layout_for
from bert_jax.runs.ending import check_finished
from bert_jax.runs.opening import check_hosts_agree, hold, open_run, resolve_model
from bert_jax.runs.pretraining_loop import build_loop
from bert_jax.training.loop import Ending, Loop

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunResult:
    """A finished run. It can stand for its folder wherever a model is asked for."""

    path: str
    step: int
    metrics: dict[str, float]  # The last line of metrics.jsonl.

    def __fspath__(self) -> str:
        return self.path


def pretrain(
    config: Config | PathLike | None = None,
    *,
    data: PathLike | Sequence[PathLike] = (),
    eval_data: PathLike | Sequence[PathLike] = (),
    tokenizer: PathLike | None = None,
    init: PathLike | None = None,
    teacher: PathLike | None = None,
    out: PathLike | None = None,
    steps: int | None = None,
    overrides: Overrides = (),
    platform: str = "auto",
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> RunResult:
    """Trains to the last step, resuming the run in `out` if there is one.

    Raises InputError for bad input, DivergedError, or ResumableError after a save on Ctrl-C or SIGTERM.
    With several processes, any other failure ends them all at once.
    """
    overrides = parse_overrides(overrides)
    settings = pretraining_config(
        config,
        overrides,
        data=data,
        eval_data=eval_data,
        tokenizer=tokenizer,
        init=init,
        teacher=teacher,
        steps=steps,
    )
    if settings.task != TaskConfig():
        raise InputError("The `task` settings are for `bert-jax finetune`. Leave them out, or run that.")
    folder = RunFolder(out or _default_out(config, settings))
    cluster = hosts.Cluster(coordinator, num_processes, process_id)
    platform = select_platform(platform)
    with hosts.joined(cluster, platform, 60 * settings.mesh.join_minutes), ExitStack() as lock:
        devices = open_devices(platform)
        hold(folder, lock)
        check_hosts_agree(settings, folder)
        settings, origins = resolve_model(settings, folder, overrides)
        _check_before_preparing(settings, devices)
        loop = build_loop(open_run(settings, folder, origins), devices)
        ending = loop.run() if loop.step < settings.train.steps else Ending.FINISHED
    check_finished(ending, loop, folder)
    return _conclude(loop, folder)


def _default_out(config: Config | PathLike | None, settings: Config) -> str:
    if config is None:
        return f"runs/{default_preset(settings.init, settings.objective.teacher)}"
    return f"runs/{'custom' if isinstance(config, Config) else pathlib.PurePath(config).stem}"


def _check_before_preparing(config: Config, devices: Sequence[Any]) -> None:
    """What can be known now, since preparing a corpus may take hours."""
    layout_for(config, devices)
    if config.objective.pairs != "none" and config.model.type_vocab_size == 1:
        raise InputError("Sentence pairs need model.type_vocab_size=2. Set that, or objective.pairs=none.")
    if config.data.weights and not config.data.paths:
        raise InputError("data.weights is set, but there is no --data. Give one path for each weight.")
    try:
        exact_family(config.model, config.objective.pairs)
    except InputError as error:
        log.warning("This run cannot be exported to transformers. %s", error)


def _conclude(loop: Loop, folder: RunFolder) -> RunResult:
    lines = read_metrics(folder.path)
    last = lines[-1] if lines else {}
    if last.get("eval_rtd_loss", 0) >= last.get("eval_baseline_rtd_loss", math.inf):
        log.warning('This discriminator does no better than always answering "original". Train for longer.')
    elif last.get("eval_mlm_loss", 0) >= last.get("eval_unigram_loss", math.inf):
        log.warning(
            "This model predicts held-out text no better than word frequencies do. "
            "Train for longer, or try another train.learning_rate."
        )
    return RunResult(str(folder.path), loop.step, last)
