"""Reads the checkpoint that stands for a run."""

from bert_jax.checkpoint import Checkpoint, list_steps, read_checkpoint, read_newest
from bert_jax.checkpoint.reading import DamagedCheckpointError
from bert_jax.errors import InputError
from bert_jax.run_folder.folder import RunFolder


def choose_checkpoint(folder: RunFolder, step: int | None) -> tuple[Checkpoint, bool]:
    """The checkpoint, and whether the best epoch was passed over as damaged."""
    best, steps = list_steps(folder.best), list_steps(folder.checkpoints)
    if step in best:
        return read_checkpoint(folder.best, step), False
    if step in steps:
        return read_checkpoint(folder.checkpoints, step, ["params"]), False
    if step is not None and (kept := sorted({*best, *steps})):
        raise InputError(
            f"{folder.path} has no checkpoint at step {step}. It has: {', '.join(map(str, kept))}."
        )
    if best:
        try:
            return read_checkpoint(folder.best, best[-1]), False
        except DamagedCheckpointError:
            if not steps:
                raise
    if (checkpoint := read_newest(folder.checkpoints, ["params"])) is None:
        raise InputError(f"{folder.path} has no checkpoint yet. Let its run go on until it has saved one.")
    return checkpoint, bool(best)
