"""Folders that other tools wrote give the ids of transformers, or are refused by the setting's name."""

import io
import json
import pickle
import pydoc_data.topics

import pytest
import sentencepiece
import tokenizers
from tokenizers.processors import TemplateProcessing

from bert_jax.config import load_config
from bert_jax.data.framing import Framing
from bert_jax.errors import InputError
from bert_jax.tokenization import load_tokenizer
from bert_jax.tokenization.pieces import with_words

PROSE = [line for topic in pydoc_data.topics.topics.values() for line in topic.splitlines() if line.strip()]
LINES = ["The class has an object.", "Naïve  names raise ERRORS", "a 鳥類 in the code"]
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "京", "都", "京都", "##都", "cafe", "café", "Café"]


def write(folder, model_type=None, **settings):
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    if model_type:
        (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    return folder


def sentencepiece_file(path, lines=PROSE[:400], size=250):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=size, minloglevel=2
    )
    path.write_bytes(model.getvalue())


def plain_ids(reference, lines=LINES):
    return reference(lines, add_special_tokens=False)["input_ids"]


@pytest.fixture
def bert(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(PIECES))
    return tmp_path


@pytest.fixture
def byte_level(tmp_path):
    learner = tokenizers.ByteLevelBPETokenizer()
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "<|endoftext|>"]
    learner.train_from_iterator(PROSE[:200], vocab_size=400, special_tokens=specials, show_progress=False)
    learner.save_model(str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        (
            {"tokenizer_class": "BertJapaneseTokenizer", "word_tokenizer_type": "sudachi"},
            "word_tokenizer_type",
        ),
        ({"tokenizer_class": "BertJapaneseTokenizer", "subword_tokenizer_type": "character"}, "subword_tok"),
        ({"tokenizer_class": "PhobertTokenizer"}, "PhobertTokenizer"),
        ({"tokenizer_class": "HerbertTokenizerFast"}, "HerbertTokenizerFast"),
        ({"truncation_side": "left"}, "truncation_side"),
        ({"never_split": ["[UNK]", "c++"]}, r"never_split. to \['c\+\+'\]"),
        ({"do_basic_tokenize": False}, "do_basic_tokenize"),
        ({"auto_map": {"AutoTokenizer": ["mine.Mine", None]}}, "auto_map"),
        ({"do_lower_case": "false"}, "do_lower_case"),
        ({"split_digits": True}, "split_digits"),
    ],
)
def test_a_setting_that_is_not_followed_is_refused_by_name(bert, settings, named):
    with pytest.raises(InputError, match=named):
        load_tokenizer(write(bert, "bert", **settings))


def test_the_special_tokens_map_and_the_models_config_are_checked_too(bert):
    (bert / "special_tokens_map.json").write_text('{"reverse": true}')
    with pytest.raises(InputError, match=r"special_tokens_map\.json sets `reverse`"):
        load_tokenizer(bert)
    (bert / "config.json").write_text('{"model_type": "roberta", "tokenizer_class": "BertweetTokenizer"}')
    with pytest.raises(InputError, match=r"config\.json has the tokenizer class BertweetTokenizer"):
        load_tokenizer(bert)


def test_harmless_settings_change_nothing(bert):
    expected = load_tokenizer(write(bert, "bert", do_lower_case=True)).fingerprint
    usual = {"never_split": ["[UNK]", "[SEP]"], "do_basic_tokenize": True, "truncation_side": "right"}
    usual |= {"padding_side": "left", "max_len": 512, "init_inputs": [], "full_tokenizer_file": None}
    usual |= {"name_or_path": "x", "stride": 0, "legacy": False, "chat_template": "{{ x }}", "new_key": None}
    assert load_tokenizer(write(bert, do_lower_case=True, **usual)).fingerprint == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"tokenize_chinese_chars": False},
        {"strip_accents": False},
        {"do_lower_case": False, "strip_accents": True},
        {"additional_special_tokens": ["<drug>"], "marker_token": "<here>"},
        {"added_tokens_decoder": {"12": {"content": "<drug>", "special": True}}},
        {"additional_special_tokens": ["<drug>"], "split_special_tokens": True},
    ],
    ids=str,
)
def test_the_config_outranks_tokenizer_json_and_outlives_saving(bert, auto_tokenizer, settings):
    load_tokenizer(write(bert, do_lower_case=True)).save(bert)
    texts = ["Café 京都 <drug> café"]
    tokenizer = load_tokenizer(write(bert, "bert", **settings))
    tokenizer.save(bert / "saved")
    expected = plain_ids(auto_tokenizer(bert), texts)
    assert tokenizer.encode_inputs(texts) == expected == plain_ids(auto_tokenizer(bert / "saved"), texts)
    assert load_tokenizer(bert / "saved").encode_inputs(texts) == expected


