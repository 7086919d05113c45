"""Sequence to sequence: an encoder-decoder writes a target for each source, as in translation."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np

from bert_jax.config import Config, ModelConfig, TaskConfig
from bert_jax.config.generation import Generation
from bert_jax.data.framing import Framing
from bert_jax.data.labelled.epochs import BaseEpochs
from bert_jax.data.labelled.examples import Chunk, Chunks, Example, references
from bert_jax.data.lexical import UNSPACED
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.language_model import LanguageModel
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.finetuning.seq2seq.reading import ParallelReader
from bert_jax.tasks.finetuning.seq2seq.training import ParallelEpochs, TargetLosses
from bert_jax.tasks.task import Task
from bert_jax.tasks.task_spec import Examples, Metrics, Outputs, Prediction, TaskSpec, with_baseline
from bert_jax.tasks.written_text import written_text
from bert_jax.tokenization import Tokenizer

_UNSPACED = re.compile(f"[{UNSPACED}]")


@dataclasses.dataclass(slots=True)
class _Source(Chunk):
    """One chunk serves all of a source's references, so that its text is generated only once."""

    other_labels: Sequence[np.ndarray] = ()


class Seq2Seq(TaskSpec):
    reader = ParallelReader
    default_seq_len = 1024
    metrics = "bleu", "chrf", "bleu_lowercase"
    fixed_outputs = 1
    baseline_method = "copying the input"
    generates = True
    own_settings = "task.prefix", "task.beams", "train.label_smoothing"
    hf_class = "ForConditionalGeneration"
    pipeline_tag = "text2text-generation"

    @staticmethod
    def head_fields(examples: Examples, tokenizer: Tokenizer) -> dict[str, Any]:
        """There is room for a little more than the longest target."""
        targets = sorted((text for x in examples for text in references(x.label)), key=len)[-100:]
        longest = max(map(len, tokenizer.for_targets.encode_inputs(targets, 2**16)))
        return {"generation": Generation(max_new_tokens=(5 * longest // 64 + 1) * 16)}

    @staticmethod
    def epoch_size(chunks: Sequence[Chunks]) -> int:
        return len(_pairs(chunks))

    def adapted(self, settings: TaskConfig, labelled: Examples = ()) -> Self:
        spec, generation = super().adapted(settings), self.head.generation or Generation()
        changes = {"generation": generation.model_copy(update={"beams": settings.beams or generation.beams})}
        prefix = self.head.prefix if settings.prefix is None else settings.prefix
        spec.head = self.head.model_copy(update=changes | {"prefix": prefix})
        return spec

    def chunks(self, examples: Examples, tokenizer: Tokenizer, seq_len: int) -> list[list[Chunk]]:
        """A target that is cut has no end token, so that the model does not learn to stop there."""
        framing = Framing.of_pairs(tokenizer, start_token=self.head.start_token)
        room = seq_len - len(framing.whole([]))
        texts = (self.head.prefix + x.parts[0].strip() for x in examples)
        sources = tokenizer.for_prompts.encode_inputs(texts, seq_len)
        labels = [references(x.label or "") for x in examples]
        encoded = iter(tokenizer.for_targets.encode_inputs(itertools.chain(*labels), seq_len))

        def chunk(source: list[int], targets: list[list[int]]) -> Chunk:
            ids, truncated = (
                np.array(framing.whole(source[:room]), np.int32),
                max(map(len, [source, *targets])) > room,
            )
            first, *others = (
                np.array([framing.decoder_start, *framing.whole(x)[:seq_len]], np.int32) for x in targets
            )
            return _Source(ids, len(ids), first, tokenizer, truncated, others)

        return [[chunk(x, [next(encoded) for _ in own])] for x, own in zip(sources, labels, strict=True)]

    def model(self, config: ModelConfig, compute: ComputeConfig) -> LanguageModel:
        return LanguageModel(config, compute)

    def as_model(self, model: Pretrained) -> Pretrained:
        return dataclasses.replace(model, heads=("lm",), generation=self.head.generation or Generation())

    def epochs(self, examples: Examples, chunks: Sequence[Chunks], config: Config) -> BaseEpochs:
        return ParallelEpochs(
            _pairs(chunks), config.train.batch_size, config.seed, config.train.label_smoothing
        )

    def training_task(
        self, config: ModelConfig, compute: ComputeConfig, epochs: BaseEpochs | None = None
    ) -> Task:
        if not isinstance(epochs, ParallelEpochs):
            return TargetLosses(config, compute, 1.0, 0.0)
        return TargetLosses(config, compute, epochs.target_length / epochs.row_length, epochs.smoothing)

    def predict(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        return written_text(chunks[0].alignment, self.head.generation or Generation(), outputs[0])._asdict()

    def score(self, examples: Examples, predictions: Sequence[Prediction]) -> Metrics:
        from sacrebleu.metrics import BLEU, CHRF  # Loading any export imports this module.

        labels = [references(example.label) for example in examples]
        # sacrebleu takes a list for each reference, with None where a source has fewer.
        streams = [list(stream) for stream in itertools.zip_longest(*labels)]
        sample = "".join(streams[0][:1000])
        split = "char" if 3 * len(_UNSPACED.findall(sample)) > len(sample) else "13a"
        measures = {
            "bleu": BLEU(tokenize=split, force=True, references=streams),
            "chrf": CHRF(references=streams),
            "bleu_lowercase": BLEU(lowercase=True, tokenize=split, force=True, references=streams),
        }

        def scores(texts: list[str]) -> Metrics:
            return {name: measure.corpus_score(texts, None).score for name, measure in measures.items()}

        return with_baseline(scores([p["text"] for p in predictions]), scores([x.parts[0] for x in examples]))

    def error(self, example: Example, prediction: Prediction) -> float | None:
        from sacrebleu.metrics import CHRF

        return (1 - CHRF().sentence_score(prediction["text"], references(example.label)).score / 100) or None

    def in_words(self, parts: list[str], label: Any, prediction: Prediction) -> tuple[list[str], str, str]:
        return parts, " | ".join(references(label)), prediction["text"]

    def card(self) -> dict[str, str | tuple[str, ...]]:
        return {"Put before each input": (self.head.prefix,)} if self.head.prefix else {}


def _pairs(chunks: Sequence[Chunks]) -> list[Chunk]:
    """Each reference is a training pair of its own."""
    sources = (cast(_Source, chunk) for (chunk,) in chunks)
    return [Chunk(x.ids, x.second, label) for x in sources for label in (x.label, *x.other_labels)]


SPEC = Seq2Seq
