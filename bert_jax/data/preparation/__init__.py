"""Text to a corpus: encode it into parts, choose each document's fate, and write the shards."""

from bert_jax.data.preparation.build import prepare_corpus
from bert_jax.data.preparation.sampling import tokenizer_fit, train_tokenizer_on

__all__ = ["prepare_corpus", "tokenizer_fit", "train_tokenizer_on"]
