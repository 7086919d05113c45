"""Tokenizers that spell English letter by letter, and text that they cannot read."""

import string

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers

from bert_jax.tokenization import Tokenizer
from bert_jax.tokenization.tokenizer import BERT_SPECIALS

LETTERS = string.ascii_lowercase + string.digits + ".,?"
KHMER, TAMIL = "ទូកក្រហមនៅកំពង់ផែ", "சிவப்பு படகு கரையில்"


def wordpiece_letters():
    """Uncased, as BERT is."""
    pieces = [*BERT_SPECIALS.values(), *LETTERS, *(f"##{letter}" for letter in LETTERS)]
    backend = tokenizers.Tokenizer(models.WordPiece({x: n for n, x in enumerate(pieces)}, unk_token="[UNK]"))
    backend.normalizer, backend.pre_tokenizer = (
        normalizers.BertNormalizer(),
        pre_tokenizers.BertPreTokenizer(),
    )
    backend.decoder = decoders.WordPiece()
    return Tokenizer(backend, BERT_SPECIALS)


def unigram_letters():
    """With T5's rules for spaces and variant forms."""
    specials = {"pad": "<pad>", "sep": "</s>", "unk": "<unk>"}
    pieces = [(piece, -1.0) for piece in (*specials.values(), "▁", *LETTERS)]
    backend = tokenizers.Tokenizer(models.Unigram(pieces, unk_id=2))
    backend.normalizer, backend.decoder = normalizers.NFKC(), decoders.Metaspace()
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    return Tokenizer(backend, specials)
