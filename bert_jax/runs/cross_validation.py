"""Scores a run that trains on all its examples, by training as it does without each fold in turn."""

import logging
from collections.abc import Callable

import numpy as np

from bert_jax.distributed import hosts
from bert_jax.errors import DivergedError, ResumableError
from bert_jax.progress import quietly
from bert_jax.run_folder.folder import RunFolder
from bert_jax.runs.trainer import FirstWeights, Trainer
from bert_jax.training.loop import Ending

log = logging.getLogger(__name__)


def cross_validated_logits(
    trainer: Trainer, first_weights: Callable[[], FirstWeights], folder: RunFolder, *, has_trained: bool
) -> np.ndarray:
    """Each dev example's logits from the model that did not train on it.

    They are stored before the run's first step, as a resumed run may no longer have its starting model.
    """
    if has_trained or hosts.on_leader(folder.cross_validation_file.exists):
        return folder.cross_validation()
    dataset = trainer.dataset
    logits = np.zeros((len(dataset.dev.examples), dataset.model.outputs), np.float32)
    for number, (trained, scored) in enumerate(dataset.splits(), 1):
        log.info(f"Cross-validation: fold {number} of {dataset.dev_set.folds}.")
        logits[scored] = _fold(trainer, first_weights(), trained, scored)
    hosts.on_leader(lambda: folder.write_cross_validation(logits))
    return logits


def _fold(
    trainer: Trainer, first_weights: FirstWeights, trained: np.ndarray, scored: np.ndarray
) -> np.ndarray:
    weights = first_weights(trained)
    if (trainer.config.task.method, trainer.config.train.steps) != ("linear", 1):
        with quietly():
            ending, weights = trainer.fit(weights, trained)
        if ending is Ending.STOPPED:
            raise ResumableError("Stopped during cross-validation. Run the same command to go on.")
        if ending is Ending.DIVERGED:
            raise DivergedError(
                "Training diverged in cross-validation: the loss was no longer finite. Lower "
                "train.learning_rate or lengthen train.warmup, and start a new --out."
            )
    return trainer.linear_head.run(weights, trainer.dataset.dev.rows(scored))[1]
