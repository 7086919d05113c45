"""Classifies with no examples: by a text's similarity to each label, or by entailment (Yin et al. 2019)."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from bert_jax.config import Config, Head
from bert_jax.data.labelled.examples import (
    Chunks,
    Example,
    Examples,
    Prediction,
    truncated_chunks,
    whole_chunks,
)
from bert_jax.data.labelled.labels import folded
from bert_jax.data.labelled.passages import TextReader
from bert_jax.data.nearest import normalized
from bert_jax.data.readers import Data
from bert_jax.errors import InputError
from bert_jax.evaluation.classification import doubt_of_one_class
from bert_jax.inference.embedder import Embedder
from bert_jax.inference.loaded import LoadedModel, run_over
from bert_jax.inference.predictor import finished
from bert_jax.tasks.parts.classes import one_class
from bert_jax.tasks.screening import MULTILINGUAL_EMBEDDER, Screen
from bert_jax.tasks.task import model_of

Labels = str | Sequence[str] | Mapping[str, str]
Logits = Callable[[Iterable[Example]], Iterator[tuple[Example, np.ndarray]]]

_TEMPERATURE = 0.05  # That of contrastive training, in most embedders.
_HYPOTHESIS = "This example is {}."  # The default of transformers' pipeline.


def parse_labels(labels: Labels) -> dict[str, str]:
    """Each name, with its description or nothing. Only a single string is split at commas."""
    if isinstance(labels, Mapping):
        pairs = [(str(name), text or "") for name, text in labels.items()]
    else:
        items = [labels] if isinstance(labels, str) else list(map(str, labels))
        items = re.split("[,，、،\n]", items[0]) if (is_split := len(items) == 1) else items
        parts = (re.split(r"=|:\s", item, maxsplit=1) for item in items if item.strip(" ,\r"))
        pairs = [(name, "".join(rest)) for name, *rest in parts]
        if is_split and len({bool(text) for _, text in pairs}) > 1:
            raise InputError(
                "In --labels, some labels have a description and some have none, so a comma may be part of "
                'a description. Give each label separately: --labels "bug=a crash, or an error" other'
            )
    names = [name.strip(" ,\r") for name, _ in pairs]
    if len(names) < 2 or not all(names) or len(set(map(folded, names))) < len(names):
        raise InputError("--labels should name two or more classes, each once, as in --labels bug,billing.")
    return {name: text.strip() for name, (_, text) in zip(names, pairs, strict=True)}


class ZeroShot:
    def __init__(self, model: LoadedModel, config: Config, labels: Mapping[str, str], logits: Logits) -> None:
        self._model, self._config, self._logits = model, config, logits
        self._names, self.doubt = tuple(labels), doubt_of_one_class
        screen = Screen(model, config, "labels", MULTILINGUAL_EMBEDDER)
        screen.check(Example(f"`{name}`", (text or name,)) for name, text in labels.items())

    def __call__(self, data: Data, *, keep_records: bool = False) -> Iterator[tuple[Example, Prediction]]:
        reader = TextReader(self._config, keep_records=keep_records)
        screen = Screen(self._model, self._config, "inputs", MULTILINGUAL_EMBEDDER)
        results = self._logits(screen.ahead(reader, data, lambda _: None))
        return ((x, finished(x, one_class(self._names, logits))) for x, logits in results)


def by_similarity(embedder: Embedder, labels: Mapping[str, str]) -> Logits:
    settings, seq_len = embedder.settings, embedder.config.data.seq_len
    prompt = embedder.prompt(None, settings.query_prompt or None)
    cut = truncated_chunks if embedder.config.task.long_texts == "truncate" else whole_chunks

    def chunks(examples: Examples) -> Sequence[Chunks]:
        prompted = [dataclasses.replace(x, parts=(settings.cased(prompt + x.parts[0]),)) for x in examples]
        return cut(prompted, embedder.model.tokenizer, seq_len)

    def embedded() -> tuple[Config, np.ndarray]:
        """The config is kept too, so that its id stays its own."""
        texts = (Example("", (text or name.replace("_", " "),), unknown=0.0) for name, text in labels.items())
        return embedder.config, normalized(embedder.array(texts, prompt)) / _TEMPERATURE

    def logits(examples: Iterable[Example]) -> Iterator[tuple[Example, np.ndarray]]:
        _, classes = embedder.model.cached((id(embedder.config), *labels.items()), embedded)
        for example, _, vectors in run_over(
            embedder.program(prompt), examples, chunks, seq_len, embedder.width
        ):
            yield example, classes @ normalized(np.mean(vectors, 0))

    return logits


def by_entailment(
    model: LoadedModel, head: Head, entailment: int, config: Config, labels: Mapping[str, str]
) -> Logits:
    """A description that is a whole sentence is the hypothesis itself."""
    claims = [x if x.endswith((".", "。")) else _HYPOTHESIS.format(x or name) for name, x in labels.items()]
    run, seq_len = model.backend.head(model_of(head), config.speed), config.data.seq_len
    cut = partial(truncated_chunks, tokenizer=model.tokenizer, seq_len=seq_len)

    def chunks(examples: Examples) -> Sequence[Chunks]:
        pairs = itertools.chain.from_iterable(
            cut([Example("", (example.parts[0], claim)) for example in examples for claim in claims])
        )
        return [list(itertools.islice(pairs, len(claims))) for _ in examples]

    def logits(examples: Iterable[Example]) -> Iterator[tuple[Example, np.ndarray]]:
        for example, _, outputs in run_over(
            run, examples, chunks, seq_len, len(head.labels), copies=len(claims)
        ):
            yield example, np.stack(outputs)[:, entailment]

    return logits


def entailment_class(head: Head) -> int | None:
    return next((n for n, label in enumerate(head.labels) if label.lower().startswith("entail")), None)
