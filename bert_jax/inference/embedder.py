"""Turns examples into vectors, and scores those vectors."""

import dataclasses
import itertools
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from bert_jax.config import Config
from bert_jax.config.embedder import EmbedderConfig
from bert_jax.data.hybrid import EMBEDDER_WEIGHT, PLAIN_ENCODER_WEIGHT
from bert_jax.data.labelled.beir import Judgements
from bert_jax.data.labelled.examples import Chunks, Example, Examples, Predictions, truncated_chunks
from bert_jax.data.labelled.reading import Reader
from bert_jax.data.labelled.text_lists import InputReader
from bert_jax.data.nearest import normalized, similarities
from bert_jax.engines.engine import Program
from bert_jax.errors import InputError
from bert_jax.evaluation.evaluator import InWords, Metrics
from bert_jax.evaluation.retrieval import RetrievalEvaluator
from bert_jax.evaluation.similarity import SimilarityEvaluator
from bert_jax.inference.loaded import LoadedModel, run_over
from bert_jax.progress import counted
from bert_jax.storage.files import explain_write_errors
from bert_jax.tasks.kinds import declares_vectors
from bert_jax.tasks.screening import MULTILINGUAL_EMBEDDER, Screen, without_blanks

Part = tuple[list[Example], np.ndarray]  # Some examples, and a row for each.
_ROWS_IN_A_PART = 256
_PROMPT_NAME = re.compile(r"[A-Za-z][\w-]*", re.ASCII)
_SCORES_AT_ONCE = 2**24


