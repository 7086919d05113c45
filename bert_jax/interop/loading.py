"""Opens any model that users can name: a run, an export or a Hub model."""

import dataclasses
import logging
import os
from typing import TYPE_CHECKING, Any

from bert_jax.errors import InputError
from bert_jax.installs import needing
from bert_jax.interop.caveats import caveats
from bert_jax.interop.families import check_supported, family_of
from bert_jax.interop.formats import FORMATS
from bert_jax.interop.kinds import with_inherited
from bert_jax.interop.privacy import last_part
from bert_jax.pretrained import GENERATOR, SHARED, Pretrained
from bert_jax.run_folder.folder import RunFolder, runs_in, seed_runs
from bert_jax.run_folder.metrics import read_metrics
from bert_jax.storage.checkpoints import list_steps
from bert_jax.storage.files import Path, PathLike
from bert_jax.storage.locate import ONNX_FILES, is_onnx_export, locate
from bert_jax.tasks.task import model_of
from bert_jax.tokenization import load_tokenizer

if TYPE_CHECKING:
    from bert_jax.checkpoint import Checkpoint

log = logging.getLogger(__name__)

_FINISH_IT = "Run its training command again to finish it."
_ONLY_FOR_TRAINING = GENERATOR, "teacher.", "to_teacher."


def read_model(model: Pretrained | PathLike, *, step: int | None = None) -> Pretrained:
    """The weights of anything that `load_model` takes, for training or exporting."""
    if (loaded := read_model_or_onnx(model, step=step)).onnx:
        raise InputError(
            f"{loaded.name} is an ONNX export, which only `predict`, `embed`, `search` and `evaluate` take. "
            "Give the model that it came from."
        )
    return loaded


def read_model_or_onnx(model: Pretrained | PathLike, *, step: int | None = None) -> Pretrained:
    """As `read_model`, but it may be an ONNX export, which has no weights to read."""
    if isinstance(model, Pretrained):
        _refuse_step(step)
        return _with_separators(model)
    name, path = os.fspath(model), locate(model, weights=True, check=check_supported)
    runs = runs_in(path)
    _check_seeds(name, path, runs)
    if runs:
        loaded = read_run(runs[0], step)
    else:
        _refuse_step(step)
        loaded = _with_separators(_read_export(path, name))
    for kind, caveat in caveats(loaded.history).items():
        advice = f" {_FINISH_IT}" if runs and kind == "unfinished" else ""
        log.warning("%s: %s%s", name, caveat, advice)
    return loaded


def read_run(folder: RunFolder, step: int | None = None) -> Pretrained:
    """The model in one run folder. Its history has what `load_model` would warn of."""
    with needing(f"{folder.path}, a run and no ONNX export,"):
        from bert_jax.interop.run_checkpoint import choose_checkpoint

    metadata, (checkpoint, best_is_damaged) = folder.metadata(), choose_checkpoint(folder, step)
    config, tokenizer, scores = folder.config(), load_tokenizer(folder.tokenizer), _scores(folder, checkpoint)
    if tokenizer.fingerprint != checkpoint.tokenizer_fingerprint:
        raise InputError(
            f"{folder.tokenizer} is not the tokenizer that this run used. Put the original back."
        )
    head = metadata.head and metadata.head.tuned(scores, folder.tuned(checkpoint.step))
    history: dict[str, Any] = {
        "step": checkpoint.step,
        "config": config.model_dump(mode="json"),
        "corpora": [corpus.model_dump() for corpus in metadata.corpora],
        "scores": scores,
        "hub_names": metadata.hub_names,
        # A pretraining run whose last checkpoint is damaged has to take those steps again.
        "unfinished_at": _unfinished_at(folder, None if head or step is not None else checkpoint.step),
    }
    if dev_set := folder.dev_set():
        is_best = "scores" in checkpoint.groups
        history |= {"dev_set": dev_set.model_dump(), "is_best": is_best, "file_roles": metadata.file_roles}
        if metadata.extra_corpora:
            history["extra_texts"] = metadata.extra_corpora[0].documents
        has_had_best = dev_set.chooses and (scores or history["unfinished_at"] is None)
        if step is None and has_had_best and not is_best:
            history["best_lost"] = "damaged" if best_is_damaged else "gone"
    else:
        history |= {"init_unscored": metadata.init_unscored, "origins": metadata.origins}
        if metadata.ancestors:
            history["ancestors"] = [x.model_dump(exclude={"identity"}) for x in metadata.ancestors]
        if outcome := folder.outcome(checkpoint.step):
            history["outcome"] = outcome.model_dump()
    name, stored, generator = last_part(str(folder.path)), checkpoint.groups["params"], None
    params = {n: x for n, x in stored.items() if not n.startswith(_ONLY_FOR_TRAINING)}
    if config.generator:
        theirs = {n.removeprefix(GENERATOR): stored[n] for n in stored if n.startswith((GENERATOR, SHARED))}
        generator = Pretrained(f"{name}-generator", config.generator, theirs, tokenizer, ("mlm",), history)
    heads = () if head else metadata.heads or config.objective.heads  # A run.json may have none.
    model = Pretrained(name, config.model, params, tokenizer, heads, history, head, generator)
    return _with_separators(model_of(head).declare(model) if head else with_inherited(model, folder))


