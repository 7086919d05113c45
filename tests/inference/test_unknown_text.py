"""Each command on text that the model cannot read, on blank inputs, and on a bad row after many good ones."""

import csv
import dataclasses
import json

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.config import Head
from bert_jax.config.generation import Generation
from bert_jax.inference.jax_backend import JaxBackend
from tests.embedders import embedding_model
from tests.letters import KHMER, TAMIL, wordpiece_letters
from tests.support import untrained, untrained_generative

TOKENIZER, ONE_LAYER = wordpiece_letters(), {"model.num_layers": 1}
ALLOWED = {"text.allow_unknown": True}
ENGLISH = ["A red boat.", "Thanks 🙏", "The old cart."]
FOREIGN = [KHMER, TAMIL, KHMER + TAMIL]
REFUSAL = r"cannot read \d+% .* lacks .*text\.allow_unknown=true"


@pytest.fixture(scope="module")
def models():
    tasks = {
        task: untrained(TOKENIZER, settings=ONE_LAYER, task=task)
        for task in ("classify", "regress", "tag", "qa")
    }
    others = {"mlm": untrained(TOKENIZER, settings=ONE_LAYER), "embed": embedding_model(TOKENIZER)}
    return tasks | others | {"t5": untrained_generative(TOKENIZER, "t5-tiny", ONE_LAYER)}


def labelled(texts):
    return [{"text": f"{text} {n}", "label": ("boat", "cart")[n % 2]} for n, text in enumerate(texts * 10)]


def pairs(texts):
    return [{"query": f"{text} {n}", "positive": f"boat {n}"} for n, text in enumerate(texts * 10)]