def test_bert_japanese_without_a_word_splitter_keeps_kanji_together(bert, auto_tokenizer):
    write(bert, "bert", tokenizer_class="BertJapaneseTokenizer", word_tokenizer_type="basic")
    assert (
        [load_tokenizer(bert).encode("京都 Café")]
        == plain_ids(auto_tokenizer(bert), ["京都 Café"])
        == [[7, 11]]
    )


def test_a_template_or_truncation_in_tokenizer_json_that_is_not_followed_is_refused(bert):
    load_tokenizer(bert).save(bert)
    write(bert, "bert", tokenizer_class="PreTrainedTokenizerFast")
    file = tokenizers.Tokenizer.from_file(str(bert / "tokenizer.json"))
    file.post_processor = TemplateProcessing("$A [SEP] [CLS]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)])
    file.save(str(bert / "tokenizer.json"))
    with pytest.raises(InputError, match=r"`\$A \[SEP\] \[CLS\]` by its `post_processor`"):
        load_tokenizer(bert)
    file.enable_truncation(8, direction="left")
    file.save(str(bert / "tokenizer.json"))
    with pytest.raises(InputError, match="truncates on the left"):
        load_tokenizer(bert)


@pytest.mark.parametrize("model_type", ["gpt2", "roberta", "bart"])
@pytest.mark.parametrize("settings", [{}, {"add_prefix_space": True}], ids=str)
def test_vocab_json_and_merges_load_as_in_transformers(byte_level, auto_tokenizer, model_type, settings):
    reference = auto_tokenizer(write(byte_level, model_type, **settings))
    for source in (byte_level, byte_level / "vocab.json", byte_level / "merges.txt"):
        assert load_tokenizer(source).encode_batch(LINES) == plain_ids(reference)
    ended = [f"a{reference.eos_token}b"]
    assert load_tokenizer(byte_level).for_prompts.encode_inputs(ended) == plain_ids(reference, ended)
    reference.save_pretrained(byte_level)
    assert load_tokenizer(byte_level).encode_batch(LINES) == plain_ids(reference)
    write(byte_level, add_prefix_space=not settings)  # It now disagrees with tokenizer.json.
    assert load_tokenizer(byte_level).encode_batch(LINES) == plain_ids(auto_tokenizer(byte_level))


def test_half_of_a_byte_level_tokenizer_is_refused(byte_level):
    (byte_level / "merges.txt").write_text("#version: 0.2\n")
    with pytest.raises(InputError, match="too few merges"):
        load_tokenizer(byte_level)
    (byte_level / "merges.txt").unlink()
    with pytest.raises(InputError, match=r"Put its merges\.txt beside it"):
        load_tokenizer(byte_level)


def test_a_decoders_start_token_is_followed(byte_level, auto_tokenizer):
    expected = auto_tokenizer(write(byte_level, "gpt2", add_bos_token=True))(LINES[0])["input_ids"]
    load_tokenizer(byte_level).save(byte_level / "run")
    tokenizer = load_tokenizer(byte_level / "run")
    assert (
        Framing.of(load_config("gpt2-tiny").model, tokenizer).prompt(tokenizer.encode(LINES[0])) == expected
    )
    tokenizer.save(byte_level / "export", template="$A")
    assert auto_tokenizer(byte_level / "export")(LINES[0])["input_ids"] == expected


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("xlm-roberta", {}),
        ("xlm-roberta", {"add_prefix_space": False}),
        (
            "bert",
            {"tokenizer_class": "XLMRobertaTokenizer", "do_lower_case": True},
        ),
        ("camembert", {}),
    ],
    ids=str,
)
def test_fairseqs_ids_under_any_file_name(tmp_path, auto_tokenizer, model_type, settings):
    file = "sentencepiece.bpe.model"
    sentencepiece_file(tmp_path / file)
    reference = auto_tokenizer(write(tmp_path, model_type, **settings))
    tokenizer = load_tokenizer(tmp_path)
    assert tokenizer.encode_batch(LINES) == plain_ids(reference)
    assert tokenizer.roles == {role: getattr(reference, f"{role}_token_id") for role in tokenizer.roles}
    assert tokenizer.vocab_size == max(reference.get_vocab().values()) + 1
    (tmp_path / file).rename(tmp_path / "sentencepiece.model")
    assert load_tokenizer(tmp_path).fingerprint == tokenizer.fingerprint
    (tmp_path / "sentencepiece.model").rename(tmp_path / "mine.bin")
    assert load_tokenizer(tmp_path / "mine.bin").fingerprint == tokenizer.fingerprint
    reference.save_pretrained(tmp_path / "saved")
    assert load_tokenizer(tmp_path / "saved").encode_batch(LINES) == plain_ids(reference)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "file"),
    [
        pytest.param("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model", marks=pytest.mark.exhaustive),
        ("google-t5/t5-small", "spiece.model"),
        ("FacebookAI/roberta-base", "vocab.json"),
    ],
)
def test_a_released_models_original_files_are_the_same_tokenizer(hub, name, file):
    from huggingface_hub import hf_hub_download

    folder = hub(name)
    for needed in ("vocab.json", "merges.txt") if file.endswith((".json", ".txt")) else (file,):
        hf_hub_download(name, needed, revision=folder.name)
    assert load_tokenizer(folder / file).fingerprint == load_tokenizer(folder).fingerprint


