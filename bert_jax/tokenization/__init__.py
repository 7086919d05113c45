"""Tokenizers: loaded or trained, and saved so that `AutoTokenizer` gives the same ids."""

from bert_jax.tokenization.loading import load_tokenizer
from bert_jax.tokenization.tokenizer import Tokenizer
from bert_jax.tokenization.training import train_tokenizer

__all__ = ["Tokenizer", "load_tokenizer", "train_tokenizer"]
