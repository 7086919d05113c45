"""`embed`: a vector for each text."""

import io
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from bert_jax.config import Config
from bert_jax.config.loading import Overrides
from bert_jax.downstream.problem import report_truncation
from bert_jax.downstream.reading import Data
from bert_jax.downstream.sentences import SentenceReader, sentence_windows
from bert_jax.errors import InputError
from bert_jax.files import PathLike, as_path, explain_write_errors, is_remote, write_parts
from bert_jax.inference.session import chunks, runner, settings_for
from bert_jax.interop.loading import load_model
from bert_jax.pretrained import Pretrained
from bert_jax.progress import progress_bar

_ROWS_AT_ONCE = 8192
# Of the largest. A layer norm leaves one direction with none, which must not be blown up.
_LEAST_VARIANCE = 1e-8


def embed(
    model: Pretrained | PathLike,
    data: Data,
    *,
    pooling: str = "mean",
    whiten: bool | Data = False,
    out: PathLike | None = None,
    overrides: Overrides = (),
) -> np.ndarray:
    """A float32 row for each input. With `out`, they stream into that .npy file, and the result maps it.

    `whiten` is True to fit the whitening to `data`, or other text to fit it to, so that separate calls agree.
    """
    if pooling not in ("mean", "cls"):
        raise InputError(f"The pooling is {pooling!r}, but it should be mean or cls.")
    if out is not None and (as_path(out).suffix != ".npy" or as_path(out).is_dir()):
        raise InputError(f"--out is {out}, but it should be a file that ends in .npy.")
    model = load_model(model)
    config, width = settings_for(model, overrides, "embed"), model.config.hidden_size
    whitening = (
        None if isinstance(whiten, bool) else _Whitening(_vectors(model, whiten, pooling, config), width)
    )
    with _spool(out) as spool:
        for vectors in _vectors(model, data, pooling, config):
            with explain_write_errors(out or "the vectors"):
                spool.write(vectors.tobytes())
        shape = spool.tell() // (4 * width), width
        if whiten is True:
            whitening = _Whitening(_read_back(spool, width), width)
        final = map(whitening, _read_back(spool, width)) if whitening else _read_back(spool, width)
        if out is None:
            return np.concatenate([np.zeros((0, width), np.float32), *final])
        write_parts(as_path(out), _npy(shape, final))
    return np.load(as_path(out).open("rb")) if is_remote(out) else np.load(as_path(out), mmap_mode="r")


def _vectors(model: Pretrained, data: Data, pooling: str, config: Config) -> Iterator[np.ndarray]:
    truncated = count = 0
    with progress_bar("embedding", None, unit=" texts") as bar:
        for examples in chunks(SentenceReader(config.task, (), labelled=False)(data, config.text)):
            windows, cut = sentence_windows(examples, model.tokenizer, config.data.seq_len)
            truncated, count = truncated + cut, count + len(examples)
            yield np.stack(runner(model, pooling, config)(windows))
            bar.update(len(examples))
    report_truncation(truncated, count, "inputs", config.data.seq_len)


class _Whitening:
    """Gives vectors a mean of zero and equal variance in every direction, with the least turning."""

    def __init__(self, parts: Iterable[np.ndarray], width: int) -> None:
        count, total, products = 0, np.zeros(width), np.zeros((width, width))
        for part in (part.astype(float) for part in parts):
            count, total, products = count + len(part), total + part.sum(0), products + part.T @ part
        if count <= width:
            raise InputError(
                f"Whitening {width} dimensions takes more than {width} texts, and there are {count}. "
                "Give --whiten a larger file to fit to."
            )
        self._mean = total / count
        variances, directions = np.linalg.eigh(products / count - np.outer(self._mean, self._mean))
        kept = variances > _LEAST_VARIANCE * variances.max()
        self._matrix = directions[:, kept] * variances[kept] ** -0.5 @ directions[:, kept].T

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return ((vectors - self._mean) @ self._matrix).astype(np.float32)


def _spool(out: PathLike | None) -> IO[bytes]:
    """Beside `out`, which also shows early that it can be written."""
    if out is None or is_remote(out):
        return io.BytesIO() if out is None else tempfile.TemporaryFile()
    with explain_write_errors(out):
        as_path(out).parent.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=as_path(out).parent)


def _read_back(spool: IO[bytes], width: int) -> Iterator[np.ndarray]:
    spool.seek(0)
    while content := spool.read(4 * width * _ROWS_AT_ONCE):
        yield np.frombuffer(content, np.float32).reshape(-1, width)


def _npy(shape: tuple[int, int], parts: Iterable[np.ndarray]) -> Iterator[bytes]:
    header, facts = io.BytesIO(), dict[str, Any](descr="<f4", fortran_order=False, shape=shape)
    np.lib.format.write_array_header_1_0(header, facts)
    yield header.getvalue()
    yield from (part.tobytes() for part in parts)
