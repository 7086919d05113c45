"""Trains WordPiece, SentencePiece and byte-level BPE tokenizers, with defaults that damage no script."""

import io
import logging
import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, trainers

from bert_jax.config import TokenizerConfig
from bert_jax.errors import InputError
from bert_jax.tokenization.patterns import ACCENTS, BYTE_LEVEL_WORD, INVISIBLE, LONG_RUN, LONGEST_WORD
from bert_jax.tokenization.sentencepiece_model import NORMAL, assemble, parse_model, tidy_spaces
from bert_jax.tokenization.tokenizer import ANGLE_SPECIALS, BERT_SPECIALS, Tokenizer, special_token

log = logging.getLogger(__name__)

_SPECIALS = list(BERT_SPECIALS.values())
_UNKNOWN = BERT_SPECIALS["unk"]
_PASSAGE = re.compile(r"\S.{0,999}(?!\S)|\S{1,1000}")
_RARE = 1e-6  # A character with a smaller share of the text is kept only while there is room to spare.
_SHARE_FOR_RARE = 1 / 8  # Rare characters are added until the alphabet takes this share of the vocabulary.
_LEAST_COVERAGE = 0.99


def train_tokenizer(texts: Iterable[str], config: TokenizerConfig) -> Tokenizer:
    """Keeps `texts` in memory. The same texts and config give the same tokenizer."""
    normalize = normalizers.Sequence(_cleaning(config)).normalize_str
    passages = [normalize(passage) for text in texts for passage in cut_passages(text)]
    counts = _count_characters(passages)
    if not counts:
        raise InputError("There is no text to train a tokenizer on. Check the data.")
    log.info("Training a %s tokenizer on %s characters.", config.kind, f"{sum(map(len, passages)):,}")
    if config.kind == "bpe":
        tokenizer = Tokenizer(_train_bpe(passages, config), ANGLE_SPECIALS)
    else:
        train = _train_wordpiece if config.kind == "wordpiece" else _train_sentencepiece
        tokenizer = Tokenizer(train(passages, counts, config), BERT_SPECIALS)
    if tokenizer.vocab_size < config.vocab_size:
        log.info(
            "The text gives only %s of the %s pieces asked for, so that is the vocabulary's size.",
            f"{tokenizer.vocab_size:,}",
            f"{config.vocab_size:,}",
        )
    return tokenizer.with_sentinels(config.sentinels) if config.sentinels else tokenizer


def cut_passages(text: str) -> list[str]:
    """The lines, cut at spaces into at most 1,000 characters. SentencePiece would skip long ones."""
    return _PASSAGE.findall(text)


def _cleaning(config: TokenizerConfig) -> list[normalizers.Normalizer]:
    steps: list[normalizers.Normalizer] = [normalizers.Replace(Regex(INVISIBLE), "")]
    if config.lowercase:
        steps.append(normalizers.Lowercase())
    if config.strip_accents:
        steps += [normalizers.NFD(), normalizers.Replace(Regex(ACCENTS), "")]
    return [*steps, normalizers.NFC()]


def _count_characters(texts: Iterable[str]) -> Counter[str]:
    codes = np.frombuffer("".join(texts).encode("utf-32-le"), "<u4")
    counts = np.zeros(0x110000, np.int64)
    np.add.at(counts, codes, 1)
    return Counter({chr(c): int(counts[c]) for c in np.flatnonzero(counts) if not chr(c).isspace()})


def _choose_alphabet(
    counts: Counter[str], config: TokenizerConfig, reserved: int, entries: Callable[[str], int]
) -> list[str]:
    """The characters that a new tokenizer knows, sorted. A character takes `entries` vocabulary entries."""
    total, vocab_size = counts.total(), config.vocab_size
    by_frequency = sorted(counts, key=lambda character: (-counts[character], character))
    common = [character for character in by_frequency if counts[character] >= _RARE * total]
    # Text that comes later, such as a question to fine-tune on, will use the keyboard's characters.
    letters = string.ascii_lowercase if config.lowercase else string.ascii_letters
    wanted = list(dict.fromkeys([*common, *letters, *string.digits, *string.punctuation]))
    candidates = list(dict.fromkeys([*wanted, *by_frequency]))
    used = reserved + np.cumsum([entries(character) for character in candidates])
    needed = int(used[len(common) - 1])
    with_keyboard = min(int(used[len(wanted) - 1]), needed + (vocab_size - needed) / 4)
    room = min(vocab_size, max(needed, with_keyboard, _SHARE_FOR_RARE * vocab_size))
    alphabet = candidates[: int(np.searchsorted(used, room, side="right"))]

    if needed > vocab_size:
        coverage = sum(counts[character] for character in alphabet) / total
        problem = (
            f"A vocabulary of {vocab_size:,} is too small for this text, whose {len(common):,} characters "
            f"alone take {needed:,} entries: {1 - coverage:.2%} of the text would be unknown. "
            f"Set tokenizer.vocab_size (--vocab-size) well above {needed:,}."
        )
        if coverage < _LEAST_COVERAGE:
            raise InputError(problem)
        log.warning(problem)
    return sorted(alphabet)


