"""`finetune`: from a model and labelled files to a run folder that holds the best epoch."""

import logging
import os
import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from bert_jax import hosts
from bert_jax.checkpoint import list_steps
from bert_jax.config import load_config
from bert_jax.config.loading import Overrides, parse_overrides
from bert_jax.devices import open_devices, select_platform
from bert_jax.downstream.reading import Data
from bert_jax.errors import InputError
from bert_jax.files import PathLike, as_path, write_json
from bert_jax.interop.loading import load_model
from bert_jax.pretrained import Pretrained
from bert_jax.run_folder import FORMAT_VERSION, SEEDS_FILE, RunFolder
from bert_jax.runs.finetuning.dataset import read_dataset
from bert_jax.runs.finetuning.recipe import config_for_data, config_for_model, first_config
from bert_jax.runs.finetuning.run import run_finetuning
from bert_jax.runs.opening import hold

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FinetuneResult:
    """It can stand for its folder wherever a model is asked for."""

    path: str
    metric: str  # That chose the best epoch.
    metrics: dict[str, float]  # On the dev set; the mean, if there were several seeds.
    spread: dict[str, float]  # The standard deviation over the seeds; empty for one.
    runs: list[dict[str, Any]]  # For each seed: `seed`, `out`, the best `step` and its scores.

    def __fspath__(self) -> str:
        return self.path


def finetune(
    task: str,
    init: Pretrained | PathLike,
    *,
    train: Data,
    dev: Data,
    out: PathLike,
    epochs: int | None = None,
    seeds: int = 1,
    overrides: Overrides = (),
    platform: str = "auto",
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> FinetuneResult:
    """`task` is classify, regress, qa or tag. `train` and `dev` are paths, or lists of records.

    A run in `out` is resumed. It raises as `pretrain` does.
    """
    if seeds < 1:
        raise InputError(f"--seeds is {seeds}, but it should be at least 1.")
    name = init.name if isinstance(init, Pretrained) else os.fspath(init)
    settings = parse_overrides(overrides) | {"task.name": task, "init": name}
    settings |= {} if epochs is None else {"task.epochs": epochs}
    first = first_config(settings)
    settings |= {"data.paths": _paths(train), "data.eval_paths": _paths(dev)}
    folders = _folders(out, range(first.seed, first.seed + seeds))
    cluster, platform = hosts.Cluster(coordinator, num_processes, process_id), select_platform(platform)
    with hosts.joined(cluster, platform, 60 * first.mesh.join_minutes), ExitStack() as locks:
        devices = open_devices(platform)
        start = _starting_model(init, list(folders.values()))
        config = config_for_model(settings, start)
        dataset = read_dataset(config, start, train, dev)
        config, runs = config_for_data(config, settings, len(dataset.train.all_windows)), []
        for seed, folder in folders.items():
            hold(folder, locks)
            scores = run_finetuning(load_config(config, {"seed": seed}), start, dataset, folder, devices)
            runs.append({"seed": seed, "out": str(folder.path)} | scores)
        result = _summary(str(as_path(out)), dataset.metric, runs)
        if seeds > 1:
            hosts.on_leader(lambda: _write_summary(result))
    if result.metrics[result.metric] <= result.metrics[f"baseline_{result.metric}"]:
        log.warning(
            "This model does no better than one that ignores its input. "
            "Check the columns, or try more --epochs or another train.learning_rate."
        )
    return result


def _paths(data: Data) -> list[str]:
    if isinstance(data, str | os.PathLike):
        return [os.fspath(data)]
    return [os.fspath(x) for x in data if isinstance(x, os.PathLike)] if isinstance(data, Sequence) else []


def _folders(out: PathLike, seeds: range) -> dict[int, RunFolder]:
    path = as_path(out)
    if len(seeds) == 1:
        if path.is_dir() and (path / SEEDS_FILE).exists():
            raise InputError(
                f"{path} holds the runs of several seeds. Give the same --seeds, or another --out."
            )
        return {seeds[0]: RunFolder(path)}
    if path.exists() and (not path.is_dir() or RunFolder(path).exists()):
        raise InputError(f"{path} is a file or a single run. Choose another --out for several seeds.")
    return {seed: RunFolder(path / f"seed-{seed}") for seed in seeds}


def _starting_model(init: Pretrained | PathLike, folders: list[RunFolder]) -> Pretrained:
    """Runs that are all under way need only their own files, even if `init` has since changed or gone."""
    if all(folder.exists() and folder.facts().head and list_steps(folder.checkpoints) for folder in folders):
        return load_model(folders[0].path)
    return load_model(init)


def _summary(path: str, metric: str, runs: list[dict[str, Any]]) -> FinetuneResult:
    columns = {name: [run[name] for run in runs] for name in runs[0] if name not in ("seed", "out", "step")}
    spread = {name: statistics.stdev(scores) for name, scores in columns.items() if len(runs) > 1}
    return FinetuneResult(path, metric, {n: statistics.mean(x) for n, x in columns.items()}, spread, runs)


def _write_summary(result: FinetuneResult) -> None:
    ranked = sorted(result.runs, key=lambda run: -run[result.metric])
    summary = {
        "runs": [as_path(run["out"]).name for run in ranked],
        "mean": result.metrics,
        "spread": result.spread,
    }
    write_json(as_path(result.path) / SEEDS_FILE, {"format_version": FORMAT_VERSION} | summary)
