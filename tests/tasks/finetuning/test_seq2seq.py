"""Reading, packing and scoring sources with their targets."""

import gzip
import json

import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from bert_jax import InputError, load_config
from bert_jax.config import Head
from bert_jax.data.labelled.examples import Chunk, Example
from bert_jax.tasks.finetuning.seq2seq.epochs import ParallelEpochs
from bert_jax.tasks.finetuning.seq2seq.reading import ParallelReader
from tests.task_parts import evaluator_of

PAIRS = [
    ("A dog runs, and a cat sits.", "Ein Hund rennt, und eine Katze sitzt."),
    ("Two men mend a boat.", "Zwei Männer flicken ein Boot."),
    ("The girl reads by the window.", "Das Mädchen liest am Fenster."),
]
SOURCES, TARGETS = ("".join(f"{text}\n" for text in side) for side in zip(*PAIRS, strict=True))
TABS = "".join(f"{a}\t{b}\n" for a, b in PAIRS)


def read(folder, files, settings=()):
    for name, text in files.items():
        (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    reader = ParallelReader(load_config(overrides=settings), labelled=True)
    return [(*example.parts, example.label) for example in reader([folder / name for name in files])]


def json_lines(record):
    return "".join(json.dumps(record(*pair)) + "\n" for pair in PAIRS)


@pytest.mark.parametrize(
    "files",
    [
        {"a.en": SOURCES, "a.de": TARGETS},
        {"a.en.gz": SOURCES + "\n\n", "b.txt": "\ufeff" + TARGETS.replace("\n", "\r\n").strip()},
        {"a.en": SOURCES.replace("\n", "\n\n"), "a.de": TARGETS.replace("\n", "\n \n")},
        {"a.tsv": TABS},
        {"a.txt": TABS},
        {"a.tsv": "en\tde\n" + TABS},
        {"a.tsv": "English\tGerman\n" + TABS},
        {"a.txt": TABS.split("\n", 1)[0], "b.txt": TABS.split("\n", 1)[1]},
        {"a.csv": "ID;Target;Source\n" + "".join(f"{n};{b};{a}\n" for n, (a, b) in enumerate(PAIRS))},
        {"a.jsonl": json_lines(lambda a, b: {"summary": b, "text": a})},
        {"a.jsonl": json_lines(lambda a, b: {"translation": {"en": a, "de": b}})},
    ],
)
def test_each_form_gives_the_same_pairs(tmp_path, files):
    assert read(tmp_path, files) == PAIRS


def test_a_tab_or_a_unicode_line_separator_splits_no_line(tmp_path):
    files = {"a.en": SOURCES.replace("Two ", "Two\t"), "a.de": TARGETS.replace("Zwei ", "Zwei\u2028")}
    assert read(tmp_path, files)[1:] == [
        ("Two\tmen mend a boat.", "Zwei\u2028Männer flicken ein Boot."),
        PAIRS[2],
    ]


def test_a_direction_that_is_only_the_order_of_columns_is_warned_of_and_can_be_turned(tmp_path, caplog):
    files = {"a.jsonl": json_lines(lambda a, b: {"translation": {"de": b, "en": a}})}
    assert read(tmp_path, files)[0] == PAIRS[0][::-1]
    assert "from `de` to `en`" in caplog.text
    assert read(tmp_path, files, ["task.text_column=en"]) == PAIRS
    files = {"a.jsonl": json_lines(lambda a, b: {"source": b, "target": a})}
    for setting in ("task.text_column=target", "task.label_column=source"):
        assert read(tmp_path, files, [setting]) == PAIRS


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.en": SOURCES + "More.\n", "a.de": TARGETS}, r"a.en has 4 lines and \S+a.de has 3"),
        ({"a.en": SOURCES, "a.de": TARGETS.replace(PAIRS[1][1], "")}, "line 2, has no target"),
        ({"a.en": SOURCES}, "one text on each line"),
        ({"a.jsonl": json_lines(lambda a, b: {"title": b, "text": a})}, "which column is the target"),
        ({"a.jsonl": json_lines(lambda a, b: {"en": a, "de": b, "fr": b})}, "which column is the source"),
    ],
)
def test_what_is_ambiguous_or_misaligned_is_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, files)


@given(st.lists(st.tuples(st.integers(1, 200), st.integers(1, 90)), min_size=1, max_size=30))
def test_each_target_is_packed_whole_beside_its_own_source(lengths):
    chunks = [Chunk(np.full(a, n + 1), a, np.array([0] + [n + 1] * b)) for n, (a, b) in enumerate(lengths)]
    batch = ParallelEpochs(chunks, 8, 0).everything()
    for n, (source, target) in enumerate(lengths):
        is_source, is_target = batch.tokens.ids == n + 1, batch.labels == n + 1
        assert (is_source.sum(), batch.weights[is_target].sum()) == (source, target)
        places = (is_source, batch.tokens), (is_target, batch.target)
        assert (
            len(
                {
                    (row, tokens.segment_ids[row, column])
                    for own, tokens in places
                    for row, column in np.argwhere(own)
                }
            )
            == 1
        )


def test_the_scores_are_sacrebleus_beside_those_of_copying():
    examples = [Example("", (source,), target) for source, target in PAIRS]
    texts, references = [b.replace("ein", "das").lower() for _, b in PAIRS], [TARGETS.splitlines()]
    scores = evaluator_of(Head(task="seq2seq"), examples)([{"text": text} for text in texts])
    assert scores["bleu"] == sacrebleu.corpus_bleu(texts, references).score
    assert scores["bleu_lowercase"] == sacrebleu.corpus_bleu(texts, references, lowercase=True).score
    assert scores["baseline_chrf"] == sacrebleu.corpus_chrf(SOURCES.splitlines(), references).score


def test_a_script_without_spaces_is_scored_by_its_characters():
    examples = [Example("", ("A dog runs on the grass.",), "一只狗在草地上奔跑。")]
    assert 30 < evaluator_of(Head(task="seq2seq"), examples)([{"text": "一只猫在草地上奔跑。"}])["bleu"] < 100