COMMANDS = {
    "predict": lambda m, out: bert_jax.predict(m["classify"], FOREIGN, out=out / "a.csv"),
    "tag": lambda m, _: next(bert_jax.predict(m["tag"], [TAMIL.split()])),
    "qa": lambda m, _: next(bert_jax.predict(m["qa"], [{"question": KHMER, "context": "A boat. " * 5}])),
    "masks": lambda m, _: next(bert_jax.predict(m["mlm"], [f"{KHMER} [MASK]"])),
    "fill-mask": lambda m, _: bert_jax.fill_mask(m["mlm"], "ទូក [MASK]"),
    "activations": lambda m, _: bert_jax.activations(m["mlm"], TAMIL),
    "generate": lambda m, _: next(bert_jax.generate(m["t5"], FOREIGN)),
    "embed": lambda m, out: bert_jax.embed(m["embed"], FOREIGN, out=out / "a.npy"),
    "queries": lambda m, _: next(bert_jax.search(m["embed"], ENGLISH, [KHMER])),
    "passages": lambda m, _: next(bert_jax.search(m["embed"], FOREIGN, ["boat"])),
    "evaluate": lambda m, _: bert_jax.evaluate(m["classify"], labelled(FOREIGN)),
    "evaluate search": lambda m, _: bert_jax.evaluate(m["embed"], pairs(FOREIGN)),
    "evaluate text": lambda m, _: bert_jax.evaluate(m["mlm"], {"text": [f"a {x}" for x in FOREIGN]}),
    "train": lambda m, out: bert_jax.finetune("classify", m["mlm"], train=labelled(FOREIGN), out=out),
    "dev": lambda m, out: bert_jax.finetune(
        "classify", m["mlm"], train=labelled(ENGLISH), dev=labelled(FOREIGN), out=out
    ),
    "train search": lambda m, out: bert_jax.finetune("embed", m["embed"], train=pairs(FOREIGN), out=out),
    "prepare": lambda _, out: bert_jax.prepare({"text": FOREIGN}, out / ".." / "corpus", tokenizer=TOKENIZER),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_unknown_text_is_refused_and_nothing_is_written(command, models, tmp_path):
    (out := tmp_path / "out").mkdir()
    with pytest.raises(InputError, match=REFUSAL):
        COMMANDS[command](models, out)
    assert not list(out.iterdir())


def test_one_such_row_is_marked_and_counted_and_the_setting_goes_on(models, caplog):
    results = bert_jax.predict(models["classify"], [*ENGLISH, KHMER])
    assert [result.get("unknown") for result in results] == [None, None, None, 1]
    assert "1 of the 4 inputs" in caplog.text
    assert "item 4" in caplog.text
    assert [x["unknown"] for x in bert_jax.predict(models["classify"], FOREIGN, overrides=ALLOWED)] == [1] * 3


@pytest.mark.slow
def test_a_run_that_has_begun_resumes_without_the_setting(models, tmp_path):
    options, steps = {"train": labelled(FOREIGN), "out": tmp_path}, {"train.steps": 2}
    first = bert_jax.finetune("classify", models["mlm"], overrides=steps | ALLOWED, **options)
    assert bert_jax.finetune("classify", models["mlm"], overrides=steps, **options).metrics == first.metrics


def test_a_prepared_corpus_does_not_depend_on_the_setting(tmp_path):
    data = {"text": [f"a {text}" for text in FOREIGN]}
    corpus = bert_jax.prepare(data, tmp_path, tokenizer=TOKENIZER, overrides=ALLOWED)
    assert bert_jax.prepare(data, tmp_path, tokenizer=TOKENIZER).fingerprint == corpus.fingerprint


def test_vectors_and_hits_are_marked_and_an_unreadable_query_finds_nothing(models, tmp_path):
    model, texts, stored = models["embed"], [*ENGLISH, TAMIL, " "], tmp_path / "v.npy"
    bert_jax.embed(model, texts, out=stored)
    lines = map(json.loads, (tmp_path / "v.ids.jsonl").read_text().splitlines())
    assert list(lines)[2:] == [{"id": 3}, {"id": 4, "unknown": 1}, {"id": 5, "blank": True}]
    for data in (texts, stored):
        good, bad = bert_jax.search(model, data, ["boat", KHMER])
        assert {hit["id"]: hit.get("unknown") for hit in good["hits"]} == {1: None, 2: None, 3: None, 4: 1}
        assert (bad["unknown"], bad["hits"]) == (1, [])


@pytest.mark.slow
def test_a_reranker_refuses_what_it_cannot_read_but_not_one_passage_among_others(models):
    reranker = models["regress"].as_reranker({})
    with pytest.raises(InputError, match=r"pairs to rerank.*cross-encoder/mmarco"):
        reranker([(KHMER, text) for text in ENGLISH])
    assert len(reranker([(f"boat {n}", x) for n in range(5) for x in ("A boat.", "A cart.", TAMIL)])) == 15


@pytest.mark.parametrize(
    ("task", "blank", "empty"),
    [
        ("classify", " \u200b", {"label": None, "score": None}),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("regress", "", {"value": None}),
                ("tag", " ", {"tags": [], "entities": []}),
                ("qa", {"question": " ", "context": "A red boat."}, {"answer": "", "score": None}),
            ]
        ),
    ],
)
def test_a_blank_input_gets_an_empty_prediction_in_its_place(task, blank, empty, models, tmp_path):
    good = "A boat." if isinstance(blank, str) else blank | {"question": "What?"}
    out = tmp_path / "out.parquet"
    first, second = bert_jax.predict(models[task], [blank, good], out=out)
    assert first.items() >= (empty | {"row": 1, "blank": True}).items()
    assert "blank" not in second


@pytest.mark.slow
def test_blank_texts_are_left_out_of_scores_or_refused(models):
    rows, blank = labelled(ENGLISH), {"text": " ", "label": "other"}
    scores = bert_jax.evaluate(models["classify"], rows + [blank] * 5)
    assert scores == bert_jax.evaluate(models["classify"], rows) | {"blank_examples": 5}
    assert bert_jax.evaluate(models["classify"], [*rows, blank | {"text": KHMER}])["unknown_examples"] == 1
    with pytest.raises(InputError, match=r"40 of the 70 examples have no text.*item 31"):
        bert_jax.evaluate(models["classify"], rows + [blank] * 40)


