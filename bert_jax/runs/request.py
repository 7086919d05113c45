"""What a command asks for, before any model or data has filled in the rest. Imports no JAX."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from bert_jax.config import Config, TaskConfig, load_config
from bert_jax.config.adaptation import AdaptConfig
from bert_jax.config.finetuning import check_seeds, finetuning_settings
from bert_jax.config.loading import Overrides, given_settings, parse_overrides, settings_of
from bert_jax.config.sections import MOST_STEPS
from bert_jax.config.task import OVERLAP
from bert_jax.errors import InputError
from bert_jax.run_folder.folder import RunFolder, StoredRequest, read_seeds
from bert_jax.runs.adaptation_recipe import CHOSEN
from bert_jax.storage.files import PathLike, as_path
from bert_jax.storage.own_files import SEEDS_FILE, is_seeds_summary
from bert_jax.storage.ownership import check_holds_no_model, check_output
from bert_jax.tasks.kinds import require_init

# Unless they are given, `finetune` takes these from its model and its data, and not from the schema.
_FROM_THE_RECIPE = (
    *("data.seq_len", "train.learning_rate", "train.warmup", "train.batch_size", "train.steps"),
    *("task.epochs", "task.metric", "eval.every_steps", "train.log_every", "checkpoint.keep"),
    *("task.method", "task.pooling_layer", "task.long_texts"),
)
# These describe the machine and where the files are, so each start takes them from its request.
OF_THIS_START = (
    *("mesh.", "speed.", "train.microbatches", "eval.batch_size", "eval.probe"),
    *("data.paths", "data.eval_paths", "task.extra_text", "tokenizer.source", "text.keep_whitespace"),
)
MAY_CHANGE = (
    *OF_THIS_START,
    # These change how a run is monitored, but not what it learns.
    *("eval.", "checkpoint.", "train.log_every", "train.max_skipped", "train.stall_minutes"),
    # What these lead to is compared by its fingerprint.
    *("text.", "task.text_column", "task.second_column", "task.label_column"),
)


@dataclass(frozen=True)
class Request:
    config: Config  # The preset, any file, --set and the flags.
    typed: Mapping[str, Any]  # Only --set and the flags.
    preset: str | None = None
    epochs: float | None = None  # Of pretraining, whose steps then follow from the text.
    hours: float | None = None  # Or from the measured speed.

    @property
    def is_finetuning(self) -> bool:
        return self.config.task.name is not None

    @property
    def is_timed(self) -> bool:
        """Whether hours give its length. `adapt` has a default for them, unless it is given steps."""
        return bool(self.hours) or (self.config.adapt.enabled and "train.steps" not in self.stored.settings)

    @cached_property
    def given(self) -> dict[str, Any]:
        return given_settings(self.config)

    @cached_property
    def known(self) -> dict[str, Any]:
        """What is given, and the defaults that no model or data will replace."""
        config, derived = self.config, ["model.vocab_size"]
        if config.inherits_architecture:
            derived += ["model."]
        if config.init or self.is_finetuning:
            derived += [f"objective.{name}" for name in config.objective.head_settings]
        if self.is_finetuning:
            derived += _FROM_THE_RECIPE
        if config.adapt.enabled:
            derived += CHOSEN
        settings = settings_of(config)
        known = {k: x for k, x in settings.items() if k in self.given or not k.startswith(tuple(derived))}
        if config.model.vocab_size is None:
            known.pop("model.vocab_size", None)
        if self.epochs or self.is_timed:
            del known["train.steps"]
        return known

    @cached_property
    def stored(self) -> StoredRequest:
        """It leaves out the preset's values, so that it stays the same when the preset changes."""
        preset = given_settings(load_config(self.preset)) if self.preset else {}
        keys = [key for key, x in self.given.items() if key not in self.typed and (key, x) in preset.items()]
        settings = {key: x for key, x in self.given.items() if key not in keys}
        return StoredRequest(
            preset=self.preset, preset_keys=keys, settings=settings, epochs=self.epochs, hours=self.hours
        )

    @property
    def inputs(self) -> list[str]:
        """The paths that it reads."""
        data = self.config.data
        return [*data.paths, *data.eval_paths, *filter(None, [self.config.tokenizer.source])]

    def with_settings(self, settings: Mapping[str, Any]) -> "Request":
        return replace(self, config=load_config(self.config, settings), typed={**self.typed, **settings})


