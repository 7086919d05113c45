"""What a pretraining run keeps of the model that it began from: what that model declares, and its loss."""

import dataclasses
import math
from collections.abc import Mapping

from bert_jax.config import Config
from bert_jax.config.sections import NOT_ARCHITECTURE
from bert_jax.distributed import hosts
from bert_jax.pretrained import EMBEDDER, Pretrained
from bert_jax.run_folder.folder import RunFolder
from bert_jax.run_folder.metrics import read_metrics
from bert_jax.tasks.kinds import kind_of


def keep_declared(init: Pretrained, config: Config, folder: RunFolder) -> Pretrained:
    """Stores the pooling, dense layers and generation rules of `init`. Returns the part that trains."""
    dense = {name: x for name, x in init.params.items() if name.startswith(EMBEDDER)}
    makes_vectors = not init.head and config.objective.token_head == "mlm"

    def store() -> None:
        if makes_vectors and dense:
            folder.write_embedder_weights(dense)
        folder.update_metadata(
            embedder=init.embedder if makes_vectors else None,
            unsupported_modules=init.unsupported if makes_vectors else "",
            generation=init.generation if kind_of(init) == "generative" and not init.head else None,
        )

    hosts.on_leader(store)
    return dataclasses.replace(init, params={name: x for name, x in init.params.items() if name not in dense})


class InitLoss:
    """Gives every scored line of metrics.jsonl the held-out loss of step 0, if that is the loss of `init`."""

    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        init: Pretrained | None,
        step: int,
        baseline: Mapping[str, float],
    ) -> None:
        """`step` is where the run resumes, and `baseline` what word frequencies give on the held-out rows."""
        self._key, self._loss, unscored = f"{config.objective.token_head}_loss", None, None
        if init and not step:
            unscored = _why_unscored(init, config)
        elif (first := next(iter(read_metrics(folder.path)), {})).get("eval_init_loss") is not None:
            # A resume may change `eval.max_tokens`. The same baseline means the same text and masks.
            if math.isclose(first["eval_unigram_loss"], baseline["unigram_loss"]):
                self._loss, unscored = first["eval_init_loss"], ""
            else:
                unscored = "the held-out text has changed since step 0"
        self._is_measured = unscored == ""
        if unscored is not None and hosts.is_leader():
            folder.update_metadata(init_unscored=unscored)

    def __call__(self, step: int, scores: Mapping[str, float]) -> dict[str, float]:
        if self._is_measured and not step:
            self._loss = scores[self._key]
        return {} if self._loss is None else {"init_loss": self._loss}


def _why_unscored(init: Pretrained, config: Config) -> str:
    """Empty if the run's model at step 0 predicts tokens just as `init` does."""
    if config.adapt.enabled:
        return "adapting compares the two only once it has finished"
    free = {*NOT_ARCHITECTURE, "family", "max_positions"}
    is_stretched = config.longest_row > init.config.length_limit
    if is_stretched or init.config.model_dump(exclude=free) != config.model.model_dump(exclude=free):
        return "this run changed that model's attention or length"
    return "" if init.has_token_head(config) else "that model had no head to predict tokens with"
