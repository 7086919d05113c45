"""`predict`: what a model says about each input, and how right it is where the labels are known."""

from collections.abc import Iterator, Sequence
from typing import Any

from bert_jax.config import Config
from bert_jax.config.loading import Overrides
from bert_jax.downstream import problem_for
from bert_jax.downstream.examples import Example, Window
from bert_jax.downstream.problem import Prediction, Problem
from bert_jax.downstream.reading import Data
from bert_jax.downstream.sentences import SentenceReader
from bert_jax.errors import InputError
from bert_jax.files import PathLike
from bert_jax.inference.masks import guess_masks
from bert_jax.inference.session import by_example, chunks, runner, settings_for
from bert_jax.interop.loading import load_model
from bert_jax.pretrained import Pretrained
from bert_jax.progress import progress_bar


def predict(model: Pretrained | PathLike, data: Data, *, overrides: Overrides = ()) -> Iterator[Prediction]:
    """One prediction for each input, in order, as they are made. A model that is not fine-tuned fills masks.

    `data` is a path, or a list of texts, pairs, lists of words or records.
    """
    model = load_model(model)
    config = settings_for(model, overrides, "predict")
    if model.head is None:
        return _fill_masks(model.mask_filler(), data, config)
    return _predictions(model, data, config)


def score_model(model: Pretrained, data: Data, overrides: Overrides) -> dict[str, float]:
    config = settings_for(model, overrides, "evaluate")
    problem = _problem(model, config)
    examples = list(problem.read(config.task, model.head, labelled=True)(data, config.text))
    if not examples:
        raise InputError("There are no examples to score. Give them as --data.")
    if (
        problem.head.task == "qa"
        and problem.head.no_answer_threshold is None
        and not all(e.label for e in examples)
    ):
        problem.head = problem.head.model_copy(update={"no_answer_threshold": 0.0})
    windows = problem.cut(examples)
    problem.report_truncation(len(examples), "inputs")
    run, predictions = runner(model, "head", config), []
    with progress_bar("scoring", len(examples)) as bar:
        for some, theirs in zip(chunks(examples), chunks(windows), strict=True):
            predictions += predictions_from(problem, some, theirs, by_example(run, theirs))
            bar.update(len(some))
    return problem.score(examples, predictions) | {"examples": len(examples)}


def predictions_from(
    problem: Problem, examples: Sequence[Example], windows: Sequence[Sequence[Window]], outputs: Sequence[Any]
) -> list[Prediction]:
    return [
        _with_id(each[0], problem.predict(*each)) for each in zip(examples, windows, outputs, strict=True)
    ]


def _predictions(model: Pretrained, data: Data, config: Config) -> Iterator[Prediction]:
    problem, count = _problem(model, config), 0
    for examples in chunks(problem.read(config.task, model.head, labelled=False)(data, config.text)):
        windows = problem.cut(examples)
        count += len(examples)
        yield from predictions_from(
            problem, examples, windows, by_example(runner(model, "head", config), windows)
        )
    problem.report_truncation(count, "inputs")


def _fill_masks(model: Pretrained, data: Data, config: Config) -> Iterator[Prediction]:
    found = False
    for examples in chunks(SentenceReader(config.task, ["text"], labelled=False)(data, config.text)):
        masks = guess_masks(model, [example.parts[0] for example in examples], config)
        if not (found := found or any(masks)):
            raise InputError(
                f"{model.name} is not fine-tuned, so it can only fill masks, and this text has no [MASK]. "
                "Run `bert-jax finetune` first, or `bert-jax embed` for vectors."
            )
        yield from (_with_id(example, {"masks": own}) for example, own in zip(examples, masks, strict=True))


def _problem(model: Pretrained, config: Config) -> Problem:
    assert model.head is not None
    threshold = config.task.no_answer_threshold
    head = (
        model.head if threshold is None else model.head.model_copy(update={"no_answer_threshold": threshold})
    )
    return problem_for(head, model.tokenizer, config.data.seq_len)


def _with_id(example: Example, prediction: Prediction) -> Prediction:
    return prediction if example.id is None else {"id": example.id} | prediction
