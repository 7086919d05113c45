"""What the workers are to run: `pretrain`, `finetune` or `selftest`, each from the flags of `launch`."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bert_jax.config import Config, TaskConfig
from bert_jax.config.finetuning import check_seeds
from bert_jax.config.loading import Overrides, parse_overrides, settings_of, to_yaml_file
from bert_jax.config.tuning import DEFAULT_MINUTES, TUNED, check_minutes
from bert_jax.errors import InputError
from bert_jax.run_folder.folder import RunFolder
from bert_jax.runs.adaptation_recipe import DEFAULT_HOURS
from bert_jax.runs.branch import BranchRequest, asked_settings, branch_request
from bert_jax.runs.model_folders import split_step
from bert_jax.runs.request import Request, finetuning_request, folders_of_seeds, pretraining_request
from bert_jax.runs.resume import stored_config
from bert_jax.storage.files import PathLike, is_remote, path_list
from bert_jax.tpu.launcher.storage import explain_bucket_errors
from bert_jax.tpu.launcher.worker.tuning import SearchConfig

# A run that changes any other setting, such as its steps, keeps the result of its search.
_SHAPE_THE_STEP = (
    *(*TUNED, "speed.precision", "init", "adapt.", "model.", "objective.", "tokenizer."),
    *("data.seq_len", "train.batch_size", "train.phases", "train.optimizer"),
)


@dataclass(frozen=True)
class Workload:
    command: tuple[str, ...]  # Without --out, --config and --platform.
    settings: Config  # What the user set. `finetune` takes the rest from its model and its data.
    request: Request | None = None
    seeds: int = 1
    parent: str | None = None  # The run that it branches from.
    variables: dict[str, str] = field(default_factory=dict, repr=False)  # Of --env.
    search: SearchConfig | None = None  # Of --tune.

    @property
    def name(self) -> str:
        return self.command[0]

    @property
    def epochs(self) -> float | None:
        """Of pretraining, whose steps then follow from the text."""
        return self.request.epochs if self.request else None

    @property
    def hours(self) -> float | None:
        """Of pretraining, whose steps then follow from the speed that the workers measure."""
        return (self.request.hours or DEFAULT_HOURS) if self.request and self.request.is_timed else None

    @property
    def inputs(self) -> list[str]:
        """The files and corpora that the workers read."""
        data, probe = self.settings.data, self.settings.eval.probe
        sides = {"data.paths": data.paths, "data.eval_paths": data.eval_paths}
        if isinstance(self.request, BranchRequest):  # It has copies of what its parent made from raw text.
            copied = self.request.copied_text()
            sides = {key: tuple(x for x in paths if (key, x) not in copied) for key, paths in sides.items()}
        return [*sides["data.paths"], *sides["data.eval_paths"], *([probe] if probe else [])]

    @property
    def config_yaml(self) -> str:
        """The workers' --config."""
        return to_yaml_file(self.settings)

    def resumed(self) -> "Workload":
        """Once a run has a checkpoint, its architecture is the stored one, whatever was --set."""
        unset = tuple(word for word in self.command if not word.startswith("--set="))
        return replace(self, command=unset) if self.name == "pretrain" and not self.parent else self

    def tuned(self, minutes: bool | float, tpu: str, slices: int) -> "Workload":
        """With a search before it trains. `minutes` is its limit, or True for the default."""
        minutes = DEFAULT_MINUTES if minutes is True else minutes
        check_minutes(minutes, "--tune")
        if self.parent:
            raise InputError("A branch takes the speed settings of its parent. Leave out --tune.")
        if self.name != "pretrain" or not self.request:
            raise InputError("--tune is for pretraining, and --task fine-tunes. Leave one out.")
        # `bench` leaves alone what was --set, and takes an architecture as `pretrain` does.
        typed = {k: x for k, x in self.request.typed.items() if k in TUNED or k.startswith("model.")}
        settings = {k: x for k, x in settings_of(self.settings).items() if k.startswith(_SHAPE_THE_STEP)}
        digest = hashlib.sha256(json.dumps([settings, sorted(typed.keys() & TUNED)]).encode()).hexdigest()
        key = f"{slices}x{tpu}-{digest[:8]}"
        return replace(self, search=SearchConfig(key, float(minutes), tuple(_set_flags(typed))))

    def check_continues(self, out: str) -> None:
        """Refuses an `out` that holds another run, or other files that the run would overwrite."""
        if self.request and self.request.is_finetuning:
            for seed, folder in folders_of_seeds(out, self.settings.seed, self.seeds).items():
                stored_config(folder, self.request.with_settings({"seed": seed}))
        elif self.request:
            stored_config(RunFolder(out), self.request)


