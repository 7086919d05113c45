"""A retrieval test collection in BEIR's layout: `corpus.*`, `queries.*` and `qrels/SPLIT.*`."""

import logging
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bert_jax.config import Config
from bert_jax.data.labelled.cells import (
    BadRecordError,
    Record,
    as_label,
    as_number,
    cell,
    without_zero_fraction,
)
from bert_jax.data.labelled.columns import Columns
from bert_jax.data.labelled.examples import Example
from bert_jax.data.labelled.passages import QueryReader, TextReader
from bert_jax.data.labelled.reading import Reader, Records
from bert_jax.data.readers import ReadContext, tfds
from bert_jax.data.readers.context import TableHints
from bert_jax.data.readers.decoding import Text, numbered_lines
from bert_jax.data.readers.header import known_names
from bert_jax.errors import InputError
from bert_jax.storage.files import Path, as_path

log = logging.getLogger(__name__)

Qrels = dict[str, dict[str, int]]  # For each query's id, the relevance of each judged document.

_QUERY_IDS, _DOCUMENT_IDS = ("query-id", "qid"), ("corpus-id", "doc-id", "pid")
_GRADES = "score", "relevance", "label"


class Judgements(NamedTuple):
    documents: dict[str, Example]
    queries: dict[str, Example]  # Only the queries that are judged.
    qrels: Qrels


@dataclass(frozen=True)
class Collection:
    folder: Path
    corpus: str

    def has(self, split: str) -> bool:
        return _named(self.folder / "qrels", split) is not None

    def read(self, config: Config, split: str) -> Judgements:
        if (judged := _named(self.folder / "qrels", split)) is None:
            present = sorted(x.name.partition(".")[0] for x in (self.folder / "qrels").iterdir())
            raise InputError(
                f"{self.folder} has no qrels/{split}.tsv. Add it, or to `evaluate` set --split to one of: "
                f"{', '.join(filter(None, present)) or 'none'}."
            )
        if (asked := _named(self.folder, "queries")) is None:
            raise InputError(f"{self.folder} has a corpus and qrels, but no queries.jsonl. Add it.")
        judgements = list(_QrelsReader(config, labelled=True)(judged))
        queries, documents = _by_id(_QueryReader(config)(asked)), _by_id(_CorpusReader(config)(self.corpus))
        columns = (
            _ids([x.parts[n] for x in judgements], known) for n, known in enumerate((queries, documents))
        )
        qrels: Qrels = {}
        for example, query, document in zip(judgements, *columns, strict=True):
            if qrels.setdefault(query, {}).setdefault(document, example.label) != example.label:
                raise InputError(f"{example.location}, gives a pair a second, different score. Keep one.")
        if absent := [query for query in qrels if query not in queries]:
            raise InputError(
                f"{judged} judges {len(absent):,} queries that {asked} lacks, such as `{absent[0]}`. "
                "Check that both come from the same collection."
            )
        named = {document for grades in qrels.values() for document in grades}
        if unknown := sorted(named - documents.keys()):
            problem = (
                f"{judged} judges {len(unknown):,} documents that the corpus lacks, such as `{unknown[0]}`."
            )
            if len(unknown) == len(named):
                raise InputError(f"{problem} Check that both come from the same collection.")
            log.warning("%s They count as not found.", problem)
        return Judgements(documents, {query: queries[query] for query in qrels}, qrels)


def find_collection(paths: Sequence[str]) -> Collection | None:
    if len(paths) != 1 or paths[0].startswith(tfds.PREFIX) or not (as_path(paths[0]) / "qrels").is_dir():
        return None
    corpus = _named(folder := as_path(paths[0]), "corpus")
    return Collection(folder, corpus) if corpus else None


def _named(folder: Path, stem: str) -> str | None:
    """The file or folder with this name, whatever its suffixes and letter case."""
    found = (str(x) for x in folder.iterdir() if x.name.partition(".")[0].casefold() == stem.casefold())
    return min(found, key=lambda name: (name.endswith(".npy") or ".ids." in name, len(name)), default=None)


def _by_id(examples: Iterable[Example]) -> dict[str, Example]:
    by_id: dict[str, Example] = {}
    for example in examples:
        if example.id is None:
            raise InputError(f"{example.location}, has no `_id`, by which the qrels name it. Give it one.")
        if (first := by_id.setdefault(example.id, example)) is not example:
            raise InputError(f"{example.location}, has the same id as {first.location}. Make ids unique.")
    return by_id


def _ids(written: list[str], known: Container[str]) -> list[str]:
    """Ids stay as typed, unless none is known that way: pandas may have turned every `7` into `7.0`."""
    return written if any(x in known for x in written) else list(map(without_zero_fraction, written))


class _CorpusReader(TextReader):
    def check_unread(self, columns: Columns) -> None:
        """In this layout `title` and `text` are what is searched, and published scores rest on those."""
        if not columns.named("text"):
            super().check_unread(columns)


class _QueryReader(_CorpusReader, QueryReader):
    pass


class _QrelsReader(Reader):
    hints = TableHints(names=(*_QUERY_IDS, *_DOCUMENT_IDS, *_GRADES), guess_header=False)

    def read_text(self, reading: ReadContext, text: Text) -> Records:
        """TREC's files have any run of spaces and tabs between their cells."""
        lines = list(filter(str.strip, text.head if text.is_whole else text.head[:-1]))
        widths = Counter(len(line.split()) for line in lines).most_common(1)
        has_delimiter = any(all(line.count(mark) > 1 for line in lines[-5:]) for mark in "\t,;|")
        if reading.config.delimiter or has_delimiter or not widths or widths[0][0] not in (3, 4):
            return super().read_text(reading, text)
        return _spaced_records(reading, text, widths[0][0])

    def open(self, columns: Columns, records: Records) -> Records:
        found = [name for x in (_QUERY_IDS, _DOCUMENT_IDS, _GRADES) if (name := columns.named(*x))]
        if all(map(str.isdigit, columns.names)) and len(columns.names) in (3, 4):
            found = [columns.names[0], *columns.names[-2:]]  # TREC's files have an unused second column.
        if len(found) != 3:
            raise columns.reading.refusal("should have the columns `query-id`, `corpus-id` and `score`.")
        self.text_columns, self.label_columns = tuple(found[:2]), found[2:]
        return records

    def parts(self, record: Record) -> tuple[str, ...]:
        return tuple(as_label(cell(record, column), column) for column in self.text_columns)

    def label(self, record: Record, parts: tuple[str, ...]) -> int:
        written = super().label(record, parts)
        if (grade := as_number(written, self.label_columns[0], set())) is None or not grade.is_integer():
            raise BadRecordError(f"has the relevance `{written}`. Give a whole number.")
        return int(grade)


def _spaced_records(reading: ReadContext, text: Text, width: int) -> Records:
    names = [str(n + 1) for n in range(width)]
    for number, line in numbered_lines(reading, text):
        if len(cells := line.split()) == width:
            if len(known_names(reading, cells)) > 1:
                names = cells
            else:
                yield f"line {number}", dict(zip(names, cells, strict=True))
        elif cells:
            problem = f"has {len(cells)} cells, but most lines have {width}. Correct it."
            reading.bad_record(problem, f"line {number}")
