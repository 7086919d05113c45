"""Says why a run did not finish, and what to do next."""

from bert_jax.checkpoint import list_steps
from bert_jax.errors import DivergedError, ResumableError
from bert_jax.run_folder import RunFolder
from bert_jax.training.loop import Ending, Loop


def check_finished(ending: Ending, loop: Loop, folder: RunFolder) -> None:
    saved = list_steps(folder.checkpoints)
    kept = f"The newest checkpoint is from step {saved[-1]:,}." if saved else "There is no checkpoint yet."
    if ending is Ending.STOPPED:
        raise ResumableError(f"Stopped at step {loop.step:,}. {kept} Run the same command to go on.")
    if ending is Ending.DIVERGED:
        raise DivergedError(
            f"Training diverged: by step {loop.step:,} the loss was no longer finite. {kept} Lower "
            "train.learning_rate or lengthen train.warmup, and start a new --out, "
            "with --init to keep those weights."
        )
