"""Taggers that were trained on characters, or on the words of a script without spaces."""

import numpy as np
import pytest

from bert_jax.config import Head, TokenizerConfig
from bert_jax.data.labelled.examples import Example
from bert_jax.tasks.finetuning.tag import TagData, Tagger
from bert_jax.tasks.finetuning.tag.reading import RawText, Tags
from bert_jax.tokenization import train_tokenizer
from tests.task_parts import data_of

TEXTS = ["ケンジ は 2020 に さっぽろ へ いく 。", "김민수 는 BMW 를 샀다", "Kenji went north ."]


@pytest.fixture(scope="module", params=["wordpiece", "sentencepiece", "bpe"])
def tokenizer(request):
    return train_tokenizer(TEXTS * 5, TokenizerConfig(kind=request.param, vocab_size=340))


def predicted(tokenizer, trained_on, parts):
    """From a tagger that takes every word for part of a name."""
    examples = [Example("", tuple(trained_on), Tags(["I-PER", *["O"] * (len(trained_on) - 1)]))]
    head = Head(task="tag", **TagData.head_fields(examples, tokenizer))
    model, example = Tagger(Head.model_validate_json(head.model_dump_json())), Example("", parts)
    (chunks,) = data_of(model.head, tokenizer).chunks([example])
    logits = np.array([label == "I-PER" for label in head.labels], float)
    return model.predict(example, chunks, [np.tile(logits, (len(chunk.ids), 1)) for chunk in chunks])


@pytest.mark.parametrize(
    ("trained_on", "text", "words"),
    [
        ("ケンジは2020にいく。", "ケンジは 2020に", "ケンジは2020に"),
        ([*"ケンジは", "2020", *"にいく。"], "ケンジは2020に", [*"ケンジは", "2020", "に"]),
        ("김민수는 BMW를 샀다", "김민수는 샀다", "김민수는 샀다"),
        (["Kenji", "went", "north", "."], "Kenji went north.", ["Kenji", "went", "north", "."]),
    ],
)
def test_raw_text_is_split_as_the_training_data_was(tokenizer, trained_on, text, words):
    prediction = predicted(tokenizer, trained_on, RawText([text]))
    assert prediction["words"] == list(words) == [text[a:b] for a, b in prediction["offsets"]]
    assert [entity["text"] for entity in prediction["entities"]] == [text]


def test_a_run_of_kana_is_not_one_word_for_a_tagger_trained_on_its_words(tokenizer):
    words = predicted(tokenizer, TEXTS[0].split(), RawText(["ケンジはさっぽろへいく"]))["words"]
    assert "".join(words) == "ケンジはさっぽろへいく"
    assert len(words) >= 5


@pytest.mark.parametrize(
    ("trained_on", "words", "text"),
    [
        ("ケンジは2020にいく。", "ケンジ20", "ケンジ20"),
        ("김민수는 BMW를 샀다", "김 민수", "김 민수"),
        (["Kenji", "went"], ["さっぽろ", "大学", "2020"], "さっぽろ大学2020"),
        (["Kenji", "went"], ["J", "R", "Kenji"], "J R Kenji"),
    ],
)
def test_an_entity_from_a_list_has_spaces_only_where_its_script_does(tokenizer, trained_on, words, text):
    assert [entity["text"] for entity in predicted(tokenizer, trained_on, tuple(words))["entities"]] == [text]