class Embedder:
    def __init__(self, model: LoadedModel, settings: EmbedderConfig, config: Config) -> None:
        self.model, self.config = model, config
        self.settings = settings.model_copy(update={"seq_len": config.data.seq_len})
        self.width = settings.width(model.config.hidden_size)
        # Vectors that were never trained for search would drown out the keywords.
        self.hybrid_weight = EMBEDDER_WEIGHT if declares_vectors(model) else PLAIN_ENCODER_WEIGHT

    def prompt(self, given: str | None, otherwise: str | None = None) -> str:
        """The text of a prompt that is `given` by name or as itself; else `otherwise`, or the default."""
        prompts, default = self.settings.prompts, self.settings.default_prompt
        if given is None:
            return otherwise if otherwise is not None else prompts[default] if default else ""
        # A mistyped name would otherwise be joined to each text's first word.
        if given not in prompts and _PROMPT_NAME.fullmatch(given):
            declared = f"only {', '.join(prompts)}" if prompts else "none"
            raise InputError(
                f"{self.model.name} has no prompt named `{given}`: it declares {declared}. To give the "
                f'text itself, include its separator, as in "{given}: ".'
            )
        text = prompts.get(given, given)
        if self.prompt_tokens(text) >= self.config.data.seq_len - 2:
            raise InputError(
                f"The prompt leaves no room for text in {self.config.data.seq_len} tokens. Shorten it."
            )
        return text

    def prompt_tokens(self, prompt: str) -> int:
        return len(self.model.tokenizer.encode_inputs([self.settings.cased(prompt)])[0])

    def reader(self, kind: type[Reader]) -> InputReader:
        new_reader = partial(kind, self.config, one_text=True)
        return self.model.cached((kind.__name__, id(self.config)), lambda: InputReader(new_reader))

    def screened(self, examples: Iterable[Example], what: str, otherwise: str = "") -> Iterator[Example]:
        """Refuses text that the model cannot read. Callers use it to name the inputs, or refuse early."""
        return Screen(self.model, self.config, what, MULTILINGUAL_EMBEDDER, otherwise=otherwise)(examples)

    def __call__(self, examples: Iterable[Example], prompt: str) -> Iterator[Part]:
        """Input of any size streams through. The examples come back measured, for `screening.marks`."""
        run, seq_len = self.program(prompt), self.config.data.seq_len
        measured = self.screened(examples, "inputs")
        results = run_over(run, measured, partial(self._chunks, prompt), seq_len, self.width)
        results = counted(results, "embedding", unit=" texts")
        while some := list(itertools.islice(results, _ROWS_IN_A_PART)):
            yield [example for example, *_ in some], np.array([vector for *_, (vector,) in some])

    def program(self, prompt: str) -> Program:
        computed = self.settings.model_copy(update={"seq_len": None})  # Any length shares one engine.
        start = len(self.model.tokenizer.input_start)
        skipped = start + self.prompt_tokens(prompt) if prompt and not computed.pool_prompt else 0
        return self.model.backend.vectors(computed, skipped, self.config.speed)

    def array(self, examples: Iterable[Example], prompt: str) -> np.ndarray:
        parts = (vectors for _, vectors in self(examples, prompt))
        return np.concatenate([np.zeros((0, self.width), np.float32), *parts])

    def similarities(self, queries: Sequence[str], passages: Sequence[str]) -> Iterator[np.ndarray]:
        """Each query's similarity to each passage, with the model's prompts for the two."""
        stored = self._of_texts(passages, self.settings.document_prompt)
        asked = self._of_texts(queries, self.settings.query_prompt)
        for start in range(0, len(asked), step := max(_SCORES_AT_ONCE // len(passages), 1)):
            yield from similarities(asked[start : start + step], stored, self.settings.similarity)

    def score_collection(
        self, read: Callable[[Config], Judgements], query_prompt: str | None, document_prompt: str | None
    ) -> Metrics:
        query_prompt = self.prompt(query_prompt, self.settings.query_prompt)
        document_prompt = self.prompt(document_prompt, self.settings.document_prompt)
        evaluator = RetrievalEvaluator.of(read(self.config))
        queries = list(self.screened(evaluator.queries, "queries"))
        with explain_write_errors("the corpus's vectors"), tempfile.TemporaryFile() as spool:
            parts = self(self.screened(evaluator.documents, "passages"), document_prompt)
            spool.writelines(vectors.tobytes() for _, vectors in parts)
            spool.flush()
            stored = np.memmap(spool, np.float32, "r").reshape(len(evaluator.documents), -1)
        compared = self.array(queries, query_prompt), stored, self.settings.similarity
        scores = evaluator.score_vectors(*compared) | evaluator.score_hybrid(*compared, self.hybrid_weight)
        return evaluator.with_baseline(scores) | {"queries": len(queries), "documents": len(stored)}

    def score_pairs(self, examples: Examples, prompt: str | None) -> Metrics:
        prompt, (examples, blank) = self.prompt(prompt), without_blanks(examples, any_part=True)
        if len({example.label for example in examples}) == 1:
            raise InputError(
                f"Every pair has the score {examples[0].label:g}, so none ranks. Check task.label_column."
            )
        # Both sides go through in one pass, so that unknown text is judged over all of them.
        texts = (dataclasses.replace(x, parts=(text,)) for x in examples for text in x.parts)
        vectors = self.array(texts, prompt)
        scores = SimilarityEvaluator(examples)(_cosines(vectors[::2], vectors[1::2]))
        return scores | {"examples": len(examples)} | blank

    def show(self, samples: Examples) -> list[InWords]:
        queries = self._of_texts((x.parts[0] for x in samples), self.settings.query_prompt)
        passages = self._of_texts((x.parts[1] for x in samples), self.settings.document_prompt)
        in_words, cosines = SimilarityEvaluator(samples).in_words, _cosines(queries, passages)
        return [in_words(list(x.parts), x.label, cosine) for x, cosine in zip(samples, cosines, strict=True)]

    def _of_texts(self, texts: Iterable[str], prompt: str) -> np.ndarray:
        return self.array((Example("", (text,)) for text in texts), prompt)

    def _chunks(self, prompt: str, examples: Examples) -> Sequence[Chunks]:
        prompted = [
            dataclasses.replace(x, parts=tuple(map(self.settings.cased, (prompt + x.parts[0], *x.parts[1:]))))
            for x in examples
        ]
        return truncated_chunks(prompted, self.model.tokenizer, self.config.data.seq_len)


def _cosines(first: np.ndarray, second: np.ndarray) -> Predictions:
    return [{"relevance": cosine} for cosine in (normalized(first) * normalized(second)).sum(1)]
