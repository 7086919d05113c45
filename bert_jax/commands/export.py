"""`export`: writes a model for another library, and scores it before and after if there is data."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bert_jax.commands.evaluate import evaluate
from bert_jax.config.loading import Overrides, parse_overrides
from bert_jax.data.labelled.examples import Chunk, Chunks
from bert_jax.data.readers import Data
from bert_jax.data.readers.memory import paths_in, rereadable
from bert_jax.engines.engine import Program
from bert_jax.errors import InputError
from bert_jax.inference.models import load_model
from bert_jax.interop import export as writing
from bert_jax.interop.export_scores import Scores
from bert_jax.pretrained import Pretrained
from bert_jax.progress import quietly
from bert_jax.storage.files import Path, PathLike

_KEPT_OF_A_CALL = 64


def export(
    model: Pretrained | PathLike,
    out: PathLike,
    *,
    format: str = "hf",
    quantize: str | None = None,
    data: Data | None = None,
    split: str | None = None,
    query_prompt: str | None = None,
    document_prompt: str | None = None,
    overrides: Overrides = (),
    step: int | None = None,
    generator: bool = False,
    language: str | Sequence[str] = (),
    license: str | None = None,
    push_to_hub: str | None = None,
) -> Path:
    """Writes the model in that `format`, with its tokenizer, into `out`: new, or an earlier export.

    An ONNX file may `quantize` to "int8", which is refused if the outputs drift far. With `data`, the model
    and the export are scored as `evaluate` does with the next four arguments. The scores go into the card,
    and under `export_scores` into bert_jax.json.

    Of an ELECTRA run it writes the discriminator, or if asked the `generator`. `language` and `license` go
    into the model card, in place of the base model's. `push_to_hub` names a repository to upload it to,
    which is private if it is new.
    """
    options = {"split": split, "query_prompt": query_prompt, "document_prompt": document_prompt}
    overrides = parse_overrides(overrides)
    if data is None and (overrides or any(x is not None for x in options.values())):
        raise InputError("--set, --split and the prompts are for scoring. Give --data, or leave them out.")
    return writing.export(
        model,
        out,
        format=format,
        quantize=quantize,
        scorer=None if data is None else _Scorer(data, options, overrides),
        step=step,
        generator=generator,
        language=language,
        license=license,
        push_to_hub=push_to_hub,
    )


class _Scorer:
    def __init__(self, data: Data, options: dict[str, Any], overrides: dict[str, Any]) -> None:
        self.paths, data = paths_in(data, strings_are_paths=True)
        self._data, self._options, self._overrides = rereadable(data), options, overrides

    def original(self, model: Pretrained) -> tuple[Scores, Chunks]:
        watched = dataclasses.replace(load_model(model))  # The caller's model keeps its own backend.
        vars(watched)["backend"] = recorder = _Recorder(watched.backend)
        return evaluate(watched, self._data, **self._options, overrides=self._overrides), recorder.inputs

    def exported(self, folder: Path) -> Scores:
        with quietly():  # The original has had the same warnings.
            model = dataclasses.replace(load_model(folder), name="The export")
            usable = {k: x for k, x in self._overrides.items() if not (model.onnx and k.startswith("speed."))}
            return evaluate(model, self._data, **self._options, overrides=usable)


class _Recorder:
    """Stands in for a backend, and keeps some inputs of its programs, as each task has framed them."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend
        self.inputs: list[Chunk] = []

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._backend, name)
        return partial(self._program, found) if name in ("head", "vectors") else found

    def _program(self, build: Callable[..., Program], *arguments: Any) -> Program:
        run = build(*arguments)

        def recorded(chunks: Chunks) -> list[np.ndarray]:
            self.inputs += chunks[:: max(len(chunks) // _KEPT_OF_A_CALL, 1)]
            return run(chunks)

        return recorded