def pretraining_request(
    config: Config, typed: Mapping[str, Any], epochs: float | None = None, hours: float | None = None
) -> Request:
    """Refuses flags of `pretrain` that do not go together."""
    lengths = {"--hours": hours, "--epochs": epochs, "--steps": typed.get("train.steps")}
    if len(named := [flag for flag, value in lengths.items() if value is not None]) > 1:
        raise InputError(f"Both {named[0]} and {named[1]} give the length of the run. Leave one out.")
    for flag, value in (("--hours", hours), ("--epochs", epochs)):
        if value is not None and not (isinstance(value, numbers.Real) and 0 < value < math.inf):
            raise InputError(f"{flag} is {value!r}, but it should be a number above 0.")
    _check_adaptation(config, epochs)
    if config.train.steps > MOST_STEPS:
        raise InputError(f"--steps is {config.train.steps:,}, but a run takes {MOST_STEPS:,} at most.")
    if config.eval.probe is None:
        if config.task != TaskConfig():
            raise InputError("The `task` settings are for `bert-jax finetune`. Leave them out, or run that.")
        if given := [key for key, x in typed.items() if key.startswith("eval.probe_") and x is not None]:
            raise InputError(f"{given[0]} is set, but there is no probe. Give its file as --probe.")
    elif config.task.name or config.task.epochs:
        raise InputError(
            "A probe takes --probe-task and eval.probe_steps. Leave out task.name and task.epochs."
        )
    elif config.task.teacher or config.task.layers or config.task.extra_text:
        raise InputError("A probe has no teacher, and keeps all layers. Leave out those `task` settings.")
    # The `task` settings describe the probe's file, and are no part of the run.
    without_task = config.model_copy(update={"task": TaskConfig()})
    return Request(without_task, typed, config.preset, epochs and float(epochs), hours and float(hours))


def _check_adaptation(config: Config, epochs: float | None) -> None:
    if not config.adapt.enabled:
        if config.adapt != AdaptConfig():
            raise InputError("The `adapt` settings are for `bert-jax adapt`. Leave them out, or run that.")
    elif not config.init or not config.data.paths:
        raise InputError("Adapting needs a model and some text. Give --init and --data.")
    elif epochs:
        raise InputError("Adapting picks its passes over the text. Give --hours in place of --epochs.")
    elif config.eval.probe == OVERLAP:
        raise InputError(
            f"--probe {OVERLAP} is for a model that is trained from scratch. Give a labelled file."
        )


def finetuning_request(
    task: str,
    init: str | None,
    config: Config | PathLike | None = None,
    overrides: Overrides = (),
    *,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    teacher: str | None = None,
    layers: int | None = None,
) -> Request:
    flags: dict[str, Any] = {"task.epochs": epochs, "train.learning_rate": lr, "train.batch_size": batch_size}
    flags |= {"task.teacher": teacher, "task.layers": layers}
    typed = parse_overrides(overrides) | {key: value for key, value in flags.items() if value is not None}
    asked = load_config(Config(), finetuning_settings(task, init, config, typed))
    require_init(asked)
    return Request(asked, typed, None if config is None else load_config(config, {"init": asked.init}).preset)


def folders_of_seeds(out: PathLike, first: int, count: int) -> dict[int, RunFolder]:
    """For each seed, the folder of its run. Refuses an `out` that holds something else."""
    check_seeds(count)
    path = as_path(out)
    if count == 1 and read_seeds(path):
        raise InputError(f"{path} holds the runs of several seeds. Give the same --seeds, or another --out.")
    if count > 1:
        if path.exists() and (not path.is_dir() or RunFolder(path).exists()):
            raise InputError(f"{path} is a file or a single run. Choose another --out for several seeds.")
        check_holds_no_model(path)
        check_output(path / SEEDS_FILE, is_seeds_summary)
    return {
        seed: RunFolder(path / f"seed-{seed}" if count > 1 else path) for seed in range(first, first + count)
    }
