"""The folder of an ONNX export, and the fields that text-embeddings-inference reads from any export."""

import dataclasses
import json
import os
import shutil

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.config.embedder import DenseLayer, RerankerConfig
from tests.embedders import embedding_model
from tests.interop.cards import examples
from tests.interop.test_heads import PAIRS, run_onnx
from tests.interop.test_mpnet import MPNET
from tests.support import untrained

# The fields that have no default in the structs of text-embeddings-inference: its router's `ModelConfig`,
# its onnxruntime backend's `Config`, and its candle backend's config for each type of model.
ROUTER, ONNXRUNTIME = "architectures model_type max_position_embeddings", "hidden_size num_hidden_layers"
LAYERS = f"{ONNXRUNTIME} vocab_size num_attention_heads intermediate_size initializer_range"
POST_NORM = f"{LAYERS} hidden_act hidden_dropout_prob layer_norm_eps"
CANDLE = {
    "bert": f"{POST_NORM} type_vocab_size pad_token_id",
    "roberta": f"{POST_NORM} type_vocab_size pad_token_id",
    "mpnet": f"{POST_NORM} attention_probs_dropout_prob relative_attention_num_buckets",
    "distilbert": "vocab_size dim n_layers n_heads hidden_dim activation pad_token_id",
    "modernbert": f"{LAYERS} hidden_activation initializer_cutoff_factor norm_eps norm_bias pad_token_id "
    "eos_token_id bos_token_id cls_token_id sep_token_id global_rope_theta attention_bias attention_dropout "
    "global_attn_every_n_layers local_attention local_rope_theta classifier_activation",
}
PRESETS = {
    "bert": ("bert-tiny", {}),
    "roberta": ("roberta-base", {}),
    "mpnet": ("roberta-base", MPNET),
    "distilbert": ("bert-tiny", {"model.type_vocab_size": 0}),
    "modernbert": ("modern-tiny", {}),
}


def read(folder, name):
    return json.loads((folder / name).read_text())


@pytest.fixture(scope="module")
def reranker(story_corpus):
    model = untrained(story_corpus.tokenizer, task="rerank")
    return dataclasses.replace(
        model, reranker=RerankerConfig(prompt="Ask: ", seq_len=40, activation="sigmoid")
    )


@pytest.fixture(scope="module")
def exported(reranker, tmp_path_factory):
    return bert_jax.export(reranker, tmp_path_factory.mktemp("onnx"), format="onnx")


@pytest.mark.slow
@pytest.mark.parametrize("family", CANDLE)
def test_a_config_has_what_text_embeddings_inference_requires(stories, tmp_path, family):
    tokenizer = bert_jax.train_tokenizer(stories, tmp_path / "bpe", kind="bpe", vocab_size=350)
    model = untrained(tokenizer, *PRESETS[family], task="classify")
    for format, fields in {"hf": CANDLE[family], "onnx": ONNXRUNTIME}.items():
        config = read(bert_jax.export(model, tmp_path / format, format=format), "config.json")
        assert not [key for key in f"{ROUTER} id2label label2id {fields}".split() if config.get(key) is None]
        assert config["model_type"] == family
        assert config["architectures"][0].endswith("Classification")


def test_a_reranker_has_one_label_and_a_length(exported):
    assert len(read(exported, "config.json")["id2label"]) == 1
    assert read(exported, "sentence_bert_config.json")["max_seq_length"] == 40


def test_an_embedder_has_its_modules(story_corpus, tmp_path):
    model = embedding_model(story_corpus.tokenizer, dense=(DenseLayer(outputs=8),))
    folder = bert_jax.export(model, tmp_path, format="onnx")
    assert [module["path"] for module in read(folder, "modules.json")] == ["", "1_Pooling", "2_Dense"]
    assert read(folder, "1_Pooling/config.json")["pooling_mode_mean_tokens"]
    assert read(folder, "sentence_bert_config.json")["max_seq_length"] == model.config.max_positions
    # infinity-emb would leave the Dense out.
    assert [*examples(folder)] == ["onnxruntime", "sentence-transformers", "transformers.js"]


def test_a_model_with_no_class_in_transformers_is_given_as_a_bert(story_corpus, tmp_path):
    model = untrained(
        story_corpus.tokenizer, "bert-tiny", {"model.positions": "alibi", "model.norm": "pre"}, "classify"
    )
    folder = bert_jax.export(model, tmp_path, format="onnx")
    assert read(folder, "config.json")["architectures"] == ["BertForSequenceClassification"]
    assert bert_jax.load_model(folder).config == model.config


def test_the_template_names_special_tokens_as_transformers_js_looks_them_up(exported):
    template = read(exported, "tokenizer.json")["post_processor"]
    names = [x["SpecialToken"]["id"] for x in template["pair"] if "SpecialToken" in x]
    assert names == ["[CLS]", "[SEP]", "[SEP]"]


def test_the_graph_is_stored_once_under_both_names(exported):
    assert os.path.samefile(exported / "model.onnx", exported / "onnx/model.onnx")


@pytest.mark.parametrize("name", ["model.onnx", "onnx/model.onnx"])
def test_either_name_is_enough_and_neither_may_change(exported, tmp_path, name):
    folder = shutil.copytree(exported, tmp_path / "copy")
    (folder / name).write_bytes(b"Another graph.")
    with pytest.raises(InputError, match=f"^{name} of .* has changed"):
        bert_jax.load_model(folder)
    (folder / name).unlink()
    assert [*bert_jax.predict(folder, PAIRS)] == [*bert_jax.predict(exported, PAIRS)]


def test_an_export_in_the_earlier_layout_loads_and_is_replaced(reranker, exported, tmp_path):
    files = ["README.md", "bert_jax.json", "model.onnx", "tokenizer.json", "tokenizer_config.json"]
    for name in files:
        shutil.copy(exported / name, tmp_path)
    (tmp_path / "bert_jax.json").write_text(json.dumps(read(exported, "bert_jax.json") | {"files": files}))
    assert [*bert_jax.predict(tmp_path, PAIRS)] == [*bert_jax.predict(exported, PAIRS)]
    bert_jax.export(reranker, tmp_path, format="onnx")
    assert read(tmp_path, "bert_jax.json")["files"] == read(exported, "bert_jax.json")["files"]


def test_a_graph_beside_weights_is_left_alone(reranker, exported, tmp_path):
    folder = bert_jax.export(reranker, tmp_path)
    shutil.copytree(exported / "onnx", tmp_path / "onnx")
    assert bert_jax.load_model(folder).params


def test_a_pair_without_token_types_scores_as_with_them(exported):
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(exported / "tokenizer.json"))
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(PAIRS)
    inputs = {"input_ids": [x.ids for x in rows], "attention_mask": [x.attention_mask for x in rows]}
    types = np.array([x.type_ids for x in rows])
    given, zeros, others = (
        run_onnx(exported, inputs | {"token_type_ids": x})[0] for x in (types, 0 * types, 1 - types)
    )
    np.testing.assert_array_equal(zeros, given)
    assert abs(others - given).min() > 1e-4
