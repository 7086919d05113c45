"""Predicts and scores with a fine-tuned model."""

import dataclasses
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from bert_jax.config import Config, Head
from bert_jax.data.labelled.examples import Chunks, Example, Examples, Outputs, Prediction
from bert_jax.data.labelled.labels import are_numbers
from bert_jax.data.labelled.text_lists import InputReader, Read
from bert_jax.data.readers import Data
from bert_jax.errors import InputError
from bert_jax.evaluation.breakdown import breakdown
from bert_jax.evaluation.evaluator import InWords
from bert_jax.inference.loaded import LoadedModel, Results, run_over
from bert_jax.progress import progress_bar, quietly
from bert_jax.tasks.parts.data import TaskData, with_class_names
from bert_jax.tasks.parts.model import TaskModel
from bert_jax.tasks.screening import has_no_text, marks, without_blanks
from bert_jax.tasks.task import refuse_unlabelled, task_named

_WHEN_BLANK = {"text": "", "answer": "", "finished": True}  # Any other value is None.


class Predictor:
    def __init__(self, model: LoadedModel, head: Head, config: Config) -> None:
        self._model, self._head, self._config, self._task = model, head, config, task_named(head.task)
        refuse_unlabelled(config, head.task)
        if config.task.long_texts and not self._task.data.has_classes:
            raise InputError(f"task.long_texts has no effect on {head.task}. Leave it out.")
        self.doubt = self._task.model(head).doubt

    def __call__(self, data: Data, *, keep_records: bool = False) -> Iterator[tuple[Example, Prediction]]:
        model, task_data, read = self._model.cached((Predictor, id(self._config)), self._for_inputs)
        if keep_records:
            read = dataclasses.replace(task_data.new_reader(labelled=False), keep_records=True)

        def try_out(examples: Examples) -> None:
            """The inputs are chunked once on trial, so that any refusal comes before the first result."""
            if not (isinstance(data, list) and len(data) == 1):
                with quietly():
                    task_data.chunks(examples)

        examples = task_data.screen(self._model, "inputs").ahead(read, data, try_out)

        def predicted(example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
            prediction = model.predict(example, chunks, outputs)
            return finished(example, prediction, any_part=task_data.needs_every_part)

        return ((result[0], predicted(*result)) for result in self._run(model, task_data, examples))

    def score(self, data: Data) -> dict[str, Any]:
        config, task_data = self._config, self._data(self._head, self._config)
        if not (examples := list((reader := task_data.new_reader(labelled=True))(data))):
            raise InputError("There are no examples to score. Give them as --data.")
        examples, blank = without_blanks(examples, any_part=task_data.needs_every_part)
        unknown = task_data.screen(self._model, "examples").check(examples)
        config = with_class_names(config, reader) if are_numbers(self._head.labels) else config
        model, task_data = self._configured(config, examples)
        for example in examples:
            task_data.target(example)  # Refuses an unknown label before the model runs.
        with progress_bar("scoring", len(examples), iterable=self._run(model, task_data, examples)) as bar:
            predictions = [model.predict_for_scoring(*result) for result in bar]
        evaluator = self._task.evaluator.for_head(model.head, examples, task_data.label_ids)
        counts = {"examples": len(examples)} | blank | ({"unknown_examples": unknown} if unknown else {})
        return evaluator(predictions) | counts | breakdown(evaluator, model.head.labels, predictions)

    def show(self, samples: Examples) -> list[InWords]:
        """Each sample with the prediction for it, and how sure that is."""
        model, task_data = self._task.model(self._head), self._data(self._head, self._config)
        evaluator, rows = self._task.evaluator.for_head(self._head, []), []
        results = self._run(model, task_data, [Example("", sample.parts) for sample in samples])
        for sample, result in zip(samples, results, strict=True):
            prediction = model.predict(*result)
            texts, label, predicted = evaluator.in_words(list(sample.parts), sample.label, prediction)
            confidence = f" ({prediction['score']:.0%})" if "score" in prediction else ""
            rows.append((texts, label, predicted + confidence))
        return rows

    def _for_inputs(self) -> tuple[TaskModel, TaskData, Read]:
        model, task_data = self._configured(self._config)
        return model, task_data, InputReader(partial(task_data.new_reader, labelled=False))

    def _data(self, head: Head, config: Config) -> TaskData:
        return self._task.data(head, config, self._model.tokenizer)

    def _configured(self, config: Config, labelled: Examples = ()) -> tuple[TaskModel, TaskData]:
        model = self._task.model(self._head).configured(config.task, labelled)
        return model, self._data(model.head, config)

    def _run(self, model: TaskModel, task_data: TaskData, examples: Iterable[Example]) -> Results:
        run, seq_len = self._model.backend.head(model, self._config.speed), self._config.data.seq_len
        return run_over(run, examples, task_data.chunks, seq_len, model.outputs, per_token=model.per_token)


def finished(example: Example, prediction: Prediction, *, any_part: bool = False) -> Prediction:
    """With the marks of a measured example, and with no result for a blank one."""
    if has_no_text(example, any_part=any_part):
        return _emptied(prediction) | {"blank": True}
    return prediction | marks(example)


def _emptied(prediction: Prediction) -> Prediction:
    """The same keys with no result, so that a table keeps its columns."""

    def empty(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return dict.fromkeys(value)
        return [] if isinstance(value, list) else _WHEN_BLANK.get(key)

    return {key: empty(key, value) for key, value in prediction.items() if key != "best_guess"}