def _refuse_step(step: int | None) -> None:
    if step is not None:
        raise InputError("Only a run folder has steps to choose from. Leave --step out.")


def _with_separators(model: Pretrained) -> Pretrained:
    tokenizer = model.tokenizer.with_separators(family_of(model.config).separators)
    return model if tokenizer is model.tokenizer else dataclasses.replace(model, tokenizer=tokenizer)


def _unfinished_at(folder: RunFolder, reached: int | None = None) -> int | None:
    """The step that a run has reached, if that is short of its end. An early stop is an end."""
    metadata = folder.metadata()
    if not metadata.started:
        return 0
    if reached is None:
        # The log counts too, since a finished run's checkpoints may have been deleted to save space.
        steps = list_steps(folder.checkpoints) + [line["step"] for line in read_metrics(folder.path)[-1:]]
        if not steps and list_steps(folder.best):  # Only the best epoch was kept, so nothing tells.
            return None
        reached = max(steps, default=0)
    return reached if reached < (metadata.stopped_at or folder.config().train.steps) else None


def _check_seeds(name: str, path: Path, ranked: list[RunFolder]) -> None:
    """A folder of several seeds stands for the best of those that seeds.json ranks."""
    if ranked and not ranked[0].exists():
        raise InputError(f"{ranked[0].path}, the best seed's run, is gone. Give the folder of another seed.")
    if [run.path for run in ranked] == [path] or not (seeds := seed_runs(path)):
        return
    if not ranked and not (path / "config.json").exists():
        raise InputError(
            f"{name} is an unfinished run of several seeds, so none is the best yet. {_FINISH_IT} "
            f"Or give the folder of one seed, such as {seeds[0].path}."
        )
    others = [run for run in seeds if ranked and run.path != ranked[0].path]
    if unfinished := [run.path.name for run in others if _unfinished_at(run) is not None]:
        log.warning(
            f"{name}: The run of {', '.join(unfinished)} is unfinished, so {ranked[0].path.name} is only the "
            f"best so far. {_FINISH_IT}"
        )


def _read_export(folder: Path, name: str) -> Pretrained:
    # Early sentence-transformers models keep their encoder in a subfolder, such as 0_Transformer.
    places = [folder, *folder.glob("0_*")] if folder.is_dir() else []
    # An ONNX export has a config.json too, and may have only one of its graph's two names.
    is_onnx = folder.is_dir() and is_onnx_export(folder)
    for format in FORMATS.values():
        is_marked = any((place / format.FILES[0]).exists() for place in places)
        if format.FILES[0] in ONNX_FILES if is_onnx else is_marked:
            return format.read(folder, name)
    raise InputError(
        f"{name} is not a model: it has neither run.json nor config.json. "
        "Give a run folder, an exported folder or a Hub name."
    )


def _scores(folder: RunFolder, checkpoint: "Checkpoint") -> dict[str, Any]:
    """The last held-out scores. The best epoch stores them, since a resume may drop their line."""
    if scores := checkpoint.groups.get("scores"):
        return {"step": checkpoint.step} | {f"eval_{key}": float(x) for key, x in scores.items()}
    lines = [x for x in read_metrics(folder.path) if x["step"] <= checkpoint.step and "eval_loss" in x]
    return {key: x for key, x in lines[-1].items() if key.startswith(("step", "eval_"))} if lines else {}
