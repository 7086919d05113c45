import html
import json
import shutil
import subprocess

import pytest

import bert_jax
from bert_jax import InputError
from tests.fakes.network import offline
from tests.support import SMALL_RUN

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def finished(story_corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("report") / "run"
    bert_jax.pretrain("bert-tiny", data=story_corpus.path, out=out, steps=4, overrides=SMALL_RUN)
    return out


def with_history(finished, out, held_out, **others):
    """A copy whose metrics are made up, and which has no inputs to try."""
    shutil.copytree(finished, out, ignore=shutil.ignore_patterns("samples.json"))
    lines = [
        {
            "step": n,
            "loss": 7 - n,
            "eval_loss": x,
            "eval_mlm_loss": x,
            "eval_unigram_loss": 7,
            "input_wait": 0,
        }
        | others
        for n, x in enumerate(held_out, 1)
    ]
    (out / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return out


@pytest.mark.parametrize(
    ("held_out", "others", "kinds"),
    [
        ([6, 5, 4, 4], {}, []),
        ([7.1, 7, 7, 6.95], {}, ["stuck"]),
        ([5, 4, 4.5, 5], {}, ["overfitting"]),
        ([6, 5, 4, 4], {"input_wait": 0.4}, ["input-bound"]),
        ([6, 5, 4, 4], {"skipped": 2, "loss": None}, ["unstable"]),
        ([], {}, ["unscored"]),
    ],
)
def test_what_looks_wrong_is_said_in_words(finished, tmp_path, held_out, others, kinds):
    metadata = bert_jax.report(
        with_history(finished, tmp_path / "run", held_out, **others), tmp_path / "r.html"
    )
    assert [found["kind"] for found in metadata["findings"]] == kinds
    page = html.unescape((tmp_path / "r.html").read_text())
    assert all(found["message"] in page for found in metadata["findings"])
    assert ("Nothing looks wrong" in page) == (not kinds)


def test_the_page_compares_runs_fetches_nothing_and_keeps_text_as_text(finished, tmp_path):
    other = shutil.copytree(finished, tmp_path / HOSTILE)
    (other / "samples.json").write_text(json.dumps([{"parts": [f"{HOSTILE} [MASK]"], "label": HOSTILE}]))
    (other / "config.yaml").write_text((other / "config.yaml").read_text().replace("seed: 0", "seed: 1"))
    bert_jax.report([finished, other], tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    for part in (
        "Loss",
        "Learning rate",
        "Gradient norm",
        "Input wait",
        "Layer 1, head 2",
        "<code>seed</code>",
    ):
        assert part in page
    assert html.escape(HOSTILE) in page
    assert not [markup for markup in ("<img", "<script", "://") if markup in page]


def test_only_runs_are_reported_on_and_only_pages_are_overwritten(finished, tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        bert_jax.report(tmp_path, tmp_path / "r.html")
    with pytest.raises(InputError, match=r"ends in \.html"):
        bert_jax.report(finished, finished / "config.yaml")
    (tmp_path / "index.html").write_text("<h1>My notes</h1>")
    with pytest.raises(InputError, match="would be overwritten"):
        bert_jax.report(finished, tmp_path / "index.html")
    assert (tmp_path / "index.html").read_text() == "<h1>My notes</h1>"
    for held_out in ([7, 7, 7, 7], [6, 5, 4, 4]):
        bert_jax.report(with_history(finished, tmp_path / str(held_out[0]), held_out), tmp_path / "r.html")
    assert "Nothing looks wrong" in (tmp_path / "r.html").read_text()


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@offline
def test_a_browser_finds_every_chart_and_complains_of_nothing(finished, tmp_path):
    page = bert_jax.report(finished, tmp_path / "r.html")["out"]
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--enable-logging=stderr",
        f"--user-data-dir={tmp_path}",
    ]
    shown = subprocess.run(
        ["chromium", *flags, "--dump-dom", page], capture_output=True, text=True, timeout=120
    )
    assert shown.stdout.count("</svg>") == (tmp_path / "r.html").read_text().count("<svg") >= 9
    assert ":CONSOLE" not in shown.stderr
