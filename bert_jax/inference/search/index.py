"""What a search ranks: the vectors that `embed` stored, or the passages of some data, indexed once."""

import dataclasses
import hashlib
import itertools
import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from bert_jax.config import Config, load_config
from bert_jax.data.keywords import Keywords
from bert_jax.data.labelled.beir import find_collection
from bert_jax.data.labelled.examples import text_capacity
from bert_jax.data.labelled.passages import PassageReader, TextReader
from bert_jax.data.labelled.reading import Data
from bert_jax.data.readers import Source, find_sources, names, pages
from bert_jax.data.readers.earlier_rules import earlier_rules
from bert_jax.data.readers.sources import listed
from bert_jax.data.readers.versions import check_unchanged
from bert_jax.errors import InputError
from bert_jax.inference.embedder import Embedder
from bert_jax.inference.models import Model
from bert_jax.inference.search.building import entries_of, read_entries, with_vectors
from bert_jax.inference.search.cache import IndexCache, open_cache
from bert_jax.inference.vector_files import Entry, EntryLines, StoredVectors, VectorFiles, VectorOrigin
from bert_jax.installs import how_to_install
from bert_jax.storage.files import Path, as_files, as_path
from bert_jax.version import __version__

log = logging.getLogger(__name__)


Mode = Literal["hybrid", "dense", "keyword"]


@dataclass(frozen=True)
class Index:
    mode: Mode
    vectors: np.ndarray  # For keywords alone, they may have no dimensions.
    entries: Callable[[Collection[int]], dict[int, Entry]]  # Looks up the entries of some rows.
    embedder: Embedder  # Makes queries' vectors that can be compared with these.
    prompt: str  # The prompt of the passages.
    keywords: Keywords | None = None
    normalized: bool = False
    blank_rows: Sequence[int] = ()  # `embed` keeps a row for a blank text, which is no hit.


def embedded_index(
    model: Model,
    path: Path,
    prompt: str | None,
    overrides: dict[str, Any],
    mode: Mode | None,
    *,
    reranks: bool,
) -> Index:
    """From the .npy file of `embed`, whose settings then apply to the queries."""
    needs_text = "--rerank" if reranks else None if mode in (None, "dense") else f"--mode {mode}"
    stored = VectorFiles(path).open()
    vectors, entries, origin = stored.vectors, stored.entries, stored.origin
    if vectors.ndim != 2 or vectors.dtype.kind != "f" or not len(vectors):
        raise InputError(
            f"{path} holds {vectors.dtype} of shape {vectors.shape}, where a search needs a row of floats "
            "for each passage. Write it with `bert-jax embed`."
        )
    if origin is None or entries is None:
        return _bare_index(model.as_embedder(overrides, "search"), path, vectors, needs_text)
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
    if change and needs_text:
        raise InputError(f"{needs_text} needs the texts of {path}, and {change}. Give the texts as --data.")
    if change and origin.data:
        log.warning("%s may be out of date: %s. Run `bert-jax embed` again.", path, change)
    if len(blank_rows := entries.blank_rows()) == len(vectors):
        raise InputError(f"There is no text to search: each row of {path} is of a blank text.")
    index = Index("dense", vectors, entries, embedder, wanted, None, origin.normalized, blank_rows)
    if not needs_text and (change or mode == "dense"):
        return index
    with open_cache() as cache:
        try:
            texts = _texts_of(path, stored, sources, embedder.config, cache, key := _key(origin, "texts"))
        except InputError as error:
            if needs_text:
                raise
            log.warning("Searching by vectors alone, as the texts cannot be matched to them. %s", error)
            return index
        keywords = None if mode == "dense" else cache.keywords(key, texts, len(vectors))
    return dataclasses.replace(index, mode=mode or "hybrid", entries=texts, keywords=keywords)


