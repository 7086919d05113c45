"""`finetune`: from a model and labelled files to a run folder that holds the best epoch."""

import logging
import math
import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, cast

from bert_jax.config import Config, load_config
from bert_jax.config.loading import Overrides
from bert_jax.config.task import DevSet, SideBySide
from bert_jax.data.labelled.reading import Data
from bert_jax.data.readers.memory import paths_in, rereadable
from bert_jax.distributed import hosts
from bert_jax.distributed.devices import open_devices, select_platform
from bert_jax.errors import BertJaxError, InputError
from bert_jax.interop.loading import read_run
from bert_jax.pretrained import Pretrained, name_of
from bert_jax.progress import quietly
from bert_jax.run_folder.folder import FORMAT_VERSION, RunFolder
from bert_jax.run_folder.metrics import Callback
from bert_jax.runs.finetuning import dataset_for, finetune_in, starting_model
from bert_jax.runs.frozen_vectors import FrozenVectors
from bert_jax.runs.method import choose_method
from bert_jax.runs.open import open_run
from bert_jax.runs.origin import Origin
from bert_jax.runs.recipe import finetuning_config
from bert_jax.runs.request import Request, finetuning_request, folders_of_seeds
from bert_jax.runs.resume import stored_config
from bert_jax.runs.teacher import label, side_by_side
from bert_jax.storage.files import PathLike, as_files, as_path, write_json
from bert_jax.storage.own_files import SEEDS_FILE
from bert_jax.tasks.parts.dataset import Dataset
from bert_jax.tasks.parts.transfer_set import TransferSet
from bert_jax.tasks.task import task_named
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
    method: str = "full"  # How it was trained: linear, few_shot or full.
    # The dev scores of simpler models, as `bag_of_words`, `frozen_vectors` or `starting_model`.
    alternatives: dict[str, float] = field(default_factory=dict)
    side_by_side: SideBySide | None = None  # A student, of the first seed, and its teacher.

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
    teacher: Pretrained | PathLike | None = None,
    layers: int | None = None,
    extra_text: Data | None = None,
    overrides: Overrides = (),
    callbacks: Sequence[Callback] = (),
    platform: str = "auto",
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> FinetuneResult:
    """`task` is as in `--task`. `train`, `dev` and `extra_text` are paths, tables or lists of records.

    With no `init`, an encoder-decoder starts from random weights, as `config` describes it.
    With a `teacher`, the model learns what that gives for `train`, `extra_text` and variants of them. It is
    then cut from the teacher, unless there is an `init`. `layers` is how many layers it keeps.
    With no `dev`, a tenth of `train` is held out, or a classifier's few examples are cross-validated. A dev
    set of under 30 examples picks nothing, and the last step is the model.
    Each of `callbacks` gets every line of metrics.jsonl, and with several seeds its `seed`
    too. A run in `out` is resumed. It raises as `pretrain` does.
    """
    request = finetuning_request(
        task,
        name_of(init),
        config,
        overrides,
        epochs=epochs,
        lr=lr,
        batch_size=batch_size,
        teacher=name_of(teacher),
        layers=layers,
    )
    folders, callbacks = folders_of_seeds(out, request.config.seed, seeds), checked_callbacks(callbacks)
    paths, train = paths_in(train, strings_are_paths=True)
    dev_paths, dev = ([], None) if dev is None else paths_in(dev, strings_are_paths=True)
    request = request.with_settings({"data.paths": paths, "data.eval_paths": dev_paths})
    request, extra_text = _with_extra_text(request, extra_text)
    requests = {seed: request.with_settings({"seed": seed}) for seed in folders}
    cluster, platform = hosts.Cluster(coordinator, num_processes, process_id), select_platform(platform)
    with hosts.joined(cluster, platform, 60 * request.config.mesh.join_minutes), ExitStack() as locks:
        devices, train = open_devices(platform), rereadable(train)
        origin = Origin(request.config, init or teacher, teacher)
        with quietly():  # Each is compared again, once its folder is locked.
            begun = {seed: x for seed in folders if (x := stored_config(folders[seed], requests[seed]))}
        # All seeds share the config and the examples of one that has begun.
        earlier, stored = next(((folders[seed], x) for seed, x in begun.items()), (None, None))
        start = starting_model(request, stored, origin, train, list(folders.values()))
        if earlier and len(begun) < seeds:
            origin.check(earlier, is_finished=True)
        reading = stored or finetuning_config(request, start)
        dataset = dataset_for(reading, start, train, dev, earlier, origin, extra_text)
        shared = stored or finetuning_config(request, start, dataset)
        if task_named(task).settings.has_methods and not stored and not dataset.transfer:
            log.info("%s", choose_method(request.config, start, dataset))
        runs, finished, transfer_set = [], [], None
        for seed, folder in folders.items():
            run = open_run(folder, requests[seed], locks)
            resolved = run.stored or load_config(shared, {"seed": seed, "task.metric": dataset.metric})
            if dataset.dev_set.folds:  # Cross-validation scores only the finished model.
                resolved = load_config(resolved, {"eval.every_steps": resolved.train.steps})
            with_seed = [_with_seed(callback, seed) for callback in callbacks] if seeds > 1 else callbacks
            if dataset.transfer and not transfer_set:
                transfer_set = _transfer_set(earlier, origin, dataset, resolved, devices)
            scores = finetune_in(run, resolved, origin, start, dataset, devices, with_seed, transfer_set)
            runs.append({"seed": seed, "out": str(folder.path)} | scores)
            finished.append(run.is_finished)
        if not all(finished) and not dataset.transfer:
            _record_frozen_vectors(list(folders.values()), origin if stored else start, dataset)
        alternatives = hosts.on_leader(lambda: _alternatives(folder, dataset.metric))
        result = FinetuneResult(
            str(as_path(out)),
            dataset.metric,
            *_mean_and_std(runs),
            runs,
            dataset.dev_set,
            all(finished),
            shared.task.method or "full",
            alternatives,
            _side_by_side(next(iter(folders.values())), runs[0], origin, dataset),
        )
        if seeds > 1:
            hosts.on_leader(lambda: _write_summary(result))
    if result.metrics[result.metric] <= result.metrics.get(f"baseline_{result.metric}", -math.inf):
        log.warning(
            f"On the dev set, this model does no better than {dataset.evaluator.baseline.method}. Check the "
            "columns, or try more data, more --epochs or another --lr."
        )
    return result


