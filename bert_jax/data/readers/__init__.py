"""Turns files, as people have them, into documents: strings with a line for each paragraph."""

from bert_jax.data.readers.documents import read_documents, read_lines
from bert_jax.data.readers.reading import Reading, Tally
from bert_jax.data.readers.sentences import split_sentences
from bert_jax.data.readers.sources import Source, find_sources

__all__ = ["Reading", "Source", "Tally", "find_sources", "read_documents", "read_lines", "split_sentences"]
