"""Loaded models. Each kind is a class, which does what is asked of it or says what to use instead."""

import logging
from collections.abc import Callable
from dataclasses import fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from bert_jax.config import Config, Head, load_config
from bert_jax.config.embedder import EmbedderConfig, RerankerConfig
from bert_jax.config.loading import Overrides
from bert_jax.data.corpus import is_corpus
from bert_jax.data.labelled.beir import Judgements
from bert_jax.data.labelled.examples import Example, Examples
from bert_jax.data.labelled.matches import read_matches
from bert_jax.data.labelled.scored_pairs import NotPairsError, read_scored_pairs
from bert_jax.data.readers import Data
from bert_jax.data.readers.memory import paths_in
from bert_jax.errors import InputError
from bert_jax.evaluation.evaluator import InWords, Metrics
from bert_jax.inference.cross_encoder import CrossEncoder
from bert_jax.inference.embedder import Embedder
from bert_jax.inference.generator import Generator
from bert_jax.inference.loaded import LoadedModel
from bert_jax.inference.mask_filler import MaskFiller
from bert_jax.inference.predictor import Predictor
from bert_jax.inference.zero_shot import ZeroShot, by_entailment, by_similarity, entailment_class
from bert_jax.installs import needing
from bert_jax.interop.loading import read_model, read_model_or_onnx
from bert_jax.pretrained import Pretrained
from bert_jax.progress import quietly
from bert_jax.storage.files import PathLike
from bert_jax.tasks.kinds import (
    Kind,
    can_rerank,
    declares_vectors,
    kind_of,
    not_an_encoder,
    relevant_class,
    scores_pairs,
)
from bert_jax.tasks.screening import Screen
from bert_jax.tasks.task import model_of, untuned_head

if TYPE_CHECKING:
    from bert_jax.inference.activations import Activations

log = logging.getLogger(__name__)

_ANY_TEXT = {"text.allow_unknown": True}  # A run has accepted the text of its samples already.
_MOST_NEW_TOKENS = 16  # How far a decoder continues each sample.
_Shown = tuple[list[InWords], Callable[[str], "Activations"] | None]


class SearchPrompts(NamedTuple):
    """The prompts of `evaluate`."""

    query: str | None = None
    document: str | None = None

    def refuse_document(self) -> None:
        if self.document is not None:
            raise InputError("--split and --document-prompt are for a BEIR folder. Leave them out.")

    def refuse(self) -> None:
        self.refuse_document()
        if self.query is not None:
            raise InputError("--query-prompt is for a model that is scored by its vectors. Leave it out.")


class Model(LoadedModel):
    """A plain encoder, which fills masks and gives vectors. The other kinds change what differs."""

    def as_predictor(self, overrides: Overrides) -> Predictor | MaskFiller:
        return self.as_mask_filler(overrides, "predict")

    def as_zero_shot(self, labels: dict[str, str], overrides: Overrides) -> ZeroShot:
        if not declares_vectors(self):
            raise _cannot_take_labels(self)
        embedder = self.as_embedder(overrides, "predict")
        return ZeroShot(self, embedder.config, labels, by_similarity(embedder, labels))

    def as_mask_filler(self, overrides: Overrides, command: str) -> MaskFiller:
        config = self.settings(overrides, command)
        if "mlm" not in self.heads and self.generator is None and not self.onnx:
            raise InputError(
                f"{self.name} has no masked-language head, so its predictions would be random. "
                "Train one first with `bert-jax pretrain --init`."
            )
        return MaskFiller(self._electra_generator or self, config)

    def as_embedder(
        self, overrides: Overrides, command: str, settings: EmbedderConfig | None = None
    ) -> Embedder:
        """The embedder pools as the model declares, unless `settings` are given."""
        if settings is None and self.unsupported and not self.head:
            raise InputError(
                f"{self.unsupported} For the vectors of its encoder alone, use `embed --pooling mean`."
            )
        settings = settings or self.vector_settings
        return Embedder(self, settings, self.settings(overrides, command, settings.seq_len))

    def as_reranker(self, overrides: dict[str, Any]) -> CrossEncoder:
        raise _cannot_rerank(self)

    def as_generator(self, overrides: Overrides, rules: dict[str, Any], seed: int = 0) -> Generator:
        raise InputError(
            f"{self.name} is an encoder, and cannot generate text. Use `predict`, `fill-mask` or `embed`, or "
            "give a model such as GPT-2, T5 or BART."
        )

    def enter_service(self) -> None:
        """Readies it for many calls with a few inputs each."""
        self.backend.enter_service(self._longest_input)

    @cached_property
    def _longest_input(self) -> int:
        declared = self.vector_settings.seq_len or (self.reranker and self.reranker.seq_len)
        return declared or self.input_length(self.head.task if self.head else None)

    @cached_property
    def _electra_generator(self) -> "Model | None":
        return load_model(self.generator) if self.generator else None

    def activations(self, parts: tuple[str, ...], config: Config) -> "Activations":
        Screen(self, config, "inputs").check([Example("", parts)])
        return self._trace(parts)

    def _trace(self, parts: tuple[str, ...]) -> "Activations":
        model = read_model(self)  # It refuses an ONNX export, which is all that loads without JAX.
        from bert_jax.inference.activations import trace

        return trace(model, parts)

    def show(self, samples: Examples) -> _Shown:
        """A run's samples with what its model makes of them, and a way to look at its attention."""
        return self.as_predictor(_ANY_TEXT).show(samples), lambda text: self._trace((text,))

    def score_collection(
        self, read: Callable[[Config], Judgements], prompts: SearchPrompts, overrides: dict[str, Any]
    ) -> Metrics:
        return self.as_embedder(overrides, "evaluate").score_collection(read, *prompts)

    def score(self, data: Data, prompts: SearchPrompts, overrides: dict[str, Any]) -> dict[str, Any]:
        """Scores its vectors on scored pairs, or its pretraining objective on plain text."""
        reading = {key: value for key, value in overrides.items() if key.startswith(("text.", "task."))}
        config = load_config(Config(), reading)
        may_be_text = ("mlm" in self.heads or self.generator is not None) and not config.task.second_column
        prompts.refuse_document()
        try:
            pairs = read_scored_pairs(config, data, unless_corpus=may_be_text)
        except NotPairsError as error:
            if config.task.second_column:
                raise
            if not may_be_text:
                raise InputError(
                    f"{self.name} has no masked-language head, so it is scored only on a BEIR folder or on "
                    f"pairs of texts with a score. {error}"
                ) from None
            prompts.refuse()
            return self._score_text(data, overrides)
        return self.as_embedder(overrides, "evaluate").score_pairs(pairs, prompts.query)

    def _score_text(self, data: Data, overrides: dict[str, Any]) -> Metrics:
        with needing("Scoring a model on plain text"):  # It imports all of pretraining.
            from bert_jax.tasks.pretraining.scoring import score_text

        return score_text(self, data, overrides, getattr(self.backend, "token_logits", None))


