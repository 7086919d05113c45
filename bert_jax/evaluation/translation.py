"""Scores generated text against references."""

import itertools
from functools import cached_property
from typing import Any

from bert_jax.data.labelled.examples import Example, Prediction, Predictions, references
from bert_jax.data.lexical import UNSPACED_CHARACTER
from bert_jax.evaluation.evaluator import Baseline, InWords, LabelEvaluator, Metrics


class TranslationEvaluator(LabelEvaluator):
    """sacreBLEU's corpus BLEU and chrF, against all of a source's references.

    BLEU counts characters where a third of the references is in a script without spaces, and otherwise
    words by the 13a tokenizer. The baseline copies the source.
    """

    metrics = "bleu", "chrf", "bleu_lowercase"
    baseline = Baseline("copy of the input", "copying the input")

    @cached_property
    def _measures(self) -> dict[str, Any]:
        from sacrebleu.metrics import BLEU, CHRF  # Loading any export imports this module.

        # sacrebleu takes a list for each reference, with None where a source has fewer.
        labels = (references(example.label) for example in self.examples)
        streams = [list(stream) for stream in itertools.zip_longest(*labels)]
        sample = "".join(streams[0][:1000])
        split = "char" if 3 * len(UNSPACED_CHARACTER.findall(sample)) > len(sample) else "13a"
        return {
            "bleu": BLEU(tokenize=split, force=True, references=streams),
            "chrf": CHRF(references=streams),
            "bleu_lowercase": BLEU(lowercase=True, tokenize=split, force=True, references=streams),
        }

    def score(self, predictions: Predictions) -> Metrics:
        texts = [prediction["text"] for prediction in predictions]
        return {name: measure.corpus_score(texts, None).score for name, measure in self._measures.items()}

    def score_baseline(self) -> Metrics:
        return self.score([{"text": example.parts[0]} for example in self.examples])

    def error(self, example: Example, prediction: Prediction) -> float | None:
        from sacrebleu.metrics import CHRF

        return (1 - CHRF().sentence_score(prediction["text"], references(example.label)).score / 100) or None

    def in_words(self, parts: list[str], label: Any, prediction: Prediction) -> InWords:
        return parts, " | ".join(references(label)), prediction["text"]
