"""`generate`: its cache, its sampling, its limits and its command."""

import dataclasses
import json
from collections import Counter

import jax
import numpy as np
import pytest

import bert_jax
from bert_jax import InputError, generate
from bert_jax.cli.main import main
from bert_jax.config.generation import Generation
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.language_model import LanguageModel
from tests.support import numbered_tokenizer, packed, untrained, untrained_generative

TOKENIZER = numbered_tokenizer(40)


@pytest.fixture(scope="module")
def gpt2():
    return untrained_generative(TOKENIZER, "gpt2-tiny", liveliness=0.3)


@pytest.fixture(scope="module")
def t5():
    return untrained_generative(TOKENIZER, "t5-tiny")


def texts(*arguments, **options):
    return [result["text"] for result in generate(*arguments, **options)]


def next_probabilities(model):
    """With no cache."""
    model_def = ModelDef(LanguageModel(model.config, ComputeConfig()))
    logits = jax.jit(lambda params, tokens: (bound := model_def.bind(params)).logits(bound(tokens)))
    return lambda ids: np.asarray(jax.nn.softmax(logits(model.params, packed([[ids]], 32))[0, len(ids) - 1]))


@pytest.mark.parametrize(
    "settings",
    [{"local_window": 6, "global_every": 2}, {"positions": "alibi", "shared_layers": True, "norm": "post"}],
)
def test_the_cache_changes_nothing_in_blocks_that_transformers_lacks(settings):
    changes = {"objective.kind": "causal", "train.neighbour_init": False, "model": settings}
    model = untrained(TOKENIZER, "modern-tiny", changes, liveliness=0.4)
    predict, prompts, expected = next_probabilities(model), ["w7", "w9 w8 w30 w11 w12 w20 w6", ""], []
    for prompt in prompts:
        ids = [TOKENIZER.cls_id, *TOKENIZER.encode(prompt)]
        for _ in range(10):
            ids += [] if ids[-1] == TOKENIZER.sep_id else [int(predict(ids).argmax())]
        expected.append(TOKENIZER.text(ids).removeprefix(prompt))
    assert texts(model, prompts, max_new_tokens=10) == expected


@pytest.mark.parametrize("cut", [{}, {"top_k": 8, "top_p": 0.8}])
def test_samples_follow_the_probabilities(gpt2, cut):
    shares = next_probabilities(gpt2)([7, 9]) ** (1 / 1.5)
    if cut:
        order = np.argsort(-shares)
        shares[order[8:]] = 0
        shares[order[(np.cumsum(shares[order]) - shares[order]) / shares.sum() >= 0.8]] = 0
    drawn = Counter(texts(gpt2, ["w7 w9"] * 2000, max_new_tokens=1, temperature=1.5, **cut))
    for token, share in list(enumerate(shares / shares.sum()))[5:]:
        assert abs(drawn[f" w{token}"] - 2000 * share) <= 4 * (2000 * share) ** 0.5


def test_a_sample_depends_on_the_seed_and_the_row_and_not_on_the_rest_of_the_batch(gpt2):
    options = {"max_new_tokens": 8, "temperature": 2.0}
    first = texts(gpt2, ["w7", "w7"], **options)
    assert first[0] != first[1]
    assert texts(gpt2, ["w7", "w7", "w8 " * 30], **options)[:2] == first
    assert texts(gpt2, ["w7", "w7"], seed=1, **options) != first


def test_a_text_stops_with_a_warning_where_the_positions_run_out(gpt2, caplog):
    (result,) = generate(gpt2, ["w7 " * 63], max_new_tokens=8)
    assert (len(result["text"].split()), result["finished"]) == (2, False)
    assert "filled 64 positions" in caplog.text


def test_a_prompt_must_leave_room_within_a_declared_max_length(gpt2):
    model = dataclasses.replace(gpt2, generation=Generation(max_length=4))
    with pytest.raises(InputError, match=r"item 2 is longer than the 3 tokens.*--max-new-tokens"):
        texts(model, ["w7 w8 w9", "w7 w8 w9 w10"])


def test_a_long_source_is_refused_unless_it_may_be_cut(t5, caplog):
    with pytest.raises(InputError, match=r"item 2 is longer than the 8,192 tokens.*data.seq_len=64"):
        texts(t5, ["w7", "w7 " * 8192])
    assert len(texts(t5, ["w7 " * 64], max_new_tokens=2, overrides=["data.seq_len=16"])) == 1
    assert "1 of the 1 inputs were truncated" in caplog.text


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("w7 " * 65, {}, "longer than the 64 tokens"),
        ("w7", {"beams": 0}, "--beams is 0"),
        ("w7", {"beams": 10**6}, "--beams is 1000000"),
        ("w7", {"temperature": -1}, "--temperature is -1"),
        ("w7", {"temperature": float("nan")}, "--temperature is nan"),
        ("w7", {"temperature": 1, "beams": 2}, "does not sample"),
        ("w7", {"top_k": 5}, "are for sampling"),
        ("w7", {"max_new_tokens": 65}, "generates 64 tokens at most"),
    ],
)
def test_bad_requests(gpt2, text, options, message):
    with pytest.raises(InputError, match=message):
        texts(gpt2, [text], **options)


def test_a_command_that_does_not_suit_the_model_says_so(gpt2, t5, tmp_path):
    with pytest.raises(InputError, match="is an encoder, and cannot generate"):
        texts(untrained(TOKENIZER), ["w7"])
    rows = [{"text": "w7", "label": "a"}, {"text": "w8", "label": "b"}]
    for model in (gpt2, t5):
        for command, arguments, options in (
            (bert_jax.fill_mask, [model, "[MASK]"], {}),
            (bert_jax.predict, [model, ["w7"]], {}),
            (bert_jax.embed, [model, ["w7"]], {}),
            (bert_jax.activations, [model, "w7"], {}),
            (bert_jax.change_vocabulary, [model, tmp_path / "a"], {"add": ["x"]}),
            (bert_jax.export, [model, tmp_path / "b"], {"format": "onnx"}),
            (bert_jax.export, [model, tmp_path / "c"], {"format": "sentence-transformers"}),
            (bert_jax.finetune, ["classify", model], {"train": rows, "dev": rows, "out": tmp_path / "d"}),
        ):
            with pytest.raises(InputError, match=r"is a(n encoder-| )decoder"):
                command(*arguments, **options)


def test_the_command_prints_a_line_for_each_input(gpt2, tmp_path, capsys):
    (tmp_path / "prompts.jsonl").write_text('{"id": "a", "prompt": "w7"}\n{"id": "b", "prompt": "w8 w9"}\n')
    folder = str(bert_jax.export(gpt2, tmp_path / "model"))
    assert main(["generate", folder, "--data", str(tmp_path / "prompts.jsonl"), "--max-new-tokens", "8"]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    expected = zip("ab", texts(gpt2, ["w7", "w8 w9"], max_new_tokens=8), strict=True)
    assert [(line["id"], line["text"]) for line in lines] == list(expected)
