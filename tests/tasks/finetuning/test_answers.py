"""Where an answer lies in its context, and how one is scored in each script."""

import json

import pytest

from bert_jax.config import Config, Head
from bert_jax.data.labelled.examples import Example
from bert_jax.data.readers.earlier_rules import earlier_rules
from bert_jax.errors import InputError
from bert_jax.tasks.finetuning.qa.answers import Answer
from bert_jax.tasks.finetuning.qa.reading import QuestionReader
from tests.task_parts import evaluator_of


@pytest.fixture
def answers(tmp_path):
    def read(context, answer, **more):
        record = {"question": "Which?", "context": context, "answers": answer} | more
        (tmp_path / "qa.jsonl").write_text(json.dumps(record) + "\n")
        (example,) = QuestionReader(Config(), labelled=True)(tmp_path / "qa.jsonl")
        return example.label

    return read


@pytest.mark.parametrize(
    "marked",
    [
        "By 1842 it had 2.4 km of wall, 4,000 people and [4] gates.",
        "The carts of the artist carried [art] to town.",
        "Annabel met [Anna].",
        "Поезд из Минска идёт в [Минск]",
        "2013年有[3]座桥",
        "他去了[北京]大学，又回北京。",
        "Hän ei ole suurhelsinki vaan [helsinki]läinen.",
    ],
)
def test_an_answer_with_no_offset_cuts_through_the_fewest_words(answers, marked):
    context, text = (
        marked.replace("[", "").replace("]", ""),
        marked[marked.index("[") + 1 : marked.index("]")],
    )
    assert answers(context, text) == [Answer(text, marked.index("["))]


def test_an_exact_offset_is_kept_and_a_shifted_one_finds_the_whole_word(answers):
    assert answers("An artist sold art.", "art", answer_start=3) == [Answer("art", 3)]
    assert answers("An artist sold art.", "art", answer_start=5) == [Answer("art", 15)]
    with earlier_rules():  # A run that an earlier release began resumes with the labels that it had.
        assert answers("An artist sold art.", "art") == [Answer("art", 3)]


def test_an_answer_that_is_only_part_of_a_number_is_refused(answers):
    with pytest.raises(InputError, match="only inside a longer number"):
        answers("It opened in 1842.", "4")


@pytest.mark.parametrize(
    ("answer", "more", "expected"),
    [
        (["red", "0"], {"answer_start": [15, 7]}, [("red", 15), ("0", 7)]),
        ("['red' '0']", {"answer_start": "[15  7]"}, [("red", 15), ("0", 7)]),
        ({"text": [0], "answer_start": [7]}, {}, [("0", 7)]),
        ([{"text": "red", "start": 15}], {}, [("red", 15)]),
        (
            "{'text': array(['red'], dtype=object), 'answer_start': array([15], dtype=int32)}",
            {},
            [("red", 15)],
        ),
        ("{'text': array([], dtype=object), 'answer_start': array([], dtype=int32)}", {}, []),
        (float("nan"), {}, []),
    ],
)
def test_no_answer_or_offset_is_lost_by_how_it_was_saved(answers, answer, more, expected):
    assert answers("A red, 0 and a red.", answer, **more) == expected


@pytest.mark.parametrize(
    ("context", "gold", "predicted", "scores"),
    [
        ("这座桥由上海交通大学设计。", "上海交通大学", "海交通大学", (0, 10 / 11)),
        ("他写了《红楼梦》。", "《红楼梦》", "红楼梦。", (1, 1)),
        ("桥建于1937年。", "1937", "1937年", (0, 2 / 3)),
        ("เขาไปตลาดนัด", "ตลาดนัด", "ตลาด", (0, 8 / 11)),
        ("The code of the dynasty, written 通制 in its day, had three parts.", "通制", "通", (0, 0)),
        ("The old mill’s wheel turned.", "the mill’s wheel", "mills wheel", (0, 0.5)),
    ],
)
def test_f1_counts_characters_only_where_a_passage_has_no_spaces(context, gold, predicted, scores):
    example = Example("", ("?", context), [Answer(gold, 0)])
    found = evaluator_of(Head(task="qa"), [example])([{"answer": predicted}])
    assert (found["exact_match"], found["f1"]) == pytest.approx(scores)


def test_a_row_of_totals_is_no_question_and_further_prose_is_asked_about(tmp_path):
    rows = [f"Who built mill {n}?,Ola built mill {n}.,Ola" for n in range(4)]
    (path := tmp_path / "qa.csv").write_text("\n".join(["question,context,answer", *rows, "Total,,"]))
    assert [example.label for example in QuestionReader(Config(), labelled=True)(path)] == [[("Ola", 0)]] * 4
    more = [f"{row},The river turned its wheel until it burned down in 19{n}0." for n, row in enumerate(rows)]
    path.write_text("\n".join(["question,context,answer,background", *more]))
    with pytest.raises(InputError, match="has text in `background`"):
        list(QuestionReader(Config(), labelled=True)(path))
