"""`finetune`: from a model and labelled files to a run folder that holds the best epoch."""

import logging
import os
import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bert_jax.checkpoint import read_newest
from bert_jax.config import Config, load_config
from bert_jax.config.finetuning import MOST_SEEDS, finetuning_settings, starting_point
from bert_jax.config.loading import Overrides
from bert_jax.config.task import DevSet
from bert_jax.data.labelled.reading import Data
from bert_jax.data.readers.memory import paths_in, rereadable
from bert_jax.distributed import hosts
from bert_jax.distributed.devices import open_devices, select_platform
from bert_jax.errors import InputError
from bert_jax.interop.families import family_of
from bert_jax.pretrained import Pretrained
from bert_jax.run_folder.folder import FORMAT_VERSION, RunFolder, read_seeds
from bert_jax.run_folder.metrics import Callback, first_scored, read_metrics
from bert_jax.runs.finetuning.dataset import Dataset, read_dataset
from bert_jax.runs.finetuning.lost_text import with_target_characters
from bert_jax.runs.finetuning.origin import Origin, names_the_run, open_origin, with_miner
from bert_jax.runs.finetuning.recipe import finetuning_config, model_defaults
from bert_jax.runs.finetuning.run import run_finetuning
from bert_jax.runs.finetuning.scratch import preset_as_it_was, preset_name, untrained_model
from bert_jax.runs.setup import lock_folder
from bert_jax.storage.files import PathLike, as_path, write_json
from bert_jax.storage.own_files import SEEDS_FILE, is_seeds_summary
from bert_jax.storage.ownership import check_holds_no_model, check_output, check_run_folder
from bert_jax.training.monitor import checked_callbacks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FinetuneResult:
    """Can be passed wherever a model's path can."""

    path: str
    metric: str  # The one that chose the best epoch, if `dev_set.chooses`.
    metrics: dict[str, float]  # On the dev set; the mean, if there were several seeds.
    spread: dict[str, float]  # The standard deviation over the seeds; empty for one.
    runs: list[dict[str, Any]]  # For each seed: `seed`, `out`, the model's `step` and its scores.
    dev_set: DevSet  # Which set the scores come from, and whether it chose anything.
    already_finished: bool  # Whether `out` held all of this result, so that nothing was trained.

    def __fspath__(self) -> str:
        return self.path