def test_data_of_many_groups_is_judged_whole_before_any_result(models, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("bert_jax.data.labelled.examples.INPUTS_AT_ONCE", 4)
    path, model = tmp_path / "texts.jsonl", models["classify"]

    def results(texts, last=""):
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts) + last)
        return bert_jax.predict(model, path)

    with pytest.raises(InputError, match=REFUSAL):
        next(results(ENGLISH * 2 + FOREIGN * 2))
    with pytest.raises(InputError, match="line 301"):
        next(results(ENGLISH * 100, '{"text": "cut off'))
    found = [(x["row"], x.get("unknown")) for x in results([KHMER] * 3 + ENGLISH * 6 + [TAMIL])]
    assert found == [(n, 1 if n in (1, 2, 3, 22) else None) for n in range(1, 23)]
    assert caplog.text.count("4 of the 22 inputs") == 1


def test_a_late_prompt_that_is_too_long_is_found_first_or_marked(models, monkeypatch):
    monkeypatch.setattr("bert_jax.data.labelled.examples.INPUTS_AT_ONCE", 2)
    gpt2 = untrained_generative(TOKENIZER, "gpt2-tiny", ONE_LAYER)
    prompts = ["boat", "cart", "a " * 70, "kettle"]
    with pytest.raises(InputError, match="item 3 is longer"):
        next(bert_jax.generate(gpt2, prompts))
    results = list(bert_jax.generate(gpt2, iter(prompts), max_new_tokens=2))
    assert [x.get("too_long") for x in results] == [None, None, True, None]
    assert (results[2]["text"], results[2]["finished"]) == ("", False)


@pytest.mark.parametrize("preset", ["t5-tiny", "gpt2-tiny"])
def test_a_blank_line_gets_no_text_and_what_the_model_wrote_stays_visible(preset, tmp_path, monkeypatch):
    model, prompts = untrained_generative(TOKENIZER, preset, ONE_LAYER), []
    written = np.array([*TOKENIZER.encode("a"), TOKENIZER.unk_id, TOKENIZER.pad_id, TOKENIZER.sep_id])
    monkeypatch.setattr(
        JaxBackend, "texts", lambda *_: lambda chunks: prompts.extend(chunks) or [written] * len(chunks)
    )
    (tmp_path / "lines.txt").write_text("A boat [SEP] b\n\n \t\nA cart\n")
    results = list(bert_jax.generate(model, tmp_path / "lines.txt"))
    assert [x["text"].strip() for x in results] == ["a [UNK]", "", "", "a [UNK]"]
    assert [x.get("blank") for x in results] == [None, True, True, None]
    assert TOKENIZER.sep_id in prompts[0].ids[:-1]


@pytest.mark.slow
def test_a_table_of_translations_says_which_were_cut_short(models, tmp_path):
    rules = Generation(max_new_tokens=3, min_new_tokens=3)
    head = Head(task="seq2seq", generation=rules, start_token=False)
    model = dataclasses.replace(models["t5"], head=head, generation=rules)
    bert_jax.predict(model, ["A boat.", ""], out=tmp_path / "out.csv")
    cut, blank = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert cut["predicted_text"] == next(bert_jax.generate(model, ["A boat."]))["text"]
    assert (cut["finished"].lower(), blank["finished"].lower(), blank["predicted_text"]) == (
        "false",
        "true",
        "",
    )


@pytest.mark.slow
def test_a_released_english_embedder_refuses_khmer_and_reads_names_and_emoji():
    model = bert_jax.load_model("sentence-transformers/all-MiniLM-L6-v2")
    with pytest.raises(InputError, match=r"Khmer.*paraphrase-multilingual"):
        next(bert_jax.search(model, ENGLISH, [KHMER]))
    (result,) = bert_jax.search(model, ["Élodie met Mr 鑫 in Łódź 🎉", "A tax form."], ["party 🎉 🎉"])
    assert [(hit["id"], hit.get("unknown")) for hit in result["hits"]] == [(1, None), (2, None)]
