"""`predict`, `fill_mask`, `generate` and `activations`: each loads a model, and puts it to one use."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from bert_jax.config import Config, load_config
from bert_jax.config.loading import Overrides, parse_overrides, refuse_others
from bert_jax.data.labelled.examples import Example, Prediction
from bert_jax.data.readers import Data, find_sources
from bert_jax.data.readers.memory import paths_in
from bert_jax.errors import InputError
from bert_jax.inference.mask_filler import Guess, MaskFiller
from bert_jax.inference.prediction_file import PredictionFile
from bert_jax.inference.serving import model_for_call
from bert_jax.inference.zero_shot import Labels, parse_labels
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import PathLike
from bert_jax.tokenization.unknown import SETTING

if TYPE_CHECKING:
    from bert_jax.inference.activations import Activations


def predict(
    model: Pretrained | PathLike,
    data: Data,
    *,
    labels: Labels | None = None,
    out: PathLike | None = None,
    overrides: Overrides = (),
) -> Iterator[Prediction]:
    """One prediction for each input, in order, as they are made. A model that is not fine-tuned fills masks.

    `data` is a path, a table, or a list of texts, pairs, lists of words or records. `out` is a .csv, .tsv,
    .jsonl or .parquet file for each input's columns and its prediction. It is whole when this returns.
    With `labels`, which are names or a dict of their descriptions, an embedder or an NLI model classifies.
    """
    paths, data = paths_in(data, strings_are_paths=False)
    files = list(dict.fromkeys(source.name for source in find_sources(paths, quiet=True))) if paths else []

    def placed(example: Example, prediction: Prediction) -> Prediction:
        place = {"row": example.row, "file": example.file if len(files) > 1 else None, "id": example.id}
        return {key: value for key, value in place.items() if value is not None} | prediction

    file = None if out is None else PredictionFile(out, files)
    described, loaded = None if labels is None else parse_labels(labels), model_for_call(model, data)
    predictor = loaded.as_zero_shot(described, overrides) if described else loaded.as_predictor(overrides)
    results = predictor(data, keep_records=file is not None)
    if file is None:
        return (placed(*result) for result in results)
    doubt = None if isinstance(predictor, MaskFiller) else predictor.doubt
    return file.write(((x.record or {}, placed(x, found)) for x, found in results), doubt)


def fill_mask(
    model: Pretrained | PathLike, text: str, *, top_k: int = 5, overrides: Overrides = ()
) -> list[list[Guess]]:
    """The likeliest tokens for each `[MASK]` in `text`, with their probabilities."""
    if top_k < 1:
        raise InputError(f"--top-k is {top_k}, but it should be at least 1.")
    filler, examples = model_for_call(model).as_mask_filler(overrides, "fill-mask"), [Example("", (text,))]
    filler.screen.check(examples)
    ((_, masks),) = filler.guess(examples, top_k)
    if not masks:
        raise InputError("The text has no [MASK]. Write it, in capitals, where the word to guess should go.")
    return masks


def generate(
    model: Pretrained | PathLike,
    data: Data,
    *,
    max_new_tokens: int | None = None,
    beams: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int = 0,
    overrides: Overrides = (),
) -> Iterator[dict[str, Any]]:
    """For each input, in order and as they are made: `row`, any `id`, `text`, and whether it `finished`.

    `data` is a path, a table or a list of texts. What is not given is as the model declares, or else greedy.
    With a `temperature` above 0 tokens are sampled, by `seed` and the input's row alone.
    """
    flags = {"max_new_tokens": max_new_tokens, "beams": beams}
    sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    rules = {key: value for key, value in (flags | sampling).items() if value is not None}
    return model_for_call(model, data).as_generator(overrides, rules, seed)(data)


def activations(
    model: Pretrained | PathLike, text: str, second: str | None = None, *, overrides: Overrides = ()
) -> "Activations":
    """Every layer's hidden states and attention weights for one text, which may hold [MASK], or a pair."""
    refuse_others(overrides := parse_overrides(overrides), (SETTING,), "activations")
    parts = (text,) if second is None else (text, second)
    return model_for_call(model).activations(parts, load_config(Config(), overrides))