def data_index(
    embedder: Embedder, paths: list[str], data: Data, prompt: str, split: bool | None, mode: Mode
) -> Index:
    """`split` cuts long texts into passages, and by default holds for a folder or several files."""
    encoder = None if mode == "keyword" else embedder
    if not paths:
        with open_cache():  # Old indexes go at any search.
            entries = entries_of(_reader(embedder, [], [], prompt, split)(data), encoder)
        vectors = np.concatenate([some for _, some in with_vectors(entries, encoder, prompt)])
        keywords = (
            None if mode == "dense" else Keywords.of(lambda: (x["text"] for x in entries), len(vectors))
        )
        return Index(mode, vectors, entries, embedder, prompt, keywords)
    if collection := find_collection(paths):
        paths, split = [collection.corpus], bool(split)
    with open_cache() as cache:
        sources = find_sources(paths, one_split=True, also=PassageReader.also_suffixes, skip_unreadable=True)
        reader = _reader(embedder, paths, sources, prompt, split)
        sources = _without_pages_unless_readable(sources, reader.root)
        origin = VectorOrigin.of(embedder, prompt, paths, sources)
        key = _key(origin, reader.capacity, reader.root, reader.config.speed, encoder is None)
        stored = cache.get(key)
        if stored and stored.origin and stored.origin.files == origin.files:
            log.info("Using the stored index of this data and model, in %s.", cache.folder)
            _report_unreadable(stored.origin.left_out)
        else:
            news = "The data has changed. Updating" if stored else "New data. Storing"
            log.info("%s its index in %s.", news, cache.folder)
            # Reading is quick and embedding slow, so a copy spares the files from having to stay unchanged.
            if any(source.rows for source in sources):  # A TFDS dataset's slices are no files.
                entries = entries_of(reader(as_files(paths)), encoder)
            else:
                entries, left_out = read_entries(reader, sources, origin, stored, encoder)
                origin = origin.model_copy(update={"left_out": left_out})
                _report_unreadable(left_out)
            check_unchanged(sources)
            parts = partial(with_vectors, entries, encoder, prompt, stored)
            stored = cache.put(key, parts, encoder.width if encoder else 0, origin)
        assert stored.entries is not None
        keywords = None if mode == "dense" else cache.keywords(key, stored.entries, len(stored.vectors))
    return Index(mode, stored.vectors, stored.entries, embedder, prompt, keywords)


def _reader(
    embedder: Embedder, paths: list[str], sources: Sequence[Source], prompt: str, split: bool | None
) -> PassageReader:
    reader = PassageReader(embedder.config)
    are_documents = len(sources) > 1 or any(
        not source.named or names.suffix(source.name) in reader.also_suffixes for source in sources
    )
    if are_documents if split is None else split:
        tokenizer = reader.tokenizer = embedder.model.tokenizer
        room = text_capacity(tokenizer, embedder.config.data.seq_len, 1)
        reader.capacity = room - embedder.prompt_tokens(prompt)
        reader.root = _root(paths, [source.name for source in sources]) if paths else None
    return reader


def _without_pages_unless_readable(sources: list[Source], root: str | None) -> list[Source]:
    found = {x.name for x in sources if not x.named and names.suffix(x.name) in names.PAGE_SUFFIXES}
    if not found or pages.can_be_read():
        return sources
    files = listed([name.removeprefix(f"{root}/") for name in found])
    if len(found) == len(sources):
        raise InputError(
            f"There are only HTML and PDF files: {files}. To search them, {how_to_install('documents')}"
        )
    log.warning(f"Skipped, as they are HTML or PDF: {files}. To search them, {how_to_install('documents')}")
    return [source for source in sources if source.name not in found]


def _texts_of(
    path: Path,
    embedded: StoredVectors,
    sources: Sequence[Source],
    config: Config,
    cache: IndexCache,
    key: str,
) -> EntryLines:
    """The entries of a .npy file with their texts. They are a copy, as the files may change."""
    stored, origin = cache.get(key), embedded.origin
    assert origin is not None
    assert embedded.entries is not None
    if not (stored and stored.origin and stored.origin.files == origin.files):
        examples = TextReader(load_config(config, origin.reading))(as_files(origin.data))
        with earlier_rules() if origin.data_version == 1 else nullcontext():
            texts = entries_of(examples, None)
        check_unchanged(sources)
        if sum(1 for _ in texts) != len(embedded.vectors):
            raise InputError(f"The texts of {path} are not read as they were. Run `bert-jax embed` again.")
        entries = EntryLines.of(text | entry for text, entry in zip(texts, embedded.entries, strict=True))
        stored = cache.put(key, partial(with_vectors, entries, None, ""), 0, origin)
    assert stored.entries is not None
    return stored.entries


def _key(origin: VectorOrigin, *settings: object) -> str:
    """All that shapes the vectors and ids but the files' content, so that an index replaces a stale one."""
    made_with = origin.model_dump_json(exclude={"model", "files", "left_out"})
    return hashlib.sha256(repr((__version__, made_with, settings)).encode()).hexdigest()[:24]


def _report_unreadable(reasons: dict[str, str]) -> None:
    for reason in reasons.values():
        log.warning("Left out of the search: %s", reason)


def _bare_index(embedder: Embedder, path: Path, vectors: np.ndarray, needs_text: str | None) -> Index:
    name = embedder.model.name
    if vectors.shape[1] != embedder.width:
        raise InputError(
            f"{path} has {vectors.shape[1]} dimensions and {name} gives {embedder.width}, so another model "
            "made it. Write it with `bert-jax embed`."
        )
    if needs_text:
        raise InputError(f"{needs_text} needs texts, and {path} has only vectors. Give the texts as --data.")
    log.warning(
        f"Nothing beside {path} says which model made it, and the hits mean nothing unless {name} did. "
        "Each id is an index into it, from 0."
    )
    return Index("dense", vectors, lambda rows: {row: {"id": row} for row in rows}, embedder, "")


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