def write_marian(tmp_path):
    """Each side has pieces that the other lacks, and one of the source's is not in the vocabulary."""
    sentencepiece_file(tmp_path / "source.spm")
    sentencepiece_file(tmp_path / "target.spm", [line[::-1] + " ñ" for line in PROSE[:300]], 200)
    models = (sentencepiece.SentencePieceProcessor(str(tmp_path / f"{x}.spm")) for x in ("source", "target"))
    pieces = sorted({model.id_to_piece(n) for model in models for n in range(3, len(model))} - {"▁an"})
    vocab = {piece: n for n, piece in enumerate(["</s>", "<unk>", ">>fi<<", *pieces, "<pad>"])}
    (tmp_path / "vocab.json").write_text(json.dumps(vocab))
    return write(tmp_path, "marian", source_lang="en", target_lang="mul")


@pytest.fixture
def marian(tmp_path):
    return write_marian(tmp_path)


@pytest.mark.filterwarnings("ignore:Recommended")
def test_marian_splits_sources_and_targets_as_in_transformers(marian, auto_tokenizer):
    texts = [*LINES, ">>fi<< The class", ">>xx<<name ñ ññ", "a </s> >>fi<< b", ""]
    original = load_tokenizer(marian)
    original.save(marian / "saved")
    tokenizer = pickle.loads(pickle.dumps(load_tokenizer(marian / "saved")))
    assert tokenizer.fingerprint == original.fingerprint
    for reference in map(auto_tokenizer, (marian, marian / "saved")):
        expected = reference(texts, text_target=texts, add_special_tokens=False)
        assert tokenizer.for_prompts.encode_inputs(texts) == expected["input_ids"] != expected["labels"]
        assert tokenizer.for_targets.for_prompts.encode_inputs(texts) == expected["labels"]
    assert tokenizer.text([tokenizer.pad_id, *expected["labels"][0], tokenizer.sep_id]) == LINES[0]

    larger = with_words(tokenizer, ["鳥類"])
    larger.save(marian / "larger")
    expected = auto_tokenizer(marian / "larger")(text_target=LINES, add_special_tokens=False)["input_ids"]
    assert larger.for_targets.encode_batch(LINES) == expected
    assert tokenizer.vocab_size in expected[2]


def test_marian_with_a_file_missing_or_two_vocabularies_is_refused(marian):
    (marian / "target.spm").unlink()
    with pytest.raises(InputError, match=r"without its target\.spm"):
        load_tokenizer(marian)
    with pytest.raises(InputError, match="separate_vocabs"):
        load_tokenizer(write(marian, separate_vocabs=True))


def test_marians_files_are_saved_without_the_paths_of_their_training(marian):
    (marian / "private.txt").write_text("\n".join(PROSE[:300]))
    sentencepiece.SentencePieceTrainer.train(
        input=marian / "private.txt", model_prefix=marian / "private", vocab_size=200, minloglevel=2
    )
    (marian / "private.model").replace(marian / "source.spm")
    load_tokenizer(marian).save(marian / "saved")
    assert str(marian).encode() in (marian / "source.spm").read_bytes()
    assert str(marian).encode() not in (marian / "saved/source.spm").read_bytes()