class EmbedderModel(Model):
    def as_predictor(self, overrides: Overrides) -> Predictor:
        raise InputError(
            f"{self.name} is an embedding model, and has no labels. Use --labels, `embed` or `search`."
        )

    def show(self, samples: Examples) -> _Shown:
        # An ELECTRA run that began from an embedder has masked texts as its samples.
        use = self.as_mask_filler if self.generator else self.as_embedder
        return use(_ANY_TEXT, "report").show(samples), lambda text: self._trace((text,))

    def score(self, data: Data, prompts: SearchPrompts, overrides: dict[str, Any]) -> dict[str, Any]:
        config = self.settings(overrides, "evaluate")
        matches = read_matches(config, data, "--data", "test", binary_scores=True)
        if matches.kind == "corpus":
            raise InputError(
                f"{self.name} has no masked-language head, so it is scored only on a BEIR folder or on "
                "pairs of texts, and --data has one text in each record."
            )
        if matches.kind == "pairs":
            return self.score_collection(lambda _: matches.as_collection(), prompts, overrides)
        prompts.refuse_document()
        return self.as_embedder(overrides, "evaluate").score_pairs(matches.examples, prompts.query)


class TunedModel(Model):
    head: Head

    def as_predictor(self, overrides: Overrides, command: str = "predict") -> Predictor:
        return Predictor(self, self.head, self.settings(overrides, command))

    def as_zero_shot(self, labels: dict[str, str], overrides: Overrides) -> ZeroShot:
        if (entailment := entailment_class(self.head)) is None:
            raise _cannot_take_labels(self)
        config = self.settings(overrides, "predict")
        return ZeroShot(self, config, labels, by_entailment(self, self.head, entailment, config, labels))

    def as_embedder(
        self, overrides: Overrides, command: str, settings: EmbedderConfig | None = None
    ) -> Embedder:
        if command == "search" and scores_pairs(self):
            log.warning(
                "%s scores pairs, and was not trained to give vectors. It belongs in --rerank.", self.name
            )
        return super().as_embedder(overrides, command, settings)

    def as_reranker(self, overrides: dict[str, Any]) -> CrossEncoder:
        relevant, head = None, self.head
        if not scores_pairs(self):
            if model_of(head).hub.problem_type != "single_label_classification" or len(head.labels) != 2:
                raise _cannot_rerank(self)
            if (relevant := relevant_class(self)) is None:
                rename = (
                    f" If its classes {' and '.join(head.labels)} do say whether a passage answers a query, "
                    "call them irrelevant and relevant in id2label, in the config.json of a copy or an "
                    "export."
                )
                raise _cannot_rerank(self, rename if len(head.columns) != 1 else "")
        if self.unsupported:
            raise InputError(f"{self.unsupported} Give --rerank another model.")
        return CrossEncoder(self, head, self.reranker or RerankerConfig(), relevant, overrides)

    def score_collection(
        self, read: Callable[[Config], Judgements], prompts: SearchPrompts, overrides: dict[str, Any]
    ) -> Metrics:
        if not can_rerank(self) or prompts != SearchPrompts():
            raise InputError(
                f"{self.name} is fine-tuned to {self.head.task}, and a BEIR folder scores an embedding "
                "model, or a cross-encoder with no prompts. Give it labelled examples."
            )
        judgements = read(self.settings(overrides, "evaluate"))
        return self.as_reranker(overrides).score_collection(judgements)

    def score(self, data: Data, prompts: SearchPrompts, overrides: dict[str, Any]) -> dict[str, Any]:
        prompts.refuse()
        return self.as_predictor(overrides, "evaluate").score(data)


