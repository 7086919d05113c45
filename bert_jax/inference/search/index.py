"""The vectors that a search ranks: those that `embed` stored, or those of some data, made once and kept."""

import dataclasses
import hashlib
import itertools
import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from bert_jax.config import load_config
from bert_jax.data.labelled.beir import find_collection
from bert_jax.data.labelled.examples import Example, text_capacity
from bert_jax.data.labelled.passages import PassageReader, TextReader
from bert_jax.data.labelled.reading import Data
from bert_jax.data.readers import Source, find_sources, names
from bert_jax.data.readers.earlier_rules import earlier_rules
from bert_jax.data.readers.versions import check_unchanged
from bert_jax.errors import InputError
from bert_jax.inference.embedder import Embedder
from bert_jax.inference.models import Model
from bert_jax.inference.search.cache import IndexCache
from bert_jax.inference.vector_files import Entry, EntryLines, Parts, VectorFiles, VectorOrigin, id_of
from bert_jax.progress import quietly
from bert_jax.storage.files import Path, as_files, as_path, cache_dir
from bert_jax.tasks.screening import has_no_text, marks
from bert_jax.version import __version__

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Index:
    vectors: np.ndarray
    entries: Callable[[Collection[int]], dict[int, Entry]]  # Looks up the entries of some rows.
    embedder: Embedder  # Makes queries' vectors that can be compared with these.
    prompt: str  # The prompt of the passages.
    normalized: bool = False
    blank_rows: Sequence[int] = ()  # `embed` keeps a row for a blank text, which is no hit.


def embedded_index(
    model: Model, path: Path, prompt: str | None, overrides: dict[str, Any], *, with_text: bool
) -> Index:
    """From the .npy file of `embed`, whose settings then apply to the queries."""
    stored = VectorFiles(path).open()
    vectors, entries, origin = stored.vectors, stored.entries, stored.origin
    if vectors.ndim != 2 or vectors.dtype.kind != "f" or not len(vectors):
        raise InputError(
            f"{path} holds {vectors.dtype} of shape {vectors.shape}, where a search needs a row of floats "
            "for each passage. Write it with `bert-jax embed`."
        )
    if origin is None or entries is None:
        return _bare_index(model.as_embedder(overrides, "search"), path, vectors, with_text)
    if origin.model_fingerprint != model.encoder_fingerprint:
        raise InputError(
            f"{path} was made by another model, named {origin.model}, so its vectors mean nothing to "
            f"{model.name}. Search with that model, or run `bert-jax embed` again with this one."
        )
    if origin.whitened:
        raise InputError(f"{path} is whitened, and queries would not be. Embed again without --whiten.")
    embedder = model.as_embedder(overrides, "search", origin.embedder)
    declared = model.vector_settings
    if (wanted := embedder.prompt(prompt, declared.document_prompt or origin.prompt)) != origin.prompt:
        raise InputError(
            f"{path} was made with the prompt {origin.prompt!r}, and passages should have {wanted!r}. Embed "
            f"again with --prompt {wanted!r}, or accept these with --document-prompt {origin.prompt!r}."
        )
    if any(getattr(declared, x) != getattr(origin.embedder, x) for x in ("pooling", "dense", "normalize")):
        log.warning("%s was not pooled as %s declares. The queries are pooled as it was.", path, model.name)
    sources, change = _sources_of(origin)
    if change and with_text:
        raise InputError(f"--rerank needs the texts of {path}, and {change}. Give the texts as --data.")
    if change and origin.data:
        log.warning("%s may be out of date: %s. Run `bert-jax embed` again.", path, change)
    if with_text:  # They are copied now, as the files may change while results are being taken.
        examples = TextReader(load_config(embedder.config, origin.reading))(as_files(origin.data))
        with earlier_rules() if origin.data_version == 1 else nullcontext():
            entries = EntryLines.of(map(_entry, embedder.screened(examples, "passages")))
        check_unchanged(sources)
        if sum(1 for _ in entries) != len(vectors):
            raise InputError(f"The texts of {path} are not read as they were. Run `bert-jax embed` again.")
    if len(blank_rows := entries.blank_rows()) == len(vectors):
        raise InputError(f"There is no text to search: each row of {path} is of a blank text.")
    return Index(vectors, entries, embedder, wanted, origin.normalized, blank_rows)


