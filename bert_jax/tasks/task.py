"""A fine-tuning task is a record of parts. Each module of `tasks/finetuning` has one, as `TASK`."""

import importlib
import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bert_jax.config import Config, Head, load_config
from bert_jax.config.loading import settings_of
from bert_jax.config.task import TASK_NAMES
from bert_jax.data.readers import Data
from bert_jax.errors import InputError
from bert_jax.evaluation.evaluator import Evaluator
from bert_jax.pretrained import Pretrained
from bert_jax.progress import quietly
from bert_jax.tasks.parts.data import TaskData
from bert_jax.tasks.parts.model import TaskModel
from bert_jax.tasks.parts.transfer import Transfer

if TYPE_CHECKING:
    from bert_jax.tasks.parts.loss import TaskLoss


@dataclass(frozen=True)
class TaskSettings:
    keys: tuple[str, ...] = ()  # The config keys that it reads, and that other tasks refuse.
    seq_len: int = 512  # The default, if the model was trained on rows that long.
    batch_size: int = 32  # The default, if the dataset is large enough.
    usage: str = "predict {} --data YOUR_FILE"  # The command that uses its model.
    has_new_head: bool = True  # Or else its usual start can do the task already, and trains more gently.
    takes_encoder: bool = True  # Or else it needs a generative model.
    gains_from_case: bool = False  # `advise` then proposes no model that folds capitals.
    starts_from_embedder: bool = False  # `advise` then proposes a sentence embedder.

    @property
    def has_methods(self) -> bool:
        return "task.method" in self.keys


@dataclass(frozen=True, kw_only=True)
class Task:
    settings: TaskSettings = TaskSettings()
    data: type[TaskData]
    model: type[TaskModel]
    loss_name: str  # As "module:class".
    evaluator: type[Evaluator]
    transfer: type[Transfer] | None = None  # What a teacher labels, if the task can have one.

    @property
    def loss(self) -> "type[TaskLoss]":
        """It is imported on first use, since only training needs it, and it needs JAX."""
        return pkgutil.resolve_name(self.loss_name)


def task_named(name: str | None) -> Task:
    task: Task = importlib.import_module(f"bert_jax.tasks.finetuning.{name}").TASK
    return task


def model_of(head: Head) -> TaskModel:
    return task_named(head.task).model(head)


def teacher_head(model: Pretrained, task: str) -> Head:
    """The head under which a model does the task that it is to teach."""
    heads = {name: x.head_of(model, name) for name in TASK_NAMES if (x := task_named(name).transfer)}
    if task not in heads:
        raise InputError(f"--teacher is for {', '.join(heads)}, and not for {task}. Leave it out.")
    if (head := heads[task]) is None:
        others = " or ".join(name for name in heads if heads[name])
        raise InputError(
            f"{model.name} is not trained for --task {task}, so it cannot teach that. Fine-tune it first, "
            f"with --init in place of --teacher{f', or give --task {others}' * bool(others)}."
        )
    return head


def default_length(model: Pretrained, task: str | None) -> int:
    """Positions past those of a model's training may be untrained, so they are used only when asked for."""
    if model.head and model.head.task == task and model.head.seq_len:
        return model.head.seq_len
    if task and (declared := task_named(task).model.declared_length(model)):
        return declared
    usual = (task_named(task).settings if task else TaskSettings()).seq_len
    return model.trained_length if model.config.is_sparse else min(model.trained_length, usual)


def refuse_unused(config: Config, name: str) -> None:
    """Refuses the settings that only other tasks read."""
    refuse_unlabelled(config, name)
    usual, given, read = settings_of(Config()), settings_of(config), task_named(name).settings.keys
    for key in (key for other in TASK_NAMES for key in task_named(other).settings.keys):
        if key not in read and given[key] not in (usual[key], []):
            raise InputError(f"{key} has no effect on `finetune --task {name}`. Leave it out.")


def refuse_unlabelled(config: Config, name: str) -> None:
    if config.task.unlabelled and "task.unlabelled" not in task_named(name).settings.keys:
        raise InputError(f"task.unlabelled has no effect on {name}. Remove those rows instead.")


def untuned_head(model: Pretrained) -> Head:
    """The head under which an encoder-decoder is scored as it stands, since it needs no further layers."""
    return Head(task="seq2seq", generation=model.generation, start_token=model.config.start_token)


def head_from_hf(stored: dict[str, Any], name: str, exported_as: str | None = None) -> Head | None:
    """The head that a config.json describes. None if it is not fine-tuned, or is for no task of ours.

    `exported_as` is the task that an export from here recorded. It counts while config.json agrees with it.
    """
    architecture, problem_type = str((stored.get("architectures") or [""])[0]), stored.get("problem_type")
    named = stored.get("id2label") or {str(n): f"LABEL_{n}" for n in range(stored.get("num_labels", 2))}
    for task in sorted(TASK_NAMES, key=lambda task: task != exported_as):
        model = task_named(task).model
        outputs = len(named) if model.fixed_outputs is None else model.fixed_outputs
        agrees = task == exported_as and (problem_type, len(named)) == (model.hub.problem_type, outputs)
        is_for_task = agrees or model.accepts(problem_type, len(named))
        if is_for_task and architecture.endswith(model.hub.architecture):
            labels = tuple(named.get(str(n)) for n in range(outputs if model.fixed_outputs is None else 0))
            if None in labels or len(set(labels)) < len(labels):
                raise InputError(
                    f"id2label in the config.json of {name} does not name each class once. Correct it."
                )
            return Head(task=task, labels=labels)
    return None


def evident_task(file: Data, config: Config) -> str:
    """The one task that a labelled file is plainly for. Nearly any file suits search, so that is never it."""
    evident, errors = [], {}
    tests = {name: task_named(name).data.is_evident for name in TASK_NAMES}
    tests = {name: test for name, test in tests.items() if test is not TaskData.is_evident}
    for name, is_evident in tests.items():
        try:
            with quietly():
                examples = task_named(name).data.read(load_config(config, {"task.name": name}), file)
            if examples and is_evident(examples):
                evident.append(name)
        except InputError as error:
            errors[name] = error
    # Tagged words also read as a table of short texts, but such a table does not read as sentences.
    evident = [name for name in evident if task_named(name).model.head_kind != "sequence"] or evident
    if len(evident) == 1:
        return evident[0]
    first = next(iter(tests))
    if len(set(map(str, errors.values()))) == 1 and len(errors) == len(tests):
        raise errors[first]
    example = f" As a file for {first}: {errors[first]}" if first in errors and not evident else ""
    raise InputError(
        f"It is not clear which task {file} is for. Give --probe-task, one of: "
        f"{', '.join(evident or TASK_NAMES)}.{example}"
    )
