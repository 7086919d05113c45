"""Every key of a foreign config is followed as transformers follows it, known to be harmless, or refused."""

import dataclasses
import json

import pytest

from bert_jax import InputError, embed, export, generate, load_model
from bert_jax.config.embedder import DenseLayer, EmbedderConfig
from bert_jax.config.generation import Generation
from bert_jax.interop import foreign_keys
from bert_jax.interop.families import FAMILIES, config_from_hf
from bert_jax.interop.generation_config import read_generation
from tests.interop.test_language_models import SMALL, TEXTS, largest_error, their_texts
from tests.support import untrained, untrained_generative

BERT = {"vocab_size": 99, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
BERT |= {"intermediate_size": 8, "max_position_embeddings": 16}
# What transformers 4 wrote into every config, when it was asked for all keys and not only the changed ones.
OF_RELEASE_4 = {
    **dict.fromkeys(("torchscript", "use_bfloat16", "tf_legacy_loss", "tie_encoder_decoder"), False),
    **dict.fromkeys(("do_sample", "early_stopping", "output_scores", "remove_invalid_values"), False),
    **dict.fromkeys(("prefix", "finetuning_task", "cross_attention_hidden_size", "bad_words_ids")),
    **dict.fromkeys(("num_beams", "num_beam_groups", "num_return_sequences", "temperature", "top_p"), 1),
    **dict.fromkeys(("typical_p", "repetition_penalty", "length_penalty"), 1.0),
    **dict.fromkeys(("min_length", "diversity_penalty", "encoder_no_repeat_ngram_size"), 0),
    **{"max_length": 20, "top_k": 50, "pruned_heads": {}, "torch_dtype": "float16", "is_decoder": False},
    **{"add_cross_attention": False, "_attn_implementation_autoset": True, "return_dict_in_generate": False},
}


def edit(path, changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_all_that_transformers_writes_by_default_is_accepted(torch, family):
    from transformers import AutoConfig

    own = {"scale_embedding": True} if family.name == "marian" else {}
    stored = json.loads(AutoConfig.for_model(family.model_type or family.name, **own).to_json_string(False))
    assert config_from_hf(OF_RELEASE_4 | stored, "theirs").family == family.name


def test_every_generation_key_of_transformers_is_classified_or_refused(torch, story_corpus, tmp_path):
    from transformers import GenerationConfig

    model = untrained_generative(story_corpus.tokenizer, "t5-tiny")
    assert read_generation(model, tmp_path, OF_RELEASE_4) == Generation()
    known = *foreign_keys.FOLLOWED_IN_GENERATION, *foreign_keys.HARMLESS_IN_GENERATION
    others = [key for key in GenerationConfig().to_dict() if not foreign_keys.is_among(key, known)]
    assert {"top_h", "num_return_sequences", "token_healing", "max_time"} < set(others)
    for key in (*others, "a_rule_of_next_year"):
        (tmp_path / "generation_config.json").write_text(json.dumps({key: 3}))
        assert read_generation(model, tmp_path, {}).unsupported == (key,)


@pytest.mark.parametrize(
    "change",
    [
        {"use_pre_norm": False},
        {"rotary_value": True},
        {"is_causal": True},
        {"add_cross_attention": True},
        {"head_dim": 16},
        {"pruned_heads": {"0": [1]}},
        {"auto_map": {"AutoModel": "modeling_mine.Mine"}},
        {"quantization_config": {"bits": 4}},
        {"model_type": "distilbert", "dim": 8, "hidden_dim": 8, "position_embedding_type": "alibi"},
    ],
)
def test_a_key_that_may_change_the_outputs_is_refused_by_name(change):
    with pytest.raises(InputError, match=f"sets {list(change)[-1]}, .* delete it from that file"):
        config_from_hf(BERT | change, "theirs")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("t5", {"dense_act_fn": "silu"}),
        ("t5", {"feed_forward_proj": "gated-gelu", "dense_act_fn": "gelu_new", "is_gated_act": False}),
        ("flan-t5", {"dense_act_fn": "gelu"}),
        ("marian", {"activation_function": "swish", "static_position_embeddings": True}),
    ],
)
def test_an_activation_is_the_one_that_transformers_takes(torch, story_corpus, tmp_path, family, change):
    original = untrained_generative(story_corpus.tokenizer, *SMALL[family], liveliness=0.2)
    edit(export(original, tmp_path / "theirs") / "config.json", change)
    model = load_model(tmp_path / "theirs")
    assert model.config.feed_forward != original.config.feed_forward
    assert largest_error(torch, model, tmp_path / "theirs", TEXTS[:2]) < 1e-5
    assert load_model(export(model, tmp_path / "again")).config == model.config


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "rules"),
    [
        ("marian", {"num_beams": 3, "repetition_penalty": 3.0, "renormalize_logits": True, "max_length": 9}),
        ("t5", {"bad_words_ids": [[n] for n in range(3, 100, 2)], "suppress_tokens": [6], "max_length": 20}),
        ("gpt2", {"max_length": 24}),
    ],
)
def test_declared_rules_give_the_texts_of_transformers(torch, story_corpus, tmp_path, family, rules):
    def written(folder):
        return [result["text"] for result in generate(folder, texts)]

    model, texts = untrained_generative(story_corpus.tokenizer, *SMALL[family], liveliness=0.3), TEXTS[:2]
    edit(export(model, tmp_path / "theirs") / "generation_config.json", {"max_new_tokens": None} | rules)
    assert written(tmp_path / "theirs") == their_texts(torch, tmp_path / "theirs", texts)
    again = export(tmp_path / "theirs", tmp_path / "again")
    assert load_model(again).generation == load_model(tmp_path / "theirs").generation


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_a_rule_that_is_not_followed_is_refused_and_survives_an_export(story_corpus, tmp_path, file):
    folder = export(untrained_generative(story_corpus.tokenizer, "gpt2-tiny"), tmp_path / "theirs")
    edit(folder / file, {"do_sample": True, "top_h": 0.4})
    if file == "config.json":
        (folder / "generation_config.json").unlink()
    with pytest.raises(InputError, match="top_h"):
        list(generate(folder, ["A sailor"]))
    again = export(folder, tmp_path / "again")
    assert json.loads((again / "generation_config.json").read_text())["top_h"] == 0.4