def data_index(embedder: Embedder, paths: list[str], data: Data, prompt: str, split: bool | None) -> Index:
    """`split` cuts long texts into passages, and by default holds for a folder or several files."""
    if collection := find_collection(paths):
        paths, split = [collection.corpus], bool(split)
    (cache := IndexCache(cache_dir("search"))).tidy()
    also = PassageReader.also_suffixes
    sources = find_sources(paths, one_split=True, also=also, skip_unreadable=True) if paths else []
    reader = PassageReader(embedder.config)
    are_documents = len(sources) > 1 or any(
        not source.named or names.suffix(source.name) in reader.also_suffixes for source in sources
    )
    if are_documents if split is None else split:
        tokenizer = reader.tokenizer = embedder.model.tokenizer
        room = text_capacity(tokenizer, embedder.config.data.seq_len, 1)
        reader.capacity = room - embedder.prompt_tokens(prompt)
        reader.root = _root(paths, [source.name for source in sources]) if paths else None

    if not paths:
        some_entries, some_vectors = zip(*_parts(embedder, reader(data), prompt), strict=True)
        entries = [entry for some in some_entries for entry in some]
        vectors = np.concatenate(some_vectors)
        return Index(vectors, lambda rows: {n: entries[n] for n in rows}, embedder, prompt)
    origin = VectorOrigin.of(embedder, prompt, paths, sources)
    stored = cache.get(key := _key(origin, reader))
    if stored and stored.origin and stored.origin.files == origin.files:
        log.info("Using the stored vectors of this data and model, in %s.", cache.folder)
        _report_unreadable(stored.origin.left_out)
    else:
        news = "The data has changed." if stored else "New data."
        log.info("%s Storing its vectors in %s.", news, cache.folder)
        origin = origin.model_copy(update={"left_out": _unreadable(sources, reader)})
        _report_unreadable(origin.left_out)
        # Reading is quick and embedding slow, so a copy spares the files from having to stay unchanged.
        files = as_files([source.name for source in sources if source.name not in origin.left_out])
        is_tfds = any(source.rows for source in sources)  # A TFDS dataset's slices are no files.
        copy = EntryLines.of(map(dataclasses.asdict, reader(as_files(paths) if is_tfds else files)))
        check_unchanged(sources)

        def parts() -> Parts:
            examples = (Example(parts=tuple(fields.pop("parts")), **fields) for fields in copy)
            return _parts(embedder, examples, prompt)

        stored = cache.put(key, parts, embedder.width, origin)
    assert stored.entries is not None
    return Index(stored.vectors, stored.entries, embedder, prompt)


def _key(origin: VectorOrigin, reader: PassageReader) -> str:
    """All that shapes the vectors and ids but the files' content, so that new vectors replace stale ones."""
    made_with = origin.model_dump_json(exclude={"model", "files", "left_out"})
    settings = __version__, reader.capacity, reader.root, reader.config.speed.model_dump_json(), made_with
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:24]


def _parts(embedder: Embedder, examples: Iterable[Example], prompt: str) -> Parts:
    is_empty = True
    for some, vectors in embedder(embedder.screened(examples, "passages"), prompt):
        is_empty = False
        yield list(map(_entry, some)), vectors
    if is_empty:
        raise InputError("There is no text to search. Give it as --data.")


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
    if len(reasons) == len(sources):
        raise InputError(f"There is no text to search. {reasons[sources[0].name]}")
    return reasons


def _report_unreadable(reasons: dict[str, str]) -> None:
    for reason in reasons.values():
        log.warning("Left out of the search: %s", reason)


def _bare_index(embedder: Embedder, path: Path, vectors: np.ndarray, with_text: bool) -> Index:
    name = embedder.model.name
    if vectors.shape[1] != embedder.width:
        raise InputError(
            f"{path} has {vectors.shape[1]} dimensions and {name} gives {embedder.width}, so another model "
            "made it. Write it with `bert-jax embed`."
        )
    if with_text:
        raise InputError(f"--rerank needs texts, and {path} has only vectors. Give the texts as --data.")
    log.warning(
        f"Nothing beside {path} says which model made it, and the hits mean nothing unless {name} did. "
        "Each id is an index into it, from 0."
    )
    return Index(vectors, lambda rows: {row: {"id": row} for row in rows}, embedder, "")


def _sources_of(origin: VectorOrigin) -> tuple[list[Source], str | None]:
    """The files of some vectors as they are now, and how they have changed, if they have."""
    if not origin.data:
        return [], "they were given in memory"
    try:
        sources = find_sources(origin.data, quiet=True)
    except InputError:
        return [], f"{', '.join(origin.data)} is no longer there"
    return sources, None if origin.is_of(sources) else f"{', '.join(origin.data)} has changed since"


def _root(paths: list[str], files: list[str]) -> str:
    """The folder that was named, or else the deepest that holds all the files."""
    if len(paths) == 1 and as_path(paths[0]).is_dir():
        return str(as_path(paths[0]))
    folders = zip(*(name.split("/")[:-1] for name in files), strict=False)
    return "/".join(level[0] for level in itertools.takewhile(lambda level: len(set(level)) == 1, folders))


def _entry(example: Example) -> Entry:
    return {"id": id_of(example), **(example.record or {}), "text": example.parts[0]} | marks(example)