def _with_extra_text(request: Request, given: Data | None) -> tuple[Request, Data | None]:
    """The request with the paths of the extra text, and that text as a reader takes it."""
    if given is None and not request.config.task.extra_text:
        return request, None
    if not request.config.task.teacher:
        raise InputError("--extra-text is for a teacher to label. Give a fine-tuned model as --teacher.")
    paths, data = paths_in(request.config.task.extra_text if given is None else given, strings_are_paths=True)
    return request.with_settings({"task.extra_text": paths}), as_files(paths) or data


def _transfer_set(
    earlier: RunFolder | None, origin: Origin, dataset: Dataset, config: Config, devices: Sequence[Any]
) -> TransferSet:
    """The teacher labels it once, for all seeds and all starts."""
    if earlier:
        return TransferSet.from_arrays(earlier.transfer_set(), dataset.data.label_format)
    return label(cast(Pretrained, origin.load("task.teacher")), dataset, config, devices)


def _side_by_side(
    folder: RunFolder, scores: dict[str, Any], origin: Origin, dataset: Dataset
) -> SideBySide | None:
    """None for a run that has no teacher, or has lost it since it stopped."""
    if not dataset.transfer:
        return None

    def record() -> None:
        if not folder.metadata().side_by_side and (teacher := origin.as_it_began("task.teacher", folder)):
            found = side_by_side(teacher, read_run(folder), scores[dataset.metric], dataset)
            folder.update_metadata(side_by_side=found)

    hosts.on_leader(record)
    return folder.metadata().side_by_side


def _record_frozen_vectors(folders: list[RunFolder], source: Origin | Pretrained, dataset: Dataset) -> None:
    """It comes last, so that it does not delay the model. A resumed run may have lost its start."""

    def record() -> None:
        start: Origin | Pretrained | None = source
        if isinstance(start, Origin):
            has_fingerprint = "init" in folders[0].metadata().loaded_fingerprints
            try:
                start = start.as_it_began("init", folders[0]) if has_fingerprint else None
            except BertJaxError:
                return
        if start and FrozenVectors.suits(start, dataset):
            scores = FrozenVectors(start, dataset).dev_scores()
            for folder in folders:
                folder.update_metadata(frozen_vectors=scores)

    if dataset.data.has_classes:
        hosts.on_leader(record)


def _alternatives(folder: RunFolder, metric: str) -> dict[str, float]:
    metadata = folder.metadata()
    if (words := metadata.bag_of_words.get(metric)) is not None:
        log.info(f"Word counts alone get a dev {metric} of {words:.4g}.")
    if (frozen := metadata.frozen_vectors.get(metric)) is not None:
        log.info(f"A linear model on frozen vectors gets a dev {metric} of {frozen:.4g}.")
    start = metadata.starting_model.get(metric)
    found = {"bag_of_words": words, "frozen_vectors": frozen, "starting_model": start}
    return {name: score for name, score in found.items() if score is not None}


def _with_seed(callback: Callback, seed: int) -> Callback:
    return lambda line: callback(line | {"seed": seed})


def _mean_and_std(runs: list[dict[str, Any]]) -> tuple[dict[str, float], dict[str, float]]:
    names = [x for x in runs[0] if x not in ("seed", "out", "step") and all(x in run for run in runs)]
    columns = {name: [run[name] for run in runs] for name in names}
    std = {name: statistics.stdev(scores) for name, scores in columns.items() if len(runs) > 1}
    return {name: statistics.mean(scores) for name, scores in columns.items()}, std


def _write_summary(result: FinetuneResult) -> None:
    """As a model, the folder means the first of its `runs`."""
    runs = sorted(result.runs, key=lambda run: -run[result.metric]) if result.dev_set.chooses else result.runs
    summary = {
        "runs": [as_path(run["out"]).name for run in runs],
        "mean": result.metrics,
        "spread": result.spread,
    }
    write_json(as_path(result.path) / SEEDS_FILE, {"format_version": FORMAT_VERSION} | summary)
