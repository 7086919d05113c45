"""Tells what kind of file a source is, and hands it to the reader for that kind."""

import re
from collections.abc import Iterator
from dataclasses import replace

from bert_jax.config import TextConfig
from bert_jax.data.readers import arrow, delimited, json_files, names, plain
from bert_jax.data.readers.decoding import decode, numbered_lines
from bert_jax.data.readers.reading import MANY_FILES, Reading
from bert_jax.data.readers.sources import Source
from bert_jax.data.readers.streams import Content, explain_read_errors, open_contents
from bert_jax.files import PathLike, as_path

_EXTRACT = "Extract its text first, and give that as plain text or JSON Lines."
_NOT_TEXT = {
    rb"%PDF-": f"is a PDF. {_EXTRACT}",
    rb"\{\\rtf": f"is an RTF document. {_EXTRACT}",
    rb"\xd0\xcf\x11\xe0": "is an office document. Save it as plain text or CSV.",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": f"is an image. {_EXTRACT}",
    rb"7z\xbc\xaf|Rar!\x1a": "is a 7z or RAR archive. Unpack it first.",
    rb"WARC/\d": f"is a web archive. {_EXTRACT}",
    rb"version https://git-lfs": "is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.",
    rb"(?:\xef\xbb\xbf)?\s*<mediawiki": "is a raw Wikipedia dump. Run WikiExtractor on it first.",
    rb"(?:\xef\xbb\xbf)?\s*<(?i:\?xml|!doctype html|html)": f"is HTML or XML. {_EXTRACT}",
}


def read_documents(source: Source, reading: Reading) -> Iterator[str]:
    """The documents of `source`: none is empty, and lines end in \\n."""
    reading = replace(reading, name=source.name)
    documents, skipped_before = 0, reading.tally.skipped_records
    for text in _read_source(source, reading):
        if text := text.replace("\r\n", "\n").replace("\r", "\n").strip():
            documents += 1
            yield text
        else:
            reading.tally.empty_records += 1
    if not documents and source.rows is None and reading.tally.skipped_records == skipped_before:
        if reading.files == 1 or (source.named and reading.files < MANY_FILES):
            raise reading.refusal(
                "is empty: it holds no text. Check that it was written in full, or leave it out."
            )
        reading.leave_out("it holds no text")


def read_lines(path: PathLike, encoding: str | None = None) -> Iterator[str]:
    """Every line of a text file, blank ones too, without its end."""
    reading = Reading(TextConfig(encoding=encoding), name=str(as_path(path)))
    with explain_read_errors(reading):
        for member, content in open_contents(reading):
            refuse_other_formats(member, content)
            for _, line in numbered_lines(member, decode(member, content)):
                yield line.removesuffix("\n")


def _read_source(source: Source, reading: Reading) -> Iterator[str]:
    if source.rows is not None:
        from bert_jax.data.readers.tfds import read_slice

        yield from read_slice(reading, source)
        return
    with explain_read_errors(reading):
        for member, content in open_contents(reading):
            yield from _read_content(member, content)


def _read_content(reading: Reading, content: Content) -> Iterator[str]:
    refuse_other_formats(reading, content)
    if arrow.is_columnar(reading, content):
        return arrow.read_columnar(reading, content)
    text, suffix = decode(reading, content), names.suffix(reading.name)
    first = text.first_line
    if not first and text.is_whole:
        return iter(())
    if plain.WIKI_START.match(first):
        return plain.read_wiki_docs(reading, text)
    if json_files.is_json(text, suffix):
        return json_files.read_json(reading, text, suffix)
    if suffix in ("csv", "tsv", "tab") or (
        reading.config.layout == "auto" and delimited.has_text_column(reading, text)
    ):
        return delimited.read_delimited(reading, text, suffix)
    return plain.read_plain(reading, text)


def refuse_other_formats(reading: Reading, content: Content) -> None:
    for start, problem in _NOT_TEXT.items():
        if re.match(start, content.head):
            raise reading.refusal(problem)