SELFTEST = Workload(("selftest",), Config())


def pretraining(
    settings: Config, typed: Mapping[str, Any], epochs: float | None = None, hours: float | None = None
) -> Workload:
    if settings.task != TaskConfig() and not settings.eval.probe:
        raise InputError("The `task` settings are for fine-tuning. Leave them out, or give --task.")
    request = pretraining_request(settings, typed, epochs, hours)
    # With --init, `pretrain` ignores a config file's architecture but obeys or refuses one that was --set.
    model = {key: x for key, x in typed.items() if key.startswith("model.")}
    length = [f"--{flag}={value}" for flag, value in (("epochs", epochs), ("hours", hours)) if value]
    return Workload(("pretrain", *length, *_set_flags(model if settings.init else {})), settings, request)


def branching(
    branch: PathLike,
    out: str | None,
    config: Config | PathLike | None,
    typed: Mapping[str, Any],
    epochs: float | None,
    hours: float | None,
) -> Workload:
    """The workers get the user's settings, and derive the rest. With no `out`, no bucket is opened."""
    name, (preset, asked) = split_step(branch)[0], asked_settings(config, typed)
    if not is_remote(name):
        raise InputError(
            f"The workers cannot see {name}. Copy it to a bucket with `gcloud storage cp --recursive`, "
            "and give that address."
        )
    flags = {"branch": os.fspath(branch), "config": preset, "epochs": epochs, "hours": hours}
    words = [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
    command = ("pretrain", *words, *_set_flags(asked))
    if out is None:
        return Workload(command, Config(), parent=name)
    with explain_bucket_errors(name):
        settings, request = branch_request(branch, RunFolder(out), config, typed, epochs, hours)
    return Workload(command, settings, request, parent=name)


def finetuning(
    task: str,
    init: PathLike | None,
    train: PathLike | Sequence[PathLike] | None,
    dev: PathLike | Sequence[PathLike] | None,
    epochs: float | None,
    seeds: int,
    overrides: Overrides,
    *,
    config: Config | PathLike | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
) -> Workload:
    if (init is None and config is None) or train is None:
        raise InputError("Fine-tuning needs a model and labelled data: give --init and --train.")
    check_seeds(seeds)
    if epochs is not None and not float(epochs).is_integer():
        raise InputError(f"--epochs is {epochs}, but fine-tuning takes a whole number.")
    init = None if init is None else os.fspath(init)
    files = {"train": path_list(train), "dev": path_list(dev or ())}
    epochs = None if epochs is None else int(epochs)
    request = finetuning_request(task, init, config, overrides, epochs=epochs, lr=lr, batch_size=batch_size)
    if request.config.task.teacher:
        raise InputError("`launch` takes no task.teacher. Run `bert-jax finetune --teacher` on one machine.")
    chosen = request.given
    request = request.with_settings({"data.paths": files["train"], "data.eval_paths": files["dev"]})
    flags: list[tuple[str, object]] = [("task", task), ("init", init)]
    flags += [(flag, path) for flag, paths in files.items() for path in paths]
    flags += [("epochs", epochs), ("seeds", seeds), ("lr", lr), ("batch-size", batch_size)]
    words = [f"--{flag}={value}" for flag, value in flags if value is not None]
    if config is not None:  # The workers cannot see the file.
        overrides = {key: value for key, value in chosen.items() if key not in ("task.name", "init")}
    return Workload(("finetune", *words, *_set_flags(overrides)), request.config, request, seeds)


def given_flags(flags: Mapping[str, object]) -> list[str]:
    return [f"--{flag}" for flag, value in flags.items() if value not in (None, (), [])]


def _set_flags(overrides: Overrides) -> list[str]:
    if isinstance(overrides, Mapping):
        overrides = [
            f"{k}={json.dumps(x, ensure_ascii=False)}" for k, x in parse_overrides(overrides).items()
        ]
    return [f"--set={text}" for text in ([overrides] if isinstance(overrides, str) else overrides)]
