"""Sequence to sequence: an encoder-decoder generates a target for each source, as in translation."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np

from bert_jax.config import Config, Head, TaskConfig
from bert_jax.config.generation import Generation
from bert_jax.data.framing import Framing
from bert_jax.data.labelled.examples import Chunk, Chunks, Example, Examples, Outputs, Prediction, references
from bert_jax.data.labelled.labels import folded
from bert_jax.data.labelled.splits import Key, linked_groups, mutual
from bert_jax.data.readers import Data
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.engines.prompts import generated_text
from bert_jax.errors import InputError
from bert_jax.evaluation.translation import TranslationEvaluator
from bert_jax.pretrained import Pretrained
from bert_jax.progress import quietly
from bert_jax.tasks.finetuning.seq2seq.epochs import ParallelEpochs
from bert_jax.tasks.finetuning.seq2seq.reading import ParallelReader
from bert_jax.tasks.parts.data import Split, TaskData
from bert_jax.tasks.parts.model import HubNames, TaskModel
from bert_jax.tasks.screening import BYTE_LEVEL_SEQ2SEQ
from bert_jax.tasks.task import Task, TaskSettings
from bert_jax.tokenization import Tokenizer, load_tokenizer
from bert_jax.tokenization.round_trip import check_targets, missing_characters
from bert_jax.tokenization.training import train_tokenizer
from bert_jax.tokenization.unknown import name_characters
from bert_jax.transforms.characters import with_new_characters

log = logging.getLogger(__name__)

_MOST_TOKENIZER_EXAMPLES = 200_000


@dataclasses.dataclass(slots=True)
class _Source(Chunk):
    """One chunk serves all of a source's references, so that its text is generated only once."""

    other_labels: Sequence[np.ndarray] = ()


