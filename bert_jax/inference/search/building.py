"""Makes the entries and vectors of an index, and takes over from the last one whatever has not changed."""

import hashlib
import heapq
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from bert_jax.data.labelled.examples import Example, groups_of
from bert_jax.data.labelled.passages import PassageReader
from bert_jax.data.readers import Source
from bert_jax.errors import InputError
from bert_jax.inference.embedder import Embedder
from bert_jax.inference.search.cache import source_of
from bert_jax.inference.vector_files import Entry, EntryLines, Parts, StoredVectors, VectorOrigin, id_of
from bert_jax.progress import quietly
from bert_jax.storage.files import as_files
from bert_jax.tasks.screening import has_no_text, marks

KEYWORDS_INSTEAD = "search with --mode keyword"
_CHARACTERS_IN_A_PART = 1_000_000


def entries_of(examples: Iterable[Example], embedder: Embedder | None) -> EntryLines:
    """A copy of the texts. With an `embedder`, those that it cannot read are marked or refused."""
    if embedder:
        examples = embedder.screened(examples, "passages", KEYWORDS_INSTEAD)
    return EntryLines.of(
        {"id": id_of(x), **(x.record or {}), "text": x.parts[0]} | marks(x) for x in examples
    )


def read_entries(
    reader: PassageReader,
    sources: Sequence[Source],
    origin: VectorOrigin,
    earlier: StoredVectors | None,
    embedder: Embedder | None,
) -> tuple[EntryLines, dict[str, str]]:
    """The passages of the files, and why some files give none."""
    # Without a root, ids are row numbers, which run on from one file to the next.
    if earlier and earlier.origin and earlier.entries and reader.root is not None:
        # Whether there is text, and whether the model can read it, has to be judged on all the files.
        with suppress(InputError):
            same = {name for name, *_ in {*origin.files} & {*earlier.origin.files}}
            same -= earlier.origin.left_out.keys()
            left_out = _unreadable(changed := [x for x in sources if x.name not in same], reader)
            files = [x.name for x in changed if x.name not in left_out]
            new = entries_of(reader(as_files(files)) if files else (), embedder)
            kept = (entry for entry in earlier.entries if source_of(entry, same))
            order: dict[str | None, int] = {source.name: n for n, source in enumerate(sources)}
            if same:
                merged = heapq.merge(kept, new, key=lambda entry: order[source_of(entry, order)])
                return EntryLines.of(merged), left_out
    if len(left_out := _unreadable(sources, reader)) == len(sources):
        raise InputError(f"There is no text to search. {left_out[sources[0].name]}")
    files = [source.name for source in sources if source.name not in left_out]
    return entries_of(reader(as_files(files)), embedder), left_out


def with_vectors(
    entries: EntryLines, embedder: Embedder | None, prompt: str, earlier: StoredVectors | None = None
) -> Parts:
    """Embeds only the texts that `earlier` lacks. With no `embedder` the vectors have no dimensions."""
    if not entries.content:
        raise InputError("There is no text to search. Give it as --data.")
    groups = groups_of(entries, lambda entry: len(entry["text"]), _CHARACTERS_IN_A_PART)
    if embedder is None:
        return ((some, np.zeros((len(some), 0), np.float32)) for some in groups)
    stored = (
        zip(earlier.entries, np.asarray(earlier.vectors), strict=True) if earlier and earlier.entries else ()
    )
    known = {_digest(entry): vector for entry, vector in stored}
    # They were screened when they were read.
    missing = (Example("", (x["text"],), unknown=0.0) for x in entries if _digest(x) not in known)
    new = (vector for _, vectors in embedder(missing, prompt) for vector in vectors)

    def parts() -> Iterator[tuple[list[Entry], np.ndarray]]:
        for some in groups:
            yield some, np.stack([known[key] if key in known else next(new) for key in map(_digest, some)])
        next(new, None)  # The embedder reports truncated texts when it ends.

    return parts()


def _digest(entry: Entry) -> bytes:
    return hashlib.sha256(entry["text"].encode(errors="surrogatepass")).digest()


def _unreadable(sources: Sequence[Source], reader: PassageReader) -> dict[str, str]:
    """The files found in a folder that give no text, each with the reason."""
    reasons = {}
    for source in (source for source in sources if not source.named):
        try:
            with quietly():
                texts = sum(not has_no_text(x) for x in reader.whole_records(as_files(source.name)))
        except InputError as error:
            reasons[source.name] = str(error)
        else:
            reasons |= {} if texts else {source.name: f"{source.name} holds no text."}
    return reasons