class GenerativeModel(Model):
    readable = *Model.readable, "task.prefix", "task.beams"

    def input_length(self, task: str | None) -> int:
        """A published T5 reads a long source whole, as in transformers."""
        is_known = self.history or (self.head and self.head.seq_len)
        return super().input_length(task) if is_known else self.config.length_limit

    def as_predictor(self, overrides: Overrides) -> Predictor:
        if self.head is None:
            raise not_an_encoder(self, "predict")
        return self._predictor(self.head, overrides, "predict")

    def as_mask_filler(self, overrides: Overrides, command: str) -> MaskFiller:
        raise not_an_encoder(self, command)

    def as_embedder(
        self, overrides: Overrides, command: str, settings: EmbedderConfig | None = None
    ) -> Embedder:
        raise not_an_encoder(self, command)

    def as_generator(self, overrides: Overrides, rules: dict[str, Any], seed: int = 0) -> Generator:
        self._refuse_unsupported()
        return Generator(self, overrides, rules, seed)

    def activations(self, parts: tuple[str, ...], config: Config) -> "Activations":
        raise not_an_encoder(self, "activations")

    def show(self, samples: Examples) -> _Shown:
        if self.head:
            return self.as_predictor(_ANY_TEXT).show(samples), None
        longest = _MOST_NEW_TOKENS if self.config.causal else self.trained_length
        generate = self.as_generator(_ANY_TEXT, {"max_new_tokens": min(longest, self.config.max_positions)})
        with quietly():
            texts = [result["text"] for result in generate([sample.parts[0] for sample in samples])]
        return [(list(x.parts), x.label, text) for x, text in zip(samples, texts, strict=True)], None

    def score_collection(
        self, read: Callable[[Config], Judgements], prompts: SearchPrompts, overrides: dict[str, Any]
    ) -> Metrics:
        raise not_an_encoder(self, "evaluate on a BEIR folder, or with a prompt")

    def score(self, data: Data, prompts: SearchPrompts, overrides: dict[str, Any]) -> dict[str, Any]:
        """A published encoder-decoder does not say whether it was fine-tuned, so its data decides."""
        if prompts != SearchPrompts():
            raise not_an_encoder(self, "evaluate on a BEIR folder, or with a prompt")
        if self.head:
            return self._predictor(self.head, overrides, "evaluate").score(data)
        is_asked = any(key.startswith("task.") for key in overrides)
        is_prepared = any(map(is_corpus, paths_in(data, strings_are_paths=True)[0]))
        if self.config.decoder_layers and (is_asked or not self.history) and not is_prepared:
            try:
                return self._predictor(untuned_head(self), overrides, "evaluate").score(data)
            except NotPairsError:
                if is_asked:
                    raise
                log.info(
                    "--data has no pairs of a source and a target, so the model is scored on hidden spans."
                )
        return self._score_text(data, overrides)

    def _predictor(self, head: Head, overrides: Overrides, command: str) -> Predictor:
        """An export's generation_config.json outranks the rules that its head was trained with."""
        config = self.settings(overrides, command, self.input_length(head.task))
        self._refuse_unsupported()
        return Predictor(self, head.model_copy(update={"generation": self.generation}), config)

    def _refuse_unsupported(self) -> None:
        if self.generation.unsupported:
            raise InputError(
                f"{self.name} declares {self.generation.unsupported[0]}, which bert-jax does not follow. "
                "Remove it from the generation_config.json of a copy."
            )


def _cannot_take_labels(model: Model) -> InputError:
    return InputError(
        f"--labels needs a sentence embedder, or an encoder with a class named entailment, and {model.name} "
        "is neither. Try sentence-transformers/all-MiniLM-L6-v2 or cross-encoder/nli-MiniLM2-L6-H768."
    )


def _cannot_rerank(model: Model, advice: str = "") -> InputError:
    return InputError(
        f"{model.name} does not give one score for a pair of texts, so it cannot rerank. "
        f"Give --rerank a cross-encoder, such as cross-encoder/ms-marco-MiniLM-L6-v2.{advice}"
    )


_CLASSES: dict[Kind, type[Model]] = {
    "encoder": Model,
    "embedder": EmbedderModel,
    "fine-tuned": TunedModel,
    "generative": GenerativeModel,
}


def load_model(model: Pretrained | PathLike, *, step: int | None = None) -> Model:
    """A run folder (its newest whole checkpoint, best epoch, or `step`), an exported folder or a Hub name.

    The result holds its weights and compiled programs, and every function that takes a model takes it.
    """
    stored = read_model_or_onnx(model, step=step)
    cls = _CLASSES[kind_of(stored)]
    if isinstance(stored, Model) and type(stored) is cls:
        return stored
    return cls(**{field.name: getattr(stored, field.name) for field in fields(stored)})
