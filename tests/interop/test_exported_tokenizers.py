"""In transformers, an export splits text into the pieces that its model was trained on."""

import json

import pytest
import tokenizers

from bert_jax import export, finetune, generate, load_model, load_tokenizer, predict
from bert_jax.config import TokenizerConfig
from bert_jax.data.labelled.examples import Example
from bert_jax.errors import BertJaxError
from bert_jax.tasks.task import task_named
from bert_jax.tokenization import Tokenizer, train_tokenizer
from tests.support import untrained, untrained_generative
from tests.tokenization.test_foreign import LINES, PROSE, write_marian

WORDS = ["Objects", "of", "a", "U.S.", "class", "don't", "raise", "."]
TEXT = "Objects of a class raise errors"


@pytest.fixture(scope="module", params=["as RoBERTa's", "trained here"])
def byte_level(request, tmp_path_factory):
    if request.param == "trained here":
        return train_tokenizer(PROSE[:200], TokenizerConfig(kind="bpe", vocab_size=400))
    learner, folder = tokenizers.ByteLevelBPETokenizer(), tmp_path_factory.mktemp("bpe")
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    learner.train_from_iterator(PROSE[:200], vocab_size=400, special_tokens=specials, show_progress=False)
    learner.save_model(str(folder))
    return load_tokenizer(folder)


def exported(model, folder, **options):
    transformers = pytest.importorskip("transformers")
    return transformers.AutoTokenizer.from_pretrained(str(export(model, folder, **options)))


def pieces_by_offset(reference, text):
    offsets = reference(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
    return [text[start:end] for start, end in offsets]


@pytest.mark.parametrize("format", ["hf", pytest.param("onnx", marks=pytest.mark.slow)])
def test_a_byte_level_tagger_has_the_same_pieces_and_offsets(byte_level, tmp_path, format):
    reference = exported(untrained(byte_level, task="tag"), tmp_path / "out", format=format)

    def trained_on(words):
        return [
            byte_level.cls_id,
            *(n for ids in byte_level.encode_words(words) for n in ids),
            byte_level.sep_id,
        ]

    assert reference(WORDS, is_split_into_words=True)["input_ids"] == trained_on(WORDS)
    assert reference(TEXT)["input_ids"] == trained_on(TEXT.split())
    spelled = [byte_level.decode([id_]).strip() for id_ in trained_on(TEXT.split())[1:-1]]
    found = pieces_by_offset(reference, TEXT)
    assert [x for x, piece in zip(found, spelled, strict=True) if piece] == list(filter(None, spelled))
    assert load_tokenizer(tmp_path / "out").encode_words(WORDS) == byte_level.encode_words(WORDS)


@pytest.mark.slow
def test_the_pipeline_finds_what_predict_finds(torch, byte_level, tmp_path):
    from transformers import pipeline

    model = untrained(byte_level, task="tag", liveliness=0.5)
    folder = export(export(model, tmp_path / "first"), tmp_path / "again")
    tokens = pipeline("token-classification", str(folder), ignore_labels=[])(TEXT)
    (ours,) = predict(model, [TEXT])
    first_pieces = [next(x for x in tokens if x["start"] == start) for start, _ in ours["offsets"]]
    assert [x["entity"] for x in first_pieces] == ours["tags"]
    assert [x["score"] for x in first_pieces] == pytest.approx(ours["scores"], abs=1e-4)


def test_a_question_answerer_keeps_its_ids_and_trims_its_offsets(byte_level, tmp_path):
    reference = exported(untrained(byte_level, task="qa"), tmp_path / "out")
    assert reference(TEXT, add_special_tokens=False)["input_ids"] == byte_level.encode(TEXT)
    assert "".join(pieces_by_offset(reference, TEXT)) == TEXT.replace(" ", "")


def test_a_tokenizer_that_reads_back_differently_is_not_exported(byte_level, tmp_path, monkeypatch):
    model, save = untrained(byte_level), Tokenizer.save
    monkeypatch.setattr(Tokenizer, "save", lambda self, *x, **y: save(self.with_sentinels(1), *x, **y))
    with pytest.raises(BertJaxError, match="tokenizer reads back differently"):
        export(model, tmp_path / "out")
    assert not (tmp_path / "out/tokenizer.json").exists()


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:Recommended")
def test_marian_is_fine_tuned_exported_and_run_as_in_transformers(torch, tmp_path):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer = load_tokenizer(write_marian(tmp_path))
    model = untrained_generative(tokenizer, "transformer-tiny", liveliness=0.2)
    start = export(model, tmp_path / "start")
    pairs = [{"source": f">>fi<< {n} of the class", "target": f"ssalc {n} eht"} for n in range(12)]
    (data := tmp_path / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    finetune(task="seq2seq", init=start, train=data, dev=data, out=tmp_path / "run", epochs=1)
    folder = export(tmp_path / "run", tmp_path / "tuned")

    reference, tuned = AutoTokenizer.from_pretrained(str(folder)), load_model(folder)
    assert type(reference).__name__ == "MarianTokenizer"
    example = Example("", (pairs[0]["source"],), pairs[0]["target"])
    task_data = task_named("seq2seq").data(
        tuned.head, tuned.settings({"data.seq_len": 64}, "test"), tuned.tokenizer
    )
    ((chunk,),) = task_data.chunks([example])
    expected = reference(pairs[0]["source"], text_target=pairs[0]["target"])
    assert (chunk.ids.tolist(), chunk.label[1:].tolist()) == (expected["input_ids"], expected["labels"])
    text = f">>fi<< {LINES[0]}"
    written = AutoModelForSeq2SeqLM.from_pretrained(folder).generate(
        **reference(text, return_tensors="pt"), max_new_tokens=6
    )
    (ours,) = generate(folder, [text], max_new_tokens=6)
    assert ours["text"].strip() == reference.decode(written[0], skip_special_tokens=True) != ""
