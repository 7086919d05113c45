"""What the callers of a compiled model rely on."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from bert_jax.data.labelled.examples import Chunks
from bert_jax.model.weights import Params

Program = Callable[[Chunks], list[np.ndarray]]  # A model with its weights: from chunks to their outputs.


class Engine(Protocol):
    shardings: dict[str, Any]  # For each weight that it reads.

    def __call__(
        self, params: Params, chunks: Chunks, after_batch: Callable[[], None] = ...
    ) -> list[np.ndarray]:
        """Each chunk's outputs. Every host gives the same chunks, and gets all the outputs."""

    def in_service(self, params: Params, longest_input: int) -> Program:
        """For one host. Once a call with a few inputs has compiled, no new length makes another wait."""