class ParallelData(TaskData):
    reader = ParallelReader
    wider_model = BYTE_LEVEL_SEQ2SEQ

    @classmethod
    def untrained_tokenizer(cls, config: Config, train: Data) -> Tokenizer:
        if config.tokenizer.source:
            return load_tokenizer(config.tokenizer.source)
        with quietly():
            examples = cls.read(config, train)
        sample = examples[:: len(examples) // _MOST_TOKENIZER_EXAMPLES + 1]
        texts = (text for example in sample for text in (*example.parts, *references(example.label)))
        return train_tokenizer(texts, config.tokenizer)

    @classmethod
    def fitted_start(cls, start: Pretrained, config: Config, train: Data) -> Pretrained:
        """The model, with a new piece for each character of the targets that it could not generate."""
        with quietly():
            targets = [text for example in cls.read(config, train) for text in references(example.label)]
        if not (missing := missing_characters(start.tokenizer, targets)):
            return start
        log.info(f"The targets need {name_characters(missing)}, which join the vocabulary of {start.name}.")
        return with_new_characters(start, sorted(missing))

    @staticmethod
    def head_fields(examples: Examples, tokenizer: Tokenizer) -> dict[str, Any]:
        """The model may generate a little more than the longest training target."""
        targets = sorted((text for x in examples for text in references(x.label)), key=len)[-100:]
        longest = max(map(len, tokenizer.for_targets.encode_inputs(targets, 2**16)))
        return {"generation": Generation(max_new_tokens=(5 * longest // 64 + 1) * 16)}

    @staticmethod
    def split_keys(examples: Examples) -> list[Key]:
        """Sources that are each other's targets, as in paraphrases or translations both ways, share a key."""
        sources = TaskData.split_keys(examples)
        if under_earlier_rules():
            return sources
        pairs = zip(sources, examples, strict=True)
        links = {(source, (folded(target),)) for source, x in pairs for target in references(x.label)}
        least = {key: group[0] for group in linked_groups(set(sources), mutual(links)) for key in group}
        return [least[source] for source in sources]

    def check_text(self, start: Pretrained, train: Examples, dev: Examples) -> None:
        """Dev targets need no check, since the scores compare with them as they were typed."""
        super().check_text(start, train, dev)
        targets = [(example.location, text) for example in train for text in references(example.label)]
        check_targets(start.tokenizer, targets, start.name, allowed=self.config.text.allow_unknown)

    def chunks(self, examples: Examples) -> list[list[Chunk]]:
        """A target that is cut has no end token, so that the model does not learn to stop there."""
        tokenizer, seq_len = self.tokenizer, self.config.data.seq_len
        framing = Framing.of_pairs(tokenizer, start_token=self.head.start_token)
        room = seq_len - len(framing.whole([]))
        texts = (self.head.prefix + x.parts[0].strip() for x in examples)
        sources = tokenizer.for_prompts.encode_inputs(texts, seq_len)
        labels = [references(x.label or "") for x in examples]
        encoded = iter(tokenizer.for_targets.encode_inputs(itertools.chain(*labels), seq_len))

        def target_ids(target: list[int]) -> np.ndarray:
            return np.array([framing.decoder_start, *framing.whole(target)[:seq_len]], np.int32)

        chunks: list[list[Chunk]] = []
        for source, of_source in zip(sources, labels, strict=True):
            ids, targets = (
                np.array(framing.whole(source[:room]), np.int32),
                [next(encoded) for _ in of_source],
            )
            first, *others = map(target_ids, targets)
            truncated = max(map(len, [source, *targets])) > room
            chunks.append([_Source(ids, len(ids), first, tokenizer, truncated, others)])
        return chunks

    def epoch_size(self, split: Split) -> int:
        return len(_pairs(split.chunks))

    def epochs(self, split: Split, config: Config) -> ParallelEpochs:
        return ParallelEpochs(_pairs(split.chunks), config.train.batch_size, config.seed)


def _pairs(chunks: Sequence[Chunks]) -> list[Chunk]:
    """Each reference makes a separate training pair."""
    sources = (cast(_Source, chunk) for (chunk,) in chunks)
    return [Chunk(x.ids, x.second, label) for x in sources for label in (x.label, *x.other_labels)]


class EncoderDecoder(TaskModel):
    """It gains no layers, and its outputs are the ids that it generates."""

    fixed_outputs = 0
    hub = HubNames("ForConditionalGeneration", "text2text-generation")
    network_name = "bert_jax.tasks.finetuning.seq2seq.network:EncoderDecoderNetwork"

    @property
    def rules(self) -> Generation:
        return self.head.generation or Generation()

    @classmethod
    def check_start(cls, start: Pretrained, task: str) -> None:
        if not start.config.decoder_layers:
            raise InputError(
                f"--task {task} needs an encoder-decoder, and {start.name} is none. Give one such as T5 or "
                "BART as --init, or start from random weights with --config transformer-tiny."
            )

    @classmethod
    def new_head(cls, config: Config, start: Pretrained, family: object, fields: dict[str, Any]) -> Head:
        task, start_token = str(config.task.name), config.model.start_token
        return Head(task=task, seq_len=config.data.seq_len, start_token=start_token, **fields)

    def configured(self, settings: TaskConfig, labelled: Examples = ()) -> Self:
        rules = self.rules.model_copy(update={"beams": settings.beams or self.rules.beams})
        prefix = self.head.prefix if settings.prefix is None else settings.prefix
        return type(self)(self.head.model_copy(update={"generation": rules, "prefix": prefix}))

    def declare(self, model: Pretrained) -> Pretrained:
        return dataclasses.replace(model, heads=("lm",), generation=self.rules)

    def predict(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        return generated_text(chunks[0].alignment, self.rules, outputs[0])._asdict()

    def card(self) -> dict[str, str | tuple[str, ...]]:
        return {"Put before each input": (self.head.prefix,)} if self.head.prefix else {}


TASK = Task(
    settings=TaskSettings(
        keys=("task.prefix", "task.beams", "train.label_smoothing"),
        seq_len=1024,
        usage="generate {} --data YOUR_FILE",
        has_new_head=False,
        takes_encoder=False,
    ),
    data=ParallelData,
    model=EncoderDecoder,
    loss_name="bert_jax.tasks.finetuning.seq2seq.training:TargetLoss",
    evaluator=TranslationEvaluator,
)
