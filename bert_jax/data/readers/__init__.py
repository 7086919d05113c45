"""Turns files, as people have them, into documents: strings with a line for each paragraph."""

from bert_jax.data.readers.context import ReadContext, Source, TableHints, Tally
from bert_jax.data.readers.decoding import Text
from bert_jax.data.readers.documents import read_documents, read_lines
from bert_jax.data.readers.memory import Data, data_paths
from bert_jax.data.readers.sentences import split_sentences, split_verbatim
from bert_jax.data.readers.sources import find_sources

__all__ = [
    "Data",
    "ReadContext",
    "Source",
    "TableHints",
    "Tally",
    "Text",
    "data_paths",
    "find_sources",
    "read_documents",
    "read_lines",
    "split_sentences",
    "split_verbatim",
]
