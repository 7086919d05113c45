"""Many small calls on one model: nothing compiles after the first, and threads get the results of one."""

import json
import logging
import random
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bert_jax
from bert_jax.arrays.batch import segment_slots
from bert_jax.config import Config, load_config
from bert_jax.data.labelled.passages import QueryReader
from bert_jax.data.labelled.reading import Reader
from bert_jax.data.labelled.text_lists import InputReader
from bert_jax.engines import encoding, row_lengths
from bert_jax.engines.row_lengths import RowLengths
from bert_jax.errors import InputError
from bert_jax.inference import serving
from bert_jax.pretrained import Pretrained
from bert_jax.progress import quietly
from bert_jax.tasks.task import task_named
from tests.support import numbered_tokenizer, untrained, untrained_generative

ONE_LAYER = {"model.num_layers": 1}
TOKENIZER = numbered_tokenizer(60)


def texts_of(lengths, seed=0):
    rng = random.Random(seed)
    return [" ".join(f"w{rng.randrange(5, 60)}" for _ in range(length)) for length in lengths]


def for_one_call(model):
    """The same weights, which a call loads anew, and runs in the shapes that its inputs need."""
    return Pretrained(model.name, model.config, model.params, model.tokenizer, model.heads, head=model.head)


def in_threads(calls):
    """The threads start together, and switch often."""
    start, interval = threading.Barrier(8), sys.getswitchinterval()

    def share(number):
        start.wait()
        return [call() for call in calls[number::8]]

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            shares = list(pool.map(share, range(8)))
    finally:
        sys.setswitchinterval(interval)
    return [shares[n % 8][n // 8] for n in range(len(calls))]


@pytest.fixture
def programs():
    """Gains an item whenever JAX lowers a program, even one that it then finds in its cache on disk."""
    seen = []

    def note(event, seconds, **_):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield seen
    jax.monitoring.unregister_event_duration_listener(note)


@pytest.fixture
def every_length(monkeypatch):
    """These models are so small that they would get one length only."""
    monkeypatch.setattr(row_lengths, "_FLOPS_ON_A_CPU", 1)


@pytest.fixture
def one_device(monkeypatch):
    """Calls run at once only on one device, and take turns on several."""
    monkeypatch.setattr("bert_jax.inference.jax_backend.open_local_devices", lambda: jax.devices()[:1])


@pytest.mark.parametrize("task", ["classify", "tag"])
def test_no_length_and_no_small_batch_compiles_after_the_first_call(task, programs, every_length):
    model = untrained(TOKENIZER, settings=ONE_LAYER | {"model.max_positions": 64}, task=task)
    texts = texts_of(range(1, 90, 2))
    expected = list(bert_jax.predict(for_one_call(model), texts))
    programs.clear()
    list(bert_jax.predict(model, ["w5"]))
    assert len(programs) == 3  # For 16, 32 and 64 tokens.
    alone = [next(bert_jax.predict(model, [text])) for text in texts]
    for found in (alone, bert_jax.predict(model, texts)):
        for one, wanted in zip(found, expected, strict=True):
            assert one["scores"] == pytest.approx(wanted["scores"], abs=1e-5)
    assert len(programs) == 3


def test_a_job_compiles_only_what_it_needs(tmp_path, programs, every_length):
    model = untrained(TOKENIZER, settings=ONE_LAYER)
    (file := tmp_path / "texts.txt").write_text("w5 w6\nw7\n")
    programs.clear()
    assert len(bert_jax.embed(model, file)) == 2
    assert len(programs) == 1


@pytest.mark.slow
def test_full_batches_long_rows_and_the_rest_share_a_call(monkeypatch):
    monkeypatch.setattr(encoding, "_TOKENS_ON_A_CPU", 128)
    monkeypatch.setattr(encoding, "_BATCHES_WORTH_A_PROGRAM", 2)
    model = untrained(TOKENIZER, settings=ONE_LAYER | {"model.max_positions": 600})
    texts, longer = texts_of([590, 100, *[20] * 70, 1, 0]), {"data.seq_len": 600}
    expected = bert_jax.embed(for_one_call(model), texts, overrides=longer)
    np.testing.assert_allclose(bert_jax.embed(model, texts, overrides=longer), expected, atol=1e-5)


def test_a_new_prompt_length_does_not_compile(programs):
    model = untrained_generative(TOKENIZER, "gpt2", ONE_LAYER)
    prompts = texts_of([2, 20, 50])
    expected = [x["text"] for x in bert_jax.generate(for_one_call(model), prompts, max_new_tokens=4)]
    generate = partial(bert_jax.generate, model, max_new_tokens=4)
    next(generate(["w5"]))
    programs.clear()
    assert [next(generate([prompt]))["text"] for prompt in prompts] == expected
    assert not programs


@given(st.lists(st.integers(1, 256), max_size=80), st.sampled_from(["cpu", "tpu"]))
def test_rows_hold_every_chunk_once_in_the_shortest_length_that_fits(sizes, platform):
    lengths = RowLengths(load_config("bert-base").model, 256, platform)
    rows = lengths.fill(sizes)
    assert sorted(index for row in rows for index in row.members) == list(range(len(sizes)))
    assert [row.length for row in rows] == sorted((row.length for row in rows), reverse=True)
    for length, members in rows:
        tokens = sum(sizes[index] for index in members)
        assert length == min(x for x in lengths.lengths if x >= tokens and segment_slots(x) >= len(members))


_TEXT = st.one_of(st.text(max_size=8), st.sampled_from(["#N/A", "Total", '["a", "b"]', "\ud800", "nan", "1"]))
_TASKS = "classify", "multilabel", "regress", "rerank", "tag", "qa", "seq2seq"


@pytest.mark.parametrize("kind", [Reader, QueryReader, *(task_named(name).data.reader for name in _TASKS)])
@given(
    calls=st.lists(st.lists(_TEXT, max_size=3) | st.lists(st.tuples(_TEXT, _TEXT), max_size=3), max_size=4),
    columns=st.sampled_from([(), ("review",), ("query", "passage"), ("title,text",)]),
    skips=st.booleans(),
)
def test_a_kept_reader_gives_what_a_new_one_does(kind, calls, columns, skips):
    def outcome(read, data):
        try:
            return [(example, type(example.parts)) for example in read(data)]
        except InputError as error:
            return str(error)

    new = partial(kind, load_config(Config(), {"text.skip_bad_records": skips}), trained_on=columns)
    kept = InputReader(new)
    for data in (["a b"], [("a", "b")], *calls):
        assert outcome(kept, data) == outcome(new(), data)


def test_a_model_named_by_its_path_is_loaded_again_only_when_its_files_change(tmp_path, monkeypatch):
    first, second = (untrained(TOKENIZER, settings=ONE_LAYER, liveliness=x) for x in (0.1, 0.2))
    folder, loads, load = bert_jax.export(first, tmp_path / "model"), [], serving.load_model
    expected = [bert_jax.embed(model, ["w5 w6"]) for model in (first, second)]
    monkeypatch.setattr(serving, "load_model", lambda name: loads.append(name) or load(name))
    for vectors in in_threads([partial(bert_jax.embed, folder, ["w5 w6"])] * 16):
        np.testing.assert_allclose(vectors, expected[0], atol=1e-5)
    assert len(loads) == 1
    bert_jax.export(second, folder)
    np.testing.assert_allclose(bert_jax.embed(folder, ["w5 w6"]), expected[1], atol=1e-5)
    shutil.rmtree(folder)
    with pytest.raises(InputError, match="does not exist"):
        bert_jax.embed(folder, ["w5 w6"])


def test_only_the_newest_named_models_are_kept(small_bert, tmp_path):
    copies = [shutil.copytree(small_bert, tmp_path / str(n)) for n in range(6)]
    models = list(map(serving.model_for_call, copies))
    assert serving.model_for_call(copies[-1]) is models[-1]
    assert serving.model_for_call(copies[0]) is not models[0]
    serving.forget_models()
    assert serving.model_for_call(copies[-1]) is not models[-1]


def test_a_quiet_thread_silences_no_other(caplog):
    log = logging.getLogger("bert_jax.tasks.screening")
    with quietly(), ThreadPoolExecutor(1) as pool:
        log.warning("On trial.")
        pool.submit(log.warning, "From another call.").result()
    log.warning("Afterwards.")
    assert caplog.messages == ["From another call.", "Afterwards."]


@pytest.mark.parametrize("format", ["hf", "onnx"])
@pytest.mark.parametrize("task", [None, "classify", "tag"])
def test_threads_get_the_results_of_calls_made_one_by_one(task, format, tmp_path, caplog, request):
    if format == "onnx":
        pytest.importorskip("onnxruntime")
    elif task:
        request.getfixturevalue("one_device")
    source = untrained(TOKENIZER, settings=ONE_LAYER | {"model.max_positions": 64}, task=task)
    model = bert_jax.load_model(bert_jax.export(source, tmp_path, format=format))

    def call(number):
        texts, limit = texts_of(range(1 + number % 70, 72, 30), number), {"data.seq_len": 16 << number % 3}
        if task:
            return list(bert_jax.predict(model, texts, overrides=limit))
        return bert_jax.embed(model, texts, overrides=limit).tolist()

    caplog.set_level(logging.WARNING, "bert_jax")
    caplog.clear()
    calls = [partial(call, number) for number in range(96)]
    together, warnings = in_threads(calls), sorted(caplog.messages)
    caplog.clear()
    assert together == [call() for call in calls]
    assert warnings == sorted(caplog.messages)


@pytest.mark.slow
def test_threads_search_a_new_index_and_generate(tmp_path, monkeypatch, one_device):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    encoder, reranker = (untrained(TOKENIZER, settings=ONE_LAYER, task=x) for x in (None, "rerank"))
    decoder, file = untrained_generative(TOKENIZER, "gpt2", ONE_LAYER), tmp_path / "passages.jsonl"
    file.write_text("\n".join(json.dumps({"text": text}) for text in texts_of(range(3, 40))))

    def call(number):
        texts = texts_of([1 + number], number)
        if number % 3:
            return list(bert_jax.search(encoder, file, texts, top=3, rerank=reranker))
        return list(bert_jax.generate(decoder, texts, max_new_tokens=4, temperature=1.0, seed=number))

    calls = [partial(call, number) for number in range(32)]
    assert in_threads(calls) == [call() for call in calls]