def _train_wordpiece(
    passages: Sequence[str], counts: Counter[str], config: TokenizerConfig
) -> tokenizers.Tokenizer:
    space_ideographs = normalizers.BertNormalizer(clean_text=False, strip_accents=False, lowercase=False)
    long_runs = pre_tokenizers.Split(Regex(LONG_RUN), "isolated")
    split = pre_tokenizers.Sequence([long_runs, pre_tokenizers.BertPreTokenizer()])

    def forms(character: str) -> list[str]:
        stands_alone = len(split.pre_tokenize_str(space_ideographs.normalize_str(f"a{character}"))) > 1
        return [character] if stands_alone else [character, f"##{character}"]

    alphabet = _choose_alphabet(counts, config, len(_SPECIALS), lambda character: len(forms(character)))
    learner = tokenizers.Tokenizer(models.WordPiece(unk_token=_UNKNOWN))
    learner.normalizer, learner.pre_tokenizer = space_ideographs, split
    trainer = trainers.WordPieceTrainer(
        vocab_size=config.vocab_size,
        # Seeding the vocabulary gives each letter both forms, wherever it was seen. It also fixes their ids,
        # by which the trainer breaks ties, and which it would otherwise take from a hash table's order.
        special_tokens=_SPECIALS + [form for character in alphabet for form in forms(character)],
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
    )
    learner.train_from_iterator(passages, trainer)

    vocab = learner.get_vocab(with_added_tokens=False)
    backend = tokenizers.Tokenizer(
        models.WordPiece(vocab, unk_token=_UNKNOWN, max_input_chars_per_word=LONGEST_WORD)
    )
    backend.normalizer = normalizers.Sequence([*_cleaning(config), space_ideographs])
    backend.pre_tokenizer = split
    backend.decoder = decoders.WordPiece()
    return backend


def _train_bpe(passages: Sequence[str], config: TokenizerConfig) -> tokenizers.Tokenizer:
    specials, alphabet = list(ANGLE_SPECIALS.values()), sorted(pre_tokenizers.ByteLevel.alphabet())
    if config.vocab_size < (least := len(specials) + len(alphabet)):
        raise InputError(
            f"tokenizer.vocab_size is too small for byte-level BPE. Raise it to at least {least}."
        )
    backend = tokenizers.Tokenizer(models.BPE())
    backend.normalizer = normalizers.Sequence(_cleaning(config))
    words = pre_tokenizers.Split(Regex(BYTE_LEVEL_WORD), "isolated")
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([words, to_bytes])
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=config.vocab_size,
        special_tokens=[special_token(token) for token in specials],
        initial_alphabet=alphabet,
        show_progress=False,
    )
    backend.train_from_iterator(passages, trainer)
    return backend


def _train_sentencepiece(
    passages: Sequence[str], counts: Counter[str], config: TokenizerConfig
) -> tokenizers.Tokenizer:
    counts.pop("▁", None)
    alphabet = _choose_alphabet(counts, config, len(_SPECIALS) + 1, lambda _: 1)
    left_out = dict.fromkeys(map(ord, counts.keys() - alphabet), " ")
    learned = _learn_unigrams((" ".join(p.translate(left_out).split()) for p in passages), config.vocab_size)
    lowest = min(learned.values(), default=0.0)
    scores = {character: learned.get(character, lowest) for character in ["▁", *alphabet]}
    longer = sorted((piece for piece in learned if len(piece) > 1), key=lambda p: (-learned[p], p))
    scores |= {piece: learned[piece] for piece in longer[: config.vocab_size - len(_SPECIALS) - len(scores)]}

    # Short binary fractions add up exactly and survive any JSON parser, so ties break the same everywhere.
    pieces = sorted(((p, round(s * 1024) / 1024) for p, s in scores.items()), key=lambda e: (-e[1], e[0]))
    model = models.Unigram([(token, 0.0) for token in _SPECIALS] + pieces, _SPECIALS.index(_UNKNOWN), False)
    backend = assemble(model, [*_cleaning(config), *tidy_spaces(r"\s")])
    backend.add_special_tokens([special_token(token) for token in _SPECIALS])
    return backend


def _learn_unigrams(passages: Iterator[str], vocab_size: int) -> dict[str, float]:
    import sentencepiece

    written = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=filter(None, passages),
            model_writer=written,
            vocab_size=vocab_size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            max_sentence_length=1 << 16,
            bos_id=-1,
            eos_id=-1,
            num_threads=16,  # Not the number of cores: the scores depend on how the sums are divided.
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"SentencePiece could not learn from this text ({error}). Give more text, or use WordPiece."
        ) from error
    proto = parse_model(written.getvalue())
    assert proto is not None
    return {p.piece: p.score for p in proto.pieces if p.type == NORMAL and p.piece not in _SPECIALS}
