"""The size of a corpus and a sample of its text, from reading a bounded part of it."""

import heapq
import itertools
import random
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from bert_jax.config import TextConfig
from bert_jax.data.corpus import Corpus, is_corpus
from bert_jax.data.pretraining.spans import read_text
from bert_jax.data.readers import ReadContext, Source, find_sources, read_documents, split_sentences
from bert_jax.errors import InputError
from bert_jax.tokenization import Tokenizer

_MOST_BYTES, _MOST_BYTES_OF_A_FILE, _MOST_FILES = 32 << 20, 8 << 20, 500
_PASSAGES, _PASSAGE_CHARACTERS, _SAMPLE_CHARACTERS = 10_000, 2000, 1_000_000
_BLOCKS, _BLOCK_IDS = 32, 2048


@dataclass
class Survey:
    characters: float = 0  # Of the text that is not prepared.
    documents: int = 0  # Only those that were read.
    unread_documents: int = 0  # An estimate.
    is_estimate: bool = False
    prepared: list[Corpus] = field(default_factory=list)
    passages: list[str] = field(default_factory=list)  # In random order.

    def tokens(self, tokenizer: Tokenizer, passages: Sequence[str] = ()) -> int:
        """In the whole corpus, at the rate of `passages` or else of the sample."""
        passages = passages or self.passages
        rate = sum(map(len, tokenizer.encode_batch(passages))) / sum(map(len, passages))
        return max(round(rate * self.characters) + sum(corpus.tokens for corpus in self.prepared), 1)

    @property
    def special_tokens(self) -> int:
        """Those that start and end each document in a row."""
        return 2 * (self.documents + self.unread_documents)

    @property
    def multi_sentence_share(self) -> float:
        some = self.passages[:200]
        return statistics.fmean([len(split_sentences(x)) > 1 for x in some], [len(x) for x in some])


def survey(paths: Sequence[str], text: TextConfig) -> Survey:
    found, generator = Survey(prepared=[Corpus(path) for path in paths if is_corpus(path)]), random.Random(0)
    if len({corpus.manifest.tokenizer_fingerprint for corpus in found.prepared}) > 1:
        raise InputError("These corpora were prepared with different tokenizers. Give their text as --data.")
    raw = [path for path in paths if not is_corpus(path)]
    documents = itertools.chain(
        _read(find_sources(raw), text, found, generator) if raw else (),
        *map(_decoded, found.prepared),
    )
    passages = (
        passage
        for document in documents
        for start in range(0, len(document), _PASSAGE_CHARACTERS)
        if (passage := document[start : start + _PASSAGE_CHARACTERS].strip())
    )
    drawn = heapq.nlargest(_PASSAGES, passages, key=lambda _: generator.random())
    found.documents += sum(corpus.documents for corpus in found.prepared)
    totals = itertools.accumulate(map(len, drawn))
    found.passages = [x for x, total in zip(drawn, totals, strict=True) if total <= _SAMPLE_CHARACTERS]
    if not found.passages:
        raise InputError("--data holds no text. Check the path, and text.field if the files have columns.")
    return found


def _read(sources: list[Source], text: TextConfig, found: Survey, generator: random.Random) -> Iterator[str]:
    """Counts into `found`. Files are drawn by size, and the unread ones get their characters per byte."""
    total, read, rates = sum(source.size for source in sources), 0, []
    context = ReadContext(text, len(sources), logged=set())
    drawn = sorted(sources, key=lambda source: generator.expovariate(source.size + 1))
    for source in drawn[:_MOST_FILES]:
        if read > _MOST_BYTES:
            break
        buffers: list[int] = []
        context.on_bytes, characters, used = buffers.append, 0, 0
        for document in read_documents(source, context):
            # Readers fetch ahead, so the text is level with the bytes only when they have just fetched more.
            if buffers and total > _MOST_BYTES and used >= _MOST_BYTES_OF_A_FILE:
                break
            used += sum(buffers)
            buffers.clear()
            characters += len(document)
            found.documents += 1
            yield document
        else:
            used = source.size
        used = min(used, source.size)
        read += used
        found.characters += characters
        rates.append(characters / max(used, 1))
    found.characters += statistics.mean(rates) * (total - read)
    found.unread_documents = round(found.documents * (total - read) / max(read, 1))
    found.is_estimate = read < total


def _decoded(corpus: Corpus) -> Iterator[str]:
    stream = corpus.stream("all")
    starts = range(0, stream.size, max(stream.size // _BLOCKS, _BLOCK_IDS))
    text = read_text(stream, [(start, start + _BLOCK_IDS) for start in starts])
    return (corpus.tokenizer.decode(text.tokens[start:stop]) for start, stop, _ in text.spans)
