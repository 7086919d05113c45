"""What all loaded models share: a backend that stays compiled for as long as the model lives."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

import numpy as np

from bert_jax.config import Config, load_config
from bert_jax.config.loading import Overrides, parse_overrides, refuse_others
from bert_jax.data.labelled.examples import (
    Chunks,
    Example,
    Examples,
    by_example,
    groups_of,
    in_groups,
    report_truncation,
)
from bert_jax.engines.engine import Program
from bert_jax.errors import InputError
from bert_jax.inference.onnx_backend import OnnxBackend
from bert_jax.model.weights import TOKENS, UNTIED_OUTPUT
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.task import default_length

if TYPE_CHECKING:
    from bert_jax.inference.jax_backend import JaxBackend

Results = Iterator[tuple[Example, Chunks, list[np.ndarray]]]  # Each example, its chunks and their outputs.

# Fewer inputs are run at once where the model gives many numbers for each, as for 50,000 classes.
_VALUES_AT_ONCE = 16_000_000
_MOST_CACHED = 256
_OF_ONE_PROCESS = "backend", "_cache"
T = TypeVar("T")


class LoadedModel(Pretrained):
    """`dataclasses.replace` gives a model with a new backend, so no program runs on stale weights."""

    # The config keys that a command may set when it uses the model.
    readable: ClassVar[tuple[str, ...]] = (
        *("data.seq_len", "text.", "speed.", "task.no_answer_threshold", "task.labels", "task.unlabelled"),
        *("task.text_column", "task.second_column", "task.label_column", "task.long_texts"),
    )

    @cached_property
    def backend(self) -> "JaxBackend | OnnxBackend":
        """Of two threads that each make one, both get the first."""
        if self.onnx:
            return vars(self).setdefault("backend", OnnxBackend(self))
        from bert_jax.inference.jax_backend import JaxBackend

        return vars(self).setdefault("backend", JaxBackend(self))

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """Keeps what every call would make again. A reference to the model in it would delay freeing."""
        cache: dict[Hashable, Any] = vars(self).setdefault("_cache", {})
        if (found := cache.get(key)) is None:
            if len(cache) >= _MOST_CACHED:
                cache.clear()
            found = cache.setdefault(key, make())
        return cast(T, found)

    def __getstate__(self) -> dict[str, Any]:
        """Compiled programs cannot be pickled or copied, so a copy compiles them again."""
        return {name: value for name, value in vars(self).items() if name not in _OF_ONE_PROCESS}

    @property
    def output_layer(self) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the bias that turn the backend's mask features into logits."""
        params, pieces = self.params, self.tokenizer.vocab_size
        bias = params.get("mlm.bias", np.zeros(pieces, np.float32))
        return params.get(UNTIED_OUTPUT, params[TOKENS])[:pieces], bias[:pieces]

    def input_length(self, task: str | None) -> int:
        return default_length(self, task)

    def settings(self, overrides: Overrides, command: str, length: int | None = None) -> Config:
        """`length` takes the place of the model's usual data.seq_len, unless the user sets that."""
        overrides = parse_overrides(overrides)
        return self.cached((repr(overrides), length), lambda: self._settings(overrides, command, length))

    def _settings(self, overrides: dict[str, Any], command: str, length: int | None) -> Config:
        length = length or self.input_length(self.head.task if self.head else None)
        config = load_config(Config(), {"init": self.name, "data.seq_len": length} | overrides)
        refuse_others(overrides, self.readable, command)
        if config.data.seq_len > (limit := self.config.length_limit):
            raise InputError(f"{self.name} takes {limit} tokens at most. Lower data.seq_len.")
        return config


def run_over(
    run: Program,
    examples: Iterable[Example],
    split: Callable[[Examples], Sequence[Chunks]],
    seq_len: int,
    width: int,
    *,
    per_token: bool = False,
    copies: int = 1,
) -> Results:
    """A file of any size streams through. `run` gives `width` numbers for each chunk, or for each token.

    `copies` is the number of chunks in which `split` repeats each text.
    """

    def values(chunks: Chunks) -> int:
        return width * (sum(len(chunk.ids) for chunk in chunks) if per_token else len(chunks))

    truncated, count = 0, 0
    for group in in_groups(examples, copies):
        chunks = split(group)
        truncated += sum(chunk.truncated for of_example in chunks for chunk in of_example[:1])
        count += len(group)
        outputs = (x for some in groups_of(chunks, values, _VALUES_AT_ONCE) for x in by_example(run, some))
        yield from zip(group, chunks, outputs, strict=True)
    report_truncation(truncated, count, "inputs", seq_len)
