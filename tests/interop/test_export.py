import json
import shutil

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import bert_jax
from bert_jax import InputError
from bert_jax.interop.model_card import model_card
from bert_jax.interop.usage import Usage
from bert_jax.pretrained import Pretrained
from tests.support import SMALL_RUN, assert_close, untrained

LOCAL = {"model.num_layers": 4, "model.local_window": 4, "model.global_every": 2}


@pytest.fixture
def model(story_corpus):
    return untrained(story_corpus.tokenizer)


@pytest.fixture
def exported(model, tmp_path):
    return bert_jax.export(model, tmp_path / "export")


def rewrite(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


@pytest.mark.parametrize(
    ("preset", "settings", "kind", "loader"),
    [
        ("bert-tiny", {}, "wordpiece", "BertForPreTraining"),
        ("bert-tiny", {"objective.pairs": "none"}, "sentencepiece", "BertForMaskedLM"),
        ("modern-tiny", {}, "sentencepiece", "ModernBertForMaskedLM"),
        ("modern-tiny", LOCAL | {"model.bias": True}, "wordpiece", "ModernBertForMaskedLM"),
    ],
)
@pytest.mark.slow
def test_transformers_fills_masks_with_our_probabilities(stories, tmp_path, preset, settings, kind, loader):
    pytest.importorskip("torch")
    import transformers

    tokenizer = bert_jax.train_tokenizer(stories, tmp_path / "tokenizer", kind=kind, vocab_size=400)
    model = untrained(tokenizer, preset, settings)
    folder = str(bert_jax.export(model, tmp_path / "export"))
    _, report = getattr(transformers, loader).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    pipeline = transformers.pipeline("fill-mask", folder)
    assert pipeline.tokenizer.model_max_length == 64
    assert ("token_type_ids" in pipeline.tokenizer("A", "b")) == (preset == "bert-tiny")
    text = "The old judge [MASK] the red boat. Her cousin sold the [MASK] kettle."
    ours = bert_jax.fill_mask(bert_jax.load_model(folder), text)  # Loaded models pad their rows alike.
    assert ours == bert_jax.fill_mask(model, text)
    for mine, theirs in zip(ours, pipeline(text), strict=True):
        assert [g["score"] for g in mine] == pytest.approx([g["score"] for g in theirs], abs=1e-6)
        assert mine[0]["token"] == theirs[0]["token_str"].strip()
    saved_again = tmp_path / "saved"
    getattr(transformers, loader).from_pretrained(folder).save_pretrained(saved_again)
    pipeline.tokenizer.save_pretrained(saved_again)
    assert bert_jax.fill_mask(bert_jax.load_model(saved_again), text) == ours


def test_old_names_and_a_missing_prefix_load(model, exported):
    def old(name):
        return (
            name.removeprefix("bert.").replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        )

    rewrite(exported, lambda tensors: {old(name): x for name, x in tensors.items()})
    assert_close(bert_jax.load_model(exported).params, model.params, 0)


def test_bfloat16_weights_load(model, exported):
    rewrite(exported, lambda tensors: {name: x.astype(ml_dtypes.bfloat16) for name, x in tensors.items()})
    assert_close(bert_jax.load_model(exported).params, model.params, 0.005)


@pytest.mark.slow
def test_a_missing_head_is_listed_by_init_and_refused_by_fill_mask(exported, stories, tmp_path, caplog):
    rewrite(exported, lambda tensors: {name: x for name, x in tensors.items() if not name.startswith("cls.")})
    with pytest.raises(InputError, match="no masked-language head"):
        bert_jax.fill_mask(exported, "The [MASK].")
    settings = {key: value for key, value in SMALL_RUN.items() if not key.startswith("model.")}
    run = bert_jax.pretrain(data=stories, init=exported, out=tmp_path / "run", steps=1, overrides=settings)
    assert "start at random: mlm.bias, mlm.dense.bias" in caplog.text
    card = (bert_jax.export(run, tmp_path / "again") / "README.md").read_text()
    assert "| Steps | 1 of 1 |" in card
    assert "stories.jsonl" in card
    assert str(tmp_path.parent) not in card + (tmp_path / "again/bert_jax.json").read_text()


KEY = "bert.encoder.layer.1.attention.self.key.weight"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: {name: x for name, x in t.items() if name != KEY}, f"lacks the weight {KEY}"),
        (
            lambda t: {name: x for name, x in t.items() if name != "cls.predictions.bias"},
            "lacks the weight cls",
        ),
        (lambda t: t | {KEY: t[KEY][:16]}, "has shape"),
        (lambda t: t | {KEY.replace("1", "2"): t[KEY]}, "has no place for"),
        (lambda t: t | {"cls.predictions.decoder.weight": np.zeros((3, 32), "f")}, "only tied heads"),
    ],
)
def test_weights_that_would_be_skipped_or_made_up_are_refused(exported, change, message):
    rewrite(exported, change)
    with pytest.raises(InputError, match=message):
        bert_jax.load_model(exported)


def test_of_two_output_biases_the_decoders_counts_and_the_other_is_named(exported, caplog):
    rewrite(exported, lambda t: t | {"cls.predictions.decoder.bias": t["cls.predictions.bias"] * 0 + 1})
    assert (bert_jax.load_model(exported).params["mlm.bias"] == 1).all()
    assert "and not cls.predictions.bias" in caplog.text


@pytest.mark.parametrize(
    "setting", [{"hidden_act": "relu"}, {"model_type": "llama"}, {"position_embedding_type": "relative_key"}]
)
def test_a_config_that_we_would_compute_differently_is_refused(exported, setting):
    path = exported / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | setting))
    with pytest.raises(InputError, match=next(iter(setting.values()))):
        bert_jax.load_model(exported)


def test_an_export_that_reads_back_wrongly_is_withdrawn(model, tmp_path, monkeypatch):
    from safetensors import numpy as writer

    save = writer.save
    monkeypatch.setattr(
        writer, "save", lambda t, metadata: save(t | {KEY: np.ascontiguousarray(t[KEY].T)}, metadata)
    )
    with pytest.raises(bert_jax.BertJaxError, match=r"qkv\.kernel reads back differently"):
        bert_jax.export(model, tmp_path)
    assert not any(tmp_path.iterdir())


def test_export_replaces_an_export_but_nothing_else(model, exported, stories, tmp_path):
    assert bert_jax.export(model, exported) == exported
    shutil.copy(stories, tmp_path / "README.md")
    with pytest.raises(InputError, match="holds other files"):
        bert_jax.export(model, tmp_path)


def test_a_block_that_transformers_lacks_is_refused_with_the_reason(story_corpus, tmp_path):
    with pytest.raises(InputError, match=r"model\.positions=learned"):
        bert_jax.export(untrained(story_corpus.tokenizer, settings={"model.positions": "rope"}), tmp_path)


def test_names_in_the_model_card_stay_text(model):
    named = Pretrained(
        "<img src=x> [a](b)|`c`\n# d", model.config, model.params, model.tokenizer, model.heads
    )
    title = model_card(named, {}, "BertForPreTraining", Usage("transformers", "")).split("\n\n")[1]
    assert not set(title) & set("<>[]()|`\n")
