import gzip
import json
import random
import shutil
import signal
import subprocess
import sys

import pytest

import bert_jax
from bert_jax.cli.main import main
from bert_jax.config import TokenizerConfig
from bert_jax.data.preparation import parts, prepare_corpus
from bert_jax.data.preparation.cleaning import chunks, judging, minhash
from bert_jax.data.preparation.cleaning.evaluation_text import refuse_if_seen
from bert_jax.errors import InputError
from bert_jax.tokenization import train_tokenizer
from tests.fakes.crawl import html, prose, response

PAGES = prose(60)
GERMAN = (
    "Der alte Lehrer fand gestern einen schweren Korb hinter der Kirche und trug ihn nach Hause. Niemand im "
    "Dorf wusste, wem er gehörte, und so blieb er den ganzen Winter über in seiner Küche stehen."
)
NOTICE = "We use cookies to give you the best experience, and by going on you agree to all of them."
# Cleans in small chunks, and is killed just before the file of a given number gets its name.
KILLED = """
import itertools, os, sys, bert_jax
from bert_jax.data.preparation.cleaning import chunks
chunks.CHUNK_SIZES = 4000, 4000
count, fsync = itertools.count(1), os.fsync
os.fsync = lambda file: os.kill(os.getpid(), 9) if next(count) == int(sys.argv[3]) else fsync(file)
bert_jax.prepare(sys.argv[1], sys.argv[2], clean=True)
"""


@pytest.fixture(scope="module")
def exact():
    """A tokenizer that loses nothing, so that a corpus can be read back."""
    return train_tokenizer(PAGES, TokenizerConfig(kind="bpe", vocab_size=500))


@pytest.fixture
def prepare(exact, tmp_path):
    def prepare_exactly(data, name="out", overrides=(), **options):
        overrides = ["text.keep_whitespace=true", *overrides]
        return bert_jax.prepare(data, tmp_path / name, tokenizer=exact, overrides=overrides, **options)

    return prepare_exactly


@pytest.fixture
def texts_of(stored):
    def texts(corpus, split="all"):
        documents = ([n for n in ids if n not in corpus.tokenizer.bounds] for ids in stored(corpus, split))
        return sorted(corpus.tokenizer.text(ids).strip() for ids in documents)

    return texts


@pytest.fixture
def crawl(write, tmp_path):
    """Of PAGES, with a copy, a near-copy, junk, German, a broken line and boilerplate."""
    framed = [f"Home | News\n{page}\n{NOTICE}" for page in PAGES[:30]]
    write([*framed, framed[0], GERMAN, "1 2 3 4 5 6 7 8 9 " * 9, 7, NOTICE], "crawl/a.jsonl")
    records = [response(html(page.replace("\n", "<br>")), f"p{n}") for n, page in enumerate(PAGES[30:])]
    records.append(response(html(PAGES[1].upper()[:-40]), "copy"))
    (tmp_path / "crawl/b.warc.gz").write_bytes(b"".join(map(gzip.compress, records)))
    return tmp_path / "crawl"