@pytest.mark.slow
def test_t5_reads_more_tokens_than_its_config_names(torch, story_corpus, tmp_path):
    model = untrained_generative(story_corpus.tokenizer, "t5-tiny", liveliness=0.3)
    model = dataclasses.replace(model, generation=Generation(max_new_tokens=6, banned_tokens=(0, 2)))
    folder, texts = export(model, tmp_path), ["The old judge found the blue ladder. " * 25]
    assert len(model.tokenizer.encode_inputs(texts)[0]) > 2 * model.config.max_positions
    assert [result["text"] for result in generate(folder, texts)] == their_texts(torch, folder, texts)


def test_a_setting_of_a_sentence_transformers_module_is_followed_or_refused(story_corpus, tmp_path):
    model = untrained(story_corpus.tokenizer)
    dense = {"embedder.dense.0.kernel": model.params["mlm.dense.kernel"]}
    embedder = EmbedderConfig(dense=(DenseLayer(outputs=32, bias=False),), seq_len=16)
    folder = export(dataclasses.replace(model, embedder=embedder, params=model.params | dense), tmp_path)
    edit(folder / "sentence_bert_config.json", {"model_args": {"add_pooling_layer": False}})
    assert load_model(folder).embedder == embedder
    for file, change in {
        "1_Pooling/config.json": {"pooling_mode_attention": True},
        "2_Dense/config.json": {"use_layer_norm": True},
        "config_sentence_transformers.json": {"query_prefix": "[Q] "},
        "sentence_bert_config.json": {"model_args": {"num_hidden_layers": 1}},
    }.items():
        original = (folder / file).read_text()
        edit(folder / file, change)
        with pytest.raises(InputError, match=f"sets {next(iter(change))} to"):
            embed(folder, ["A sailor"])
        (folder / file).write_text(original)
