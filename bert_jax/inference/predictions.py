"""`predict`: what a model says about each input."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from bert_jax.config import Config
from bert_jax.config.loading import Overrides
from bert_jax.data.labelled.examples import Chunks, Example
from bert_jax.data.labelled.reading import Data, Reader
from bert_jax.data.readers import find_sources, memory
from bert_jax.errors import InputError
from bert_jax.inference.masks import guess_masks, mask_chunks
from bert_jax.inference.prediction_file import PredictionFile
from bert_jax.inference.screening import Screen, has_no_text, marks, needs_both_texts
from bert_jax.inference.session import INPUTS_AT_ONCE, Split, run_over, settings_for
from bert_jax.interop.loading import load_to_run
from bert_jax.pretrained import Pretrained
from bert_jax.progress import quietly
from bert_jax.storage.files import PathLike
from bert_jax.tasks.finetuning import spec_of
from bert_jax.tasks.task_spec import Outputs, Prediction

_Results = Iterator[tuple[Example, Prediction]]

_WHEN_BLANK = {"text": "", "answer": "", "finished": True}  # Any other value is None.


def predict(
    model: Pretrained | PathLike, data: Data, *, out: PathLike | None = None, overrides: Overrides = ()
) -> Iterator[Prediction]:
    """One prediction for each input, in order, as they are made. A model that is not fine-tuned fills masks.

    `data` is a path, a table, or a list of texts, pairs, lists of words or records. `out` is a .csv, .tsv,
    .jsonl or .parquet file for each input's columns and its prediction. It is whole when this returns.
    """
    paths, data = memory.paths_in(data, strings_are_paths=False)
    files = list(dict.fromkeys(source.name for source in find_sources(paths, quiet=True))) if paths else []

    def placed(example: Example, prediction: Prediction) -> Prediction:
        place = {"row": example.row, "file": example.file if len(files) > 1 else None, "id": example.id}
        return {key: value for key, value in place.items() if value is not None} | prediction

    if out is None:
        return (
            placed(*result) for result in _results(load_to_run(model), data, overrides, keep_records=False)
        )
    file, results = (
        PredictionFile(out, files),
        _results(load_to_run(model), data, overrides, keep_records=True),
    )
    return file.write((example.record or {}, placed(example, found)) for example, found in results)


def _results(model: Pretrained, data: Data, overrides: Overrides, *, keep_records: bool) -> _Results:
    config = settings_for(model, overrides, "predict")
    if model.embedder and "mlm" not in model.heads:
        raise InputError(f"{model.name} is an embedding model, and has no labels. Use `embed` or `search`.")
    if model.head is None:
        model.require_encoder("predict")
        reader = Reader(config, trained_on=("text",), keep_records=keep_records)
        model = model.mask_filler()
        examples = Screen(model, config, "inputs").ahead(reader, data, _trial(model, config, mask_chunks))
        return _fill_masks(model, examples, config)
    spec = spec_of(model.head).adapted(config.task)
    reader = spec.read(config, labelled=False)
    reader.keep_records = keep_records
    screen = Screen(model, config, "inputs", words=spec.head_kind == "token")
    examples = screen.ahead(reader, data, _trial(model, config, spec.chunks))

    def predicted(example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        prediction = spec.predict(example, chunks, outputs)
        if has_no_text(example, any_part=needs_both_texts(model)):
            return _emptied(prediction) | {"blank": True}
        return prediction | marks(example)

    return ((x[0], predicted(*x)) for x in run_over(model, "head", config, examples, spec.chunks))


def _trial(model: Pretrained, config: Config, split: Split) -> Callable[[list[Example]], object]:
    """Meets whatever `split` refuses, without running the model."""
    return quietly()(lambda examples: split(examples, model.tokenizer, config.data.seq_len))


def _emptied(prediction: Prediction) -> Prediction:
    """The same keys with no result, so that a table keeps its columns."""

    def empty(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return dict.fromkeys(value)
        return [] if isinstance(value, list) else _WHEN_BLANK.get(key)

    return {key: empty(key, value) for key, value in prediction.items() if key != "best_guess"}


def _fill_masks(model: Pretrained, examples: Iterator[Example], config: Config) -> _Results:
    results = guess_masks(model, examples, config)
    first = list(itertools.islice(results, INPUTS_AT_ONCE))
    if first and not any(masks for _, masks in first):
        raise InputError(
            f"{model.name} is not fine-tuned, so it can only fill masks, and this text has no [MASK]. "
            "Run `bert-jax finetune` first, or `bert-jax embed` for vectors."
        )
    yield from (
        (example, {"masks": masks} | marks(example)) for example, masks in itertools.chain(first, results)
    )
