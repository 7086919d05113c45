"""Finds the documents of --eval-data that are near-copies of those in a cleaned corpus.

Cleaning keeps near-copies out of its own held-out split. A corpus stores its documents' sketches so that the
same can hold for text that is held out later.
"""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from bert_jax.config import TextConfig
from bert_jax.data.corpus import SKETCHES, Corpus
from bert_jax.data.preparation.cleaning import minhash, near_copies
from bert_jax.data.readers import ReadContext, Source, read_documents
from bert_jax.errors import InputError
from bert_jax.installs import how_to_install
from bert_jax.progress import progress_bar

log = logging.getLogger(__name__)

_SKETCHES_AT_ONCE = 1 << 15


def unseen_documents(
    sources: Sequence[Source], text: TextConfig, training: Sequence[Corpus]
) -> NDArray | None:
    """Whether each document is no near-copy of one in `training`. None if that cannot be told."""
    context = ReadContext(text, len(sources))
    seen = _seen((x for source in sources for x in read_documents(source, context)), training)
    if seen is None or not seen.any():
        return None
    if seen.all():
        raise InputError(
            "Every document of --eval-data is a near-copy of one that would be trained on. Give other text, "
            "or prepare the corpus with --exclude and the files of --eval-data."
        )
    log.warning(
        f"{seen.sum():,} of the {len(seen):,} documents of --eval-data are near-copies of training text, and "
        "are not scored. To score them all, prepare the corpus with --exclude and the files of --eval-data."
    )
    return ~seen


def refuse_if_seen(scored: Corpus, training: Sequence[Corpus]) -> None:
    if (seen := _seen(_decoded(scored), training)) is not None and seen.any():
        raise InputError(
            f"{seen.sum():,} of the {len(seen):,} documents of {scored.path} are near-copies of training "
            "text. Give its text as --eval-data, and those are left out."
        )


def _seen(documents: Iterable[str], training: Sequence[Corpus]) -> NDArray[np.bool_] | None:
    if not (cleaned := [corpus for corpus in training if corpus.has_sketches]):
        return None
    if not minhash.is_installed():
        log.warning(
            f"--eval-data is not checked for near-copies of training text. "
            f"For that, {how_to_install('clean')}"
        )
        return None
    sketches = np.concatenate([np.empty(0, minhash.SKETCH), *near_copies.sketches_of(documents)])
    return near_copies.resemble_any(sketches, itertools.chain.from_iterable(map(_stored_sketches, cleaned)))


def _stored_sketches(corpus: Corpus) -> Iterator[NDArray]:
    if not (path := corpus.path / SKETCHES).exists():
        raise InputError(f"The corpus file {path} is missing. Copy it again, or prepare the corpus again.")
    with path.open("rb") as file, progress_bar("Comparing", corpus.documents, unit="document") as bar:
        while stored := file.read(_SKETCHES_AT_ONCE * minhash.SKETCH.itemsize):
            count = len(stored) // minhash.SKETCH.itemsize
            yield np.frombuffer(stored, minhash.SKETCH, count)
            bar.update(count)


def _decoded(corpus: Corpus) -> Iterator[str]:
    stream = corpus.stream("all")
    ids, _ = stream.read(0, stream.size)
    ids = ids[ids != stream.sentence_id]
    return (
        corpus.tokenizer.decode(x[1:]) for x in np.split(ids, np.flatnonzero(ids == stream.document_id))[1:]
    )
