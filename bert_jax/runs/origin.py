"""The models that a run comes from, and the check on resuming that they are still the same."""

import logging
from typing import NamedTuple

from bert_jax.checkpoint import list_steps
from bert_jax.config import Config, Teacher
from bert_jax.errors import BertJaxError, InputError
from bert_jax.interop.loading import read_model
from bert_jax.pretrained import Pretrained, name_of
from bert_jax.progress import quietly
from bert_jax.run_folder.folder import RunFolder
from bert_jax.runs.model_folders import MODEL_FLAGS, file_fingerprint, names_the_run
from bert_jax.runs.resolve import ModelFacts
from bert_jax.storage.files import PathLike, as_path
from bert_jax.tasks.kinds import require_encoder

log = logging.getLogger(__name__)


class InitialModels(NamedTuple):
    facts: ModelFacts
    start: Pretrained | None = None
    teacher: Pretrained | None = None


class Origin:
    """Loads the models that a config names. It keeps their fingerprints, and none of their weights."""

    def __init__(
        self,
        config: Config,
        init: Pretrained | PathLike | None = None,
        teacher: Pretrained | PathLike | None = None,
    ) -> None:
        """`init` and a fine-tuning run's `teacher` stand in for the models that the config names."""
        given = {
            "init": init or config.init,
            "objective.teacher": config.objective.teacher,
            "task.miner": config.task.miner,
            "task.teacher": teacher or config.task.teacher,
        }
        self._given = {key: model for key, model in given.items() if model}
        self.fingerprints: dict[str, str] = {}

    def load(self, key: str) -> Pretrained | None:
        if key not in self._given:
            return None
        model = read_model(self._given[key])
        self.fingerprints[key] = model.fingerprint
        return model

    def check(self, folder: RunFolder, *, is_finished: bool) -> None:
        """A run with a checkpoint needs no other files, so a model that has gone is no change."""
        metadata, has_checkpoint = folder.metadata(), bool(list_steps(folder.checkpoints))
        for key, given in self._given.items():
            name = name_of(given)
            is_loaded = key in self.fingerprints or isinstance(given, Pretrained)
            if not is_loaded and names_the_run(name, folder):
                continue
            if stored := metadata.loaded_fingerprints.get(key):
                current = self._fingerprint(key, was_folder=key in metadata.model_fingerprints)
            else:  # Release 0.2.0 stored only those of a folder's files, and 0.1.0 none.
                stored = metadata.model_fingerprints.get(key)
                current = stored and file_fingerprint(name)
            if current in (None, stored):
                continue
            what = f"{MODEL_FLAGS.get(key, key)} {name}"
            if has_checkpoint and not (metadata.head and metadata.loaded_fingerprints):
                report_change(folder, what, is_finished=is_finished)
                continue
            other_fix = ", or give --out's folder as --init to go on with the run as it began"
            raise InputError(
                f"{what} has changed since the run in {folder.path} began: it has other weights or settings "
                f"now. Choose another --out to train with it{other_fix * (has_checkpoint and key == 'init')}."
            )

    def as_it_began(self, key: str, folder: RunFolder) -> Pretrained | None:
        """A model that the run began with, unless that has gone or changed since."""
        metadata = folder.metadata()
        if self._is_gone(key, was_folder=key in metadata.model_fingerprints):
            return None
        with quietly():
            model = self.load(key)
        return model if self.fingerprints[key] == metadata.loaded_fingerprints[key] else None

    def _is_gone(self, key: str, *, was_folder: bool) -> bool:
        """A folder's name must not be looked up on the Hub."""
        given = self._given[key]
        return was_folder and not isinstance(given, Pretrained) and not as_path(given).exists()

    def _fingerprint(self, key: str, *, was_folder: bool) -> str | None:
        given = self._given[key]
        if key not in self.fingerprints and not self._is_gone(key, was_folder=was_folder):
            try:
                with quietly():
                    self.load(key)
            except BertJaxError:  # If its weights are there, it has been edited.
                return file_fingerprint(name_of(given))
        return self.fingerprints.get(key)


def load_initial_models(config: Config, origin: Origin | None = None) -> InitialModels:
    """Those of --init and --teacher."""
    start, teacher = map((origin or Origin(config)).load, ("init", "objective.teacher"))
    if start and config.adapt.enabled:
        require_encoder(start, "adapt")
    if teacher:
        require_encoder(teacher, "--teacher")
    described = Teacher(model=teacher.config, fills_masks="mlm" in teacher.heads) if teacher else None
    facts = ModelFacts(teacher=described)
    if start:
        facts = ModelFacts(start.config, start.objective, described, "mlm" in start.heads)
    return InitialModels(facts, start, teacher)


def report_change(folder: RunFolder, what: str, *, is_finished: bool) -> None:
    """A finished run would pass its old scores off as new. A long run that was stopped must still resume."""
    if is_finished:
        raise InputError(
            f"{what} has changed since the run in {folder.path} began, and that run is finished, so its "
            "scores are those of the earlier version. Choose another --out to train with the new one."
        )
    log.warning(f"{what} has changed since this run began. Its steps so far come from the earlier version.")
