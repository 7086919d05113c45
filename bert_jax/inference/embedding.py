"""`embed`: a vector for each text."""

import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import get_args

import numpy as np

from bert_jax.config.embedder import EmbedderConfig
from bert_jax.config.loading import Overrides
from bert_jax.config.task import Pooling
from bert_jax.data.labelled.reading import Data, Reader
from bert_jax.data.nearest import normalized
from bert_jax.data.readers import find_sources
from bert_jax.data.readers.memory import paths_in
from bert_jax.data.readers.versions import check_unchanged
from bert_jax.errors import InputError
from bert_jax.inference.embedder import Embedder
from bert_jax.inference.models import Model
from bert_jax.inference.serving import model_for_call
from bert_jax.inference.vector_files import Parts, VectorFiles, VectorOrigin, id_of
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import PathLike, as_path, explain_write_errors, is_remote
from bert_jax.storage.privacy import as_private_as
from bert_jax.tasks.screening import marks

# As a share of the largest. A layer norm leaves one direction with no variance, which must not be scaled up.
_LEAST_VARIANCE = 1e-8


def embed(
    model: Pretrained | PathLike,
    data: Data,
    *,
    pooling: str | None = None,
    prompt: str | None = None,
    dimensions: int | None = None,
    whiten: bool | Data = False,
    normalize: bool = False,
    out: PathLike | None = None,
    overrides: Overrides = (),
) -> np.ndarray:
    """A float32 row for each input. With `out`, they stream into that .npy file, and the result maps it.

    The rows are what the model declares, or else the mean of its last hidden states; `pooling` sets its
    modules aside. `prompt` is a name that it declares, or text. The rows are then cut to `dimensions`,
    whitened and normalised. `whiten` is True to fit to `data`, or other text, so that separate calls agree.
    """
    if pooling not in (None, *get_args(Pooling)):
        raise InputError(f"The pooling is {pooling!r}, but it should be mean or cls.")
    if out is not None and (as_path(out).suffix != ".npy" or as_path(out).is_dir()):
        raise InputError(f"--out is {out}, but it should be a file that ends in .npy.")
    paths, data = paths_in(data, strings_are_paths=False)
    fit_paths: list[str] = []
    if not isinstance(whiten, bool):
        fit_paths, whiten = paths_in(whiten, strings_are_paths=False)
    sources = find_sources(paths, quiet=True) if paths else []
    inputs = [source.name for source in sources]
    if out is not None:
        VectorFiles(as_path(out)).check_replaceable([*inputs, *fit_paths])
    embedder = _embedder(model_for_call(model, data), pooling, dimensions, overrides)
    prompt, width = embedder.prompt(prompt), embedder.width

    def parts_of(data: Data) -> Parts:
        for examples, vectors in embedder(embedder.reader(Reader)(data), prompt):
            yield [{"id": id_of(example)} | marks(example) for example in examples], vectors
        check_unchanged(sources)

    parts = parts_of(data)
    if whiten is True:
        parts = _whitened(parts, width, out)
    elif whiten is not False:
        parts = _changed(parts, _whitening((vectors for _, vectors in parts_of(whiten)), width))
    if normalize:
        parts = _changed(parts, normalized)
    if out is None:
        return np.concatenate([np.zeros((0, width), np.float32), *(vectors for _, vectors in parts)])
    is_whitened = whiten is not False
    origin = VectorOrigin.of(embedder, prompt, paths, sources, normalized=normalize, whitened=is_whitened)
    with as_private_as(inputs, out):
        return VectorFiles(as_path(out)).write(parts, width, origin).vectors


def _embedder(model: Model, pooling: str | None, dimensions: int | None, overrides: Overrides) -> Embedder:
    prompts = model.vector_settings.prompts
    plain = EmbedderConfig.model_validate({"pooling": [pooling], "prompts": prompts}) if pooling else None
    embedder = model.as_embedder(overrides, "embed", plain)
    if dimensions is None:
        return embedder
    most = embedder.settings.widths(model.config.hidden_size)[-1]
    if not 1 <= dimensions <= most:
        raise InputError(f"--dimensions is {dimensions}, and {model.name} has {most}. Give 1 to {most}.")
    return Embedder(model, embedder.settings.model_copy(update={"dimensions": dimensions}), embedder.config)


def _changed(parts: Parts, change: Callable[[np.ndarray], np.ndarray]) -> Parts:
    return ((entries, change(vectors)) for entries, vectors in parts)


def _whitened(parts: Parts, width: int, out: PathLike | None) -> Parts:
    """Fits the whitening to the parts themselves, which meanwhile wait in a temporary file beside `out`."""
    folder = None if out is None or is_remote(out) else as_path(out).parent
    with explain_write_errors(out or "the vectors"), tempfile.TemporaryFile(dir=folder) as spool:

        def spooled() -> Iterator[np.ndarray]:
            for part in parts:
                pickle.dump(part, spool)
                yield part[1]

        whitening, end = _whitening(spooled(), width), spool.tell()
        spool.seek(0)
        while spool.tell() < end:
            yield from _changed([pickle.load(spool)], whitening)


def _whitening(parts: Iterable[np.ndarray], width: int) -> Callable[[np.ndarray], np.ndarray]:
    """ZCA whitening: a mean of zero, and equal variance in every direction."""
    count, total, products = 0, np.zeros(width), np.zeros((width, width))
    for part in (part.astype(float) for part in parts):
        count, total, products = count + len(part), total + part.sum(0), products + part.T @ part
    if count <= width:
        raise InputError(
            f"Whitening {width} dimensions takes more than {width} texts, and there are {count}. "
            "Give --whiten a larger file to fit to."
        )
    mean = total / count
    variances, directions = np.linalg.eigh(products / count - np.outer(mean, mean))
    kept = variances > _LEAST_VARIANCE * variances.max()
    matrix = directions[:, kept] * variances[kept] ** -0.5 @ directions[:, kept].T
    return lambda vectors: ((vectors - mean) @ matrix).astype(np.float32)