def finetune(
    task: str,
    init: Pretrained | PathLike | None = None,
    *,
    train: Data,
    dev: Data | None = None,
    out: PathLike,
    config: Config | PathLike | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    seeds: int = 1,
    overrides: Overrides = (),
    callbacks: Sequence[Callback] = (),
    platform: str = "auto",
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> FinetuneResult:
    """`task` is a name that `--task` takes. `train` and `dev` are paths, tables or lists of records.

    With no `init`, an encoder-decoder starts from random weights, as `config` describes it.
    With no `dev`, a tenth of `train` is held out. A dev set of under 30 examples picks nothing, and the last
    step is the model. Each of `callbacks` gets every line of metrics.jsonl, and with several seeds its `seed`
    too. A run in `out` is resumed. It raises as `pretrain` does.
    """
    if not 1 <= seeds <= MOST_SEEDS:
        raise InputError(f"--seeds is {seeds}, but it should be at least 1 and at most {MOST_SEEDS:,}.")
    name = init.name if isinstance(init, Pretrained) else None if init is None else os.fspath(init)
    name, config = starting_point(name, config)
    settings_from = partial(
        finetuning_settings, task, name, overrides=overrides, epochs=epochs, lr=lr, batch_size=batch_size
    )
    settings, preset = settings_from(config), None if name else preset_name(config)
    first, callbacks = load_config(Config(), settings), checked_callbacks(callbacks)
    folders = _folders(out, range(first.seed, first.seed + seeds))
    for folder in folders.values():
        check_run_folder(folder.path, finetuning=True)
    if stored := preset_as_it_was(preset, folders[first.seed]):
        settings = settings_from(stored)
    settings["data.paths"], train = paths_in(train, strings_are_paths=True)
    settings["data.eval_paths"], dev = ([], None) if dev is None else paths_in(dev, strings_are_paths=True)
    cluster, platform = hosts.Cluster(coordinator, num_processes, process_id), select_platform(platform)
    with hosts.joined(cluster, platform, 60 * first.mesh.join_minutes), ExitStack() as locks:
        devices, train = open_devices(platform), rereadable(train)
        if init is None or name is None:
            origin = Origin(untrained_model(settings, train, folders[first.seed]), preset)
        else:
            origin = open_origin(init, settings, list(folders.values()))
            if origin.defaults and names_the_run(init, list(folders.values())):
                settings["init"] = folders[first.seed].config().init  # The run still comes from that model.
        start = origin.model
        unsized = finetuning_config(settings, start, defaults=origin.defaults)
        separators = family_of(unsized.model).separators  # It may be made sparse.
        start = replace(start, tokenizer=start.tokenizer.with_separators(separators))
        start = with_target_characters(start, unsized, train, folders[first.seed])
        dataset = read_dataset(unsized, start, train, dev, folders[first.seed])
        defaults = (
            model_defaults(start, task, unlabelled=dataset.unlabelled) | origin.defaults if name else {}
        )
        origin = with_miner(replace(origin, model=start, defaults=defaults), unsized.task.miner)
        runs, finished = [], []
        settings |= {"task.metric": dataset.metric} if dataset.metric != dataset.spec.metrics[0] else {}
        if not settings.get("task.metric"):
            dataset = replace(dataset, metric=_stored_metric(dataset, folders[first.seed]))
        for seed, folder in folders.items():
            resolved = finetuning_config(
                settings | {"seed": seed}, start, dataset.epoch_size, defaults=defaults
            )
            lock_folder(folder, locks, [*settings["data.paths"], *settings["data.eval_paths"]])
            own = [_with_seed(callback, seed) for callback in callbacks] if seeds > 1 else callbacks
            outcome = run_finetuning(resolved, origin, dataset, folder, devices, own)
            runs.append({"seed": seed, "out": str(folder.path)} | outcome.scores)
            finished.append(outcome.already_finished)
        result = FinetuneResult(
            str(as_path(out)), dataset.metric, *_mean_and_spread(runs), runs, dataset.dev_set, all(finished)
        )
        if (words := folder.metadata().bag_of_words.get(dataset.metric)) is not None:
            log.info(f"Word counts alone get a dev {dataset.metric} of {words:.4g}.")
        if seeds > 1:
            hosts.on_leader(lambda: _write_summary(result))
    if result.metrics[result.metric] <= result.metrics[f"baseline_{result.metric}"]:
        log.warning(
            f"On the dev set, this model does no better than {dataset.spec.baseline_method}. Check the "
            "columns, or try more data, more --epochs or another --lr."
        )
    return result


def _with_seed(callback: Callback, seed: int) -> Callback:
    return lambda line: callback(line | {"seed": seed})


def _folders(out: PathLike, seeds: range) -> dict[int, RunFolder]:
    path = as_path(out)
    if len(seeds) == 1:
        if read_seeds(path):
            raise InputError(
                f"{path} holds the runs of several seeds. Give the same --seeds, or another --out."
            )
        return {seeds[0]: RunFolder(path)}
    if path.exists() and (not path.is_dir() or RunFolder(path).exists()):
        raise InputError(f"{path} is a file or a single run. Choose another --out for several seeds.")
    check_holds_no_model(path)
    check_output(path / SEEDS_FILE, is_seeds_summary)
    return {seed: RunFolder(path / f"seed-{seed}") for seed in seeds}


def _stored_metric(dataset: Dataset, folder: RunFolder) -> str:
    """A run keeps the default metric that it began with."""
    lines = read_metrics(folder.path) if folder.exists() else []
    if folder.exists() and (best := read_newest(folder.best, ["scores"])):
        lines.append({f"eval_{name}": score for name, score in best.groups["scores"].items()})
    return first_scored(dataset.spec.metrics, lines)


def _mean_and_spread(runs: list[dict[str, Any]]) -> tuple[dict[str, float], dict[str, float]]:
    names = [x for x in runs[0] if x not in ("seed", "out", "step") and all(x in run for run in runs)]
    columns = {name: [run[name] for run in runs] for name in names}
    spread = {name: statistics.stdev(scores) for name, scores in columns.items() if len(runs) > 1}
    return {name: statistics.mean(scores) for name, scores in columns.items()}, spread


def _write_summary(result: FinetuneResult) -> None:
    """As a model, the folder means the first of its `runs`."""
    runs = sorted(result.runs, key=lambda run: -run[result.metric]) if result.dev_set.chooses else result.runs
    summary = {
        "runs": [as_path(run["out"]).name for run in runs],
        "mean": result.metrics,
        "spread": result.spread,
    }
    write_json(as_path(result.path) / SEEDS_FILE, {"format_version": FORMAT_VERSION} | summary)