def listed(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_crawl_gives_its_pages_and_accounts_for_the_rest(crawl, prepare, texts_of, tmp_path):
    corpus = prepare(crawl, clean=True, language="en", removed=tmp_path / "removed.jsonl")
    assert texts_of(corpus) == sorted(PAGES)
    reasons = ["duplicate", "language", "few_letters", "broken", "boilerplate"]
    text, archive = str(crawl / "a.jsonl"), str(crawl / "b.warc.gz")
    expected = [(f"{text}:{line}", text, line, reason) for line, reason in enumerate(reasons, 31)]
    expected.append(("<urn:copy>", archive, 31, "near_duplicate"))
    assert [tuple(entry.values())[:4] for entry in listed(tmp_path / "removed.jsonl")] == expected
    assert corpus.removed == dict.fromkeys([*reasons, "near_duplicate"], 1)
    assert corpus.manifest.skipped_records == 1


def test_the_commands_show_what_went_and_the_tokenizer_never_saw_it(crawl, tmp_path, capsys):
    out = str(tmp_path / "out")
    assert main(["prepare", "--data", str(crawl), "--out", out, "--clean", "--language", "en", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["documents"], sum(result["removed"].values()), result["languages"]) == (60, 6, {"en": 1})
    assert 0 < result["languages_read"]["de"] < 0.01
    tokenizer = bert_jax.load_tokenizer(out)
    assert [len(ids) == 1 for ids in tokenizer.encode_batch(["farmer", "cookies"])] == [True, False]
    assert main(["inspect", out]) == 0
    shown = capsys.readouterr().out
    assert all(part in shown for part in (GERMAN, NOTICE, "a.jsonl:32", "en 100.0%"))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_no_text_is_spelled_out(write, prepare, tmp_path):
    prepare(write(PAGES[:5] + PAGES[:1], "caf\udce9.jsonl"), clean=True, removed=tmp_path / "removed.jsonl")
    assert listed(tmp_path / "removed.jsonl")[0]["file"].endswith("caf\udce9.jsonl")


def test_language_and_exclude_work_alone(write, prepare, texts_of):
    data = write([*PAGES[:9], PAGES[1], GERMAN])
    assert texts_of(prepare(data, "en", language=["ENG"])) == sorted([*PAGES[:9], PAGES[1]])
    corpus = prepare(data, "unseen", exclude=write([PAGES[0].upper()], "test.jsonl"))
    assert (texts_of(corpus), corpus.removed) == (
        sorted([*PAGES[1:9], PAGES[1], GERMAN]),
        {"test_overlap": 1},
    )


def test_pages_under_a_long_frame_are_no_copies_of_each_other(write, prepare, texts_of):
    menu, footer = "\n".join(f"Section {n}" for n in range(200)), prose(1, seed=1, paragraphs=3)[0]
    texts = texts_of(prepare(write([f"{menu}\n{page}\n{footer}" for page in PAGES]), clean=True))
    assert texts == sorted([f"{PAGES[0]}\n{footer}", *PAGES[1:]])  # A paragraph is never lost altogether.


def test_a_page_that_is_often_copied_is_no_boilerplate(write, prepare, texts_of):
    rng, words = random.Random(0), PAGES[0].split(" ")
    copies = [" ".join("other" if rng.random() < 0.03 else word for word in words) for _ in range(50)]
    corpus = prepare(write(PAGES + copies + PAGES[1:2] * 50), clean=True, max_removed=0.9)
    assert texts_of(corpus) == sorted(PAGES)


def test_a_short_sentence_inside_a_text_is_no_boilerplate(write, prepare, texts_of):
    dialogues = [page.replace("\n", '\n"Yes."\n', 1) for page in PAGES]
    data = write(["\nAdvertisement\n".join(text.rsplit("\n", 1)) for text in dialogues])
    assert texts_of(prepare(data, clean=True)) == sorted(dialogues)


def test_documents_that_share_much_text_stay_but_are_not_held_out(write, prepare, texts_of):
    halves = zip(PAGES[:20], prose(20, seed=2), prose(20, seed=3), strict=True)
    twins = [f"{shared}\n{own}" for shared, *owns in halves for own in owns]
    corpus = prepare(write(twins + PAGES[20:]), clean=True, overrides=["text.heldout_share=0.3"])
    assert corpus.documents >= 78
    # They share a third of their runs, so the bands miss a few. By chance alone, 12 would be held out.
    assert len(set(twins) & set(texts_of(corpus, "heldout"))) <= 4
    assert corpus.heldout_documents > 15


def test_near_copies_of_training_text_are_not_scored(write, prepare, exact, texts_of, tmp_path):
    training = prepare(write(PAGES[:40]), clean=True)
    unseen = [page.replace("\n", " ") for page in PAGES[40:]]
    held_out = write([f"Reprinted: {PAGES[3][:-30]}", *unseen], "valid.jsonl")
    scored = prepare_corpus([held_out], tmp_path / "eval", exact, unlike=[training])
    assert texts_of(scored) == sorted(unseen)
    refuse_if_seen(scored, [training])
    with pytest.raises(InputError, match=r"1 of the 21 documents .* near-copies"):
        refuse_if_seen(prepare(held_out, "whole"), [training])
    with pytest.raises(InputError, match="Every document of --eval-data"):
        prepare_corpus([write(PAGES[:2], "all.jsonl")], tmp_path / "none", exact, unlike=[training])


@pytest.mark.slow
def test_a_run_checks_its_eval_data(write, tmp_path):
    corpus = bert_jax.prepare(write(PAGES), tmp_path / "out", clean=True).path
    copies = write([page[:-30] for page in PAGES[:5]], "valid.jsonl")
    with pytest.raises(InputError, match="Every document of --eval-data"):
        bert_jax.pretrain(config="modern-tiny", data=corpus, eval_data=copies, out=tmp_path / "run")


def test_it_stops_if_most_would_go_and_goes_on_when_told_to(write, prepare, tmp_path, monkeypatch):
    data, removed = write(PAGES[:10] * 4), tmp_path / "removed.jsonl"
    with pytest.raises(InputError, match=r"(?s)75% duplicate.*100% en.*--max-removed 0\.76"):
        prepare(data, clean=True, removed=removed)
    assert len(listed(removed)) == 30
    with pytest.raises(InputError, match=r"(?s)remove all of the text.*language.*100% en"):
        prepare(data, language="de", max_removed=1)
    with pytest.raises(InputError, match=r"(?s)20 of 23 records give no text.*bad\.jsonl:\d"):
        prepare(write(PAGES[:3] + [7] * 20, "bad.jsonl"), clean=True)
    monkeypatch.delattr(chunks.Chunk, "documents")
    monkeypatch.setattr("bert_jax.data.preparation.cleaning.fitted._sample", lambda *_: PAGES[:10])
    assert prepare(data, clean=True, max_removed=0.76).documents == 10


def test_a_finished_corpus_knows_its_flags_and_its_test_sets(crawl, write, prepare, tmp_path):
    flags = {"clean": True, "language": ["en"], "exclude": [write(PAGES[:1], "test.jsonl")]}
    first = prepare(crawl, **flags, removed=crawl / "removed.jsonl")
    moved = shutil.copytree(crawl, tmp_path / "moved")
    again = prepare(moved, **flags | {"language": "eng"}, removed=tmp_path / "again.jsonl")
    assert again.fingerprint == first.fingerprint
    assert listed(tmp_path / "again.jsonl") == listed(crawl / "removed.jsonl")
    with pytest.raises(InputError, match="made with --clean --language en --exclude, not --clean"):
        prepare(crawl, clean=True)
    with pytest.raises(InputError, match="not no cleaning"):
        prepare(crawl)
    write(PAGES[:3], "moved/a.jsonl")
    with pytest.raises(InputError, match="of other text"):
        prepare(moved, **flags)
    write(PAGES[1:2], "test.jsonl")
    with pytest.raises(InputError, match="other test sets"):
        prepare(crawl, **flags)


def test_bad_flags_are_refused_before_any_work(write, prepare, tmp_path, monkeypatch):
    data, theirs = write(PAGES), write(["Mine."], "notes.jsonl")
    for flags, message in [
        ({"removed": tmp_path / "r.jsonl"}, "Add --clean"),
        ({"clean": True, "removed": theirs}, "would be overwritten.*--removed"),
        ({"clean": True, "removed": data}, "it is the input"),
        ({"clean": True, "removed": tmp_path / "r.csv"}, r"ends in \.jsonl"),
        ({"clean": True, "max_removed": 90}, "from 0 to 1"),
        ({"exclude": tmp_path / "missing.txt"}, "does not exist"),
        ({"language": "Yoruba"}, "not a language code"),
    ]:
        with pytest.raises(InputError, match=message):
            prepare(data, **flags)
    monkeypatch.setattr(minhash, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"\[clean\]"):
        prepare(data, clean=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_workers_and_chunks_change_nothing(crawl, write, prepare, tmp_path, monkeypatch):
    for n, page in enumerate(prose(8, seed=4)):
        write([page, PAGES[n]], f"crawl/c{n}.jsonl")
    whole = prepare(crawl, "whole", clean=True)
    monkeypatch.setattr(chunks, "CHUNK_SIZES", (4000, 4000))
    monkeypatch.setattr(parts, "UNIT_BYTES", 2000)
    spread = prepare(crawl, "spread", clean=True, workers=2)
    assert (spread.fingerprint, spread.manifest.cleaning) == (whole.fingerprint, whole.manifest.cleaning)
    (crawl / "c0.jsonl").write_bytes(b"\x89PNG")
    with pytest.raises(InputError, match=r"c0\.jsonl is an image"):
        prepare(crawl, "refused", clean=True, workers=2)


@pytest.mark.slow
@pytest.mark.parametrize(("write_number", "most_judged"), [(8, 20), (36, 8), (60, 0), (75, 0)])
def test_a_killed_run_goes_on_to_the_same_files(write_number, most_judged, crawl, tmp_path, monkeypatch):
    out, judged, judge = tmp_path / "out", [], judging.Judging.judge
    killed = subprocess.run([sys.executable, "-c", KILLED, crawl, out, str(write_number)])
    assert killed.returncode == -signal.SIGKILL
    monkeypatch.setattr(chunks, "CHUNK_SIZES", (4000, 4000))
    monkeypatch.setattr(judging.Judging, "judge", lambda *args: judged.append(args) or judge(*args))
    bert_jax.prepare(crawl, out, clean=True)
    assert len(judged) <= most_judged
    bert_jax.prepare(crawl, tmp_path / "unbroken", clean=True)
    assert contents(out) == contents(tmp_path / "unbroken")
