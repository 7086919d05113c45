"""From tags to entities, scores and errors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_jax import InputError
from bert_jax.config import Head, TaskConfig, TokenizerConfig
from bert_jax.data.labelled.examples import Example
from bert_jax.data.labelled.tag_schemes import Scheme
from bert_jax.evaluation.breakdown import breakdown
from bert_jax.evaluation.tagging import TaggingEvaluator
from bert_jax.tasks.finetuning.qa.answers import Answer
from bert_jax.tasks.finetuning.tag import TagData
from bert_jax.tasks.finetuning.tag.reading import RawText, Tags
from bert_jax.tasks.task import model_of
from bert_jax.tokenization.training import train_tokenizer
from tests.task_parts import data_of, evaluator_of

BIO = "O", "B-LOC", "I-LOC", "B-PER", "I-PER"
TEXT = 'We asked "Ida  Brun" in Bergen, and the U.S. office.'


def tagger(labels=BIO):
    return model_of(Head(task="tag", labels=labels))


def sentence(tags, words=None, place="here"):
    return Example(place, tuple(words.split()) if words else ("a",) * len(tags), Tags(tags))


def trained(kind):
    return train_tokenizer([TEXT] * 5, TokenizerConfig(kind=kind, vocab_size=280))


@pytest.mark.parametrize(
    "tags",
    [
        "B-PER I-PER I-PER O B-LOC",
        "I-PER I-PER I-PER O I-LOC",
        "B-PER I-PER E-PER O S-LOC",
        "B-PER M-PER E-PER O S-LOC",
        "B-PER I-PER L-PER O U-LOC",
        "B_PER M_PER E_PER O W_LOC",
        "b-PER i-PER i-PER O b-LOC",
        "PER-B PER-I PER-I O LOC-B",
        "PER PER PER O LOC",
    ],
)
def test_every_scheme_gives_the_same_entities(tags):
    assert list(Scheme(tags.split()).entities(tags.split())) == [("PER", 0, 3), ("LOC", 4, 5)]


@pytest.mark.parametrize("tags", ["NOUN VERB X", "N V O S E", "NN NN-B VB JJ", "0 1 2"])
def test_other_tags_mark_no_entities(tags):
    assert evaluator_of(tagger(tuple(tags.split())).head, []).metrics == ("accuracy",)


def test_a_stray_tag_is_pointed_out_and_the_entities_stay(caplog):
    fields = TagData.head_fields([sentence(["B-PER", "I-PER", "O"]), sentence(["0"], place="line 9")], None)
    assert "not O either: 0. The first is in the sentence at line 9" in caplog.text
    assert tagger(fields["labels"]).scheme.types == {"PER"}


@pytest.mark.parametrize("labels", [("0", "1", "2"), ("LABEL_0", "LABEL_1", "LABEL_2")])
def test_tags_that_are_numbers_get_a_warning_and_can_be_named(labels, caplog):
    examples = [sentence(["1", "2", "0", "1"])]
    unnamed = tagger(labels).configured(TaskConfig(), examples).head
    assert evaluator_of(unnamed, examples).metrics == ("accuracy",)
    assert "task.labels=[O,B-PER,I-PER]" in caplog.text
    names = "O", "B-PER", "I-PER"
    data = data_of(tagger(labels).configured(TaskConfig(labels=names), examples).head, labels=names)
    assert data.target(examples[0]).tolist() == [1, 2, 0, 1]
    scores = TaggingEvaluator(data.head, examples, data.label_ids)([{"tags": ["B-PER", "I-PER", "O", "O"]}])
    assert (scores["precision"], scores["recall"]) == (1, 0.5)
    with pytest.raises(InputError, match="no name for the tag 2"):
        tagger(labels).configured(TaskConfig(labels=("O", "B-PER")))


@pytest.mark.parametrize("kind", ["wordpiece", "sentencepiece", "bpe"])
def test_raw_text_gives_entities_with_their_characters(kind):
    model, tokenizer = tagger(), trained(kind)
    words = 'We asked " Ida Brun " in Bergen , and the U . S . office .'
    tags = ["O"] * 17
    tags[3:5], tags[7], tags[11:15] = ["B-PER", "I-PER"], "B-LOC", ["B-LOC", *["I-LOC"] * 3]
    raw = Example("here", RawText([TEXT]))
    chunks, gold = data_of(model.head, tokenizer, 16).chunks([raw, sentence(tags, words)])
    assert len(chunks) > 1
    assert [c.ids.tolist() for c in chunks] == [c.ids.tolist() for c in gold]
    found = model.predict(raw, chunks, [np.eye(5)[chunk.label] for chunk in gold])
    assert found["words"] == [TEXT[start:end] for start, end in found["offsets"]] == words.split()
    keys = "type", "text", "start", "end", "char_start", "char_end"
    assert [tuple(map(entity.get, keys)) for entity in found["entities"]] == [
        ("PER", "Ida  Brun", 3, 5, 10, 19),
        ("LOC", "Bergen", 7, 8, 24, 30),
        ("LOC", "U.S.", 11, 15, 40, 44),
    ]


@pytest.mark.filterwarnings("ignore")
@given(
    st.lists(
        st.lists(st.tuples(*[st.sampled_from(BIO)] * 2), min_size=1, max_size=12), min_size=1, max_size=4
    )
)
def test_each_types_scores_are_seqevals(sentences):
    from seqeval.metrics import classification_report

    gold, guessed = ([[pair[side] for pair in pairs] for pairs in sentences] for side in (0, 1))
    gold, guessed = [*gold, ["B-PER"]], [*guessed, ["B-LOC"]]
    predictions = [{"tags": tags, "scores": [0.5] * len(tags)} for tags in guessed]
    found = breakdown(evaluator_of(tagger().head, list(map(sentence, gold))), BIO, predictions)
    expected = classification_report(gold, guessed, output_dict=True, zero_division=0)
    for kind in ("LOC", "PER"):
        assert list(found["per_class"][kind].values()) == pytest.approx(list(expected[kind].values()))
        assert sum(found["confusion"][kind].values()) == expected[kind]["support"]


def test_confusion_pairs_entities_by_their_words_and_errors_come_by_confidence():
    cases = [
        ("B-PER I-PER", "B-LOC I-LOC", 0.7),
        ("B-PER I-PER", "B-PER O", 0.9),
        ("B-LOC O", "I-LOC O", 0.99),  # The same entity.
    ]
    examples = [sentence(gold.split(), place=str(n)) for n, (gold, _, _) in enumerate(cases)]
    predictions = [{"tags": x.split(), "scores": [p, p]} for _, x, p in cases]
    found = breakdown(evaluator_of(tagger().head, examples), BIO, predictions)
    assert found["confusion"] == {
        "LOC": {"LOC": 1, "PER": 0, "(none)": 0},
        "PER": {"LOC": 1, "PER": 0, "(none)": 1},
        "(none)": {"LOC": 0, "PER": 1, "(none)": 0},
    }
    assert [(error["location"], error["score"]) for error in found["errors"]] == [("1", 0.9), ("0", 0.7)]


def test_wrong_answers_and_wrong_silences_come_by_confidence():
    examples = [Example(str(n), ("Who?", "Ida and Per"), [Answer("Ida", 0)]) for n in range(3)]
    predictions = [
        {"answer": "Per", "score": 0.4},
        {"answer": "Ida", "score": 0.99},
        {"answer": "", "no_answer_margin": 1 + np.log(3), "best_guess": {}},
    ]
    errors = breakdown(evaluator_of(Head(task="qa", no_answer_threshold=1), examples), (), predictions)[
        "errors"
    ]
    assert [(e["prediction"], e["score"]) for e in errors] == [
        ("(no answer)", pytest.approx(0.75)),
        ("Per", 0.4),
    ]
