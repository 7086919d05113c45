"""sentence-transformers' folders: read, written, and compared with that library."""

import dataclasses
import json
import shutil
from typing import get_args

import jax
import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.arrays.batch import Tokens
from bert_jax.config.embedder import EmbedderConfig, PoolingMode, RerankerConfig
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.embedder import EmbeddingModel
from tests.embedders import TEXTS, embedding_model
from tests.interop.cards import run_example
from tests.support import assert_close, exhaustive, untrained

PROMPTS = {"query": "Find: ", "document": "The old judge "}
EVERYTHING = {
    "prompts": PROMPTS,
    "default_prompt": "query",
    "lowercase": True,
    "seq_len": 24,
    "pooling": get_args(PoolingMode),
    "pool_prompt": False,
    "dense": [
        {"outputs": 20, "activation": "gelu"},
        {"outputs": 16, "activation": "identity", "bias": False},
        {"outputs": 12},
    ],
    "normalize": True,
    "dimensions": 10,
    "similarity": "dot",
}
LONG = [
    "A short one.",
    "",
    "Der Zug nach Köln fährt später. 電車は遅れます。",
    "Owls hunt voles at dusk, alone. " * 90,
]


@pytest.fixture(scope="module")
def library(torch):
    return pytest.importorskip("sentence_transformers")


@pytest.fixture(scope="module")
def model(story_corpus):
    return embedding_model(story_corpus.tokenizer, **EVERYTHING)


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    return bert_jax.export(model, tmp_path_factory.mktemp("exported"))


@pytest.fixture
def folder(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "model")


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def test_a_default_export_keeps_the_modules_and_a_plain_one_removes_them(model, folder, small_bert):
    loaded = bert_jax.load_model(folder)
    assert loaded.embedder == model.embedder
    assert loaded.encoder_fingerprint == model.encoder_fingerprint
    assert_close(loaded.params, model.params, 0)
    assert bert_jax.load_model(bert_jax.export(small_bert, folder)).embedder is None


def test_a_plain_model_is_exported_with_mean_pooling(small_bert, story_corpus, tmp_path):
    folder = bert_jax.export(small_bert, tmp_path / "plain", format="sentence-transformers")
    assert bert_jax.load_model(folder).embedder == EmbedderConfig(seq_len=64)
    with pytest.raises(InputError, match="labels tokens"):
        bert_jax.export(
            untrained(story_corpus.tokenizer, task="tag"), tmp_path / "t", format="sentence-transformers"
        )


def test_an_encoder_in_the_first_modules_folder_is_found(model, folder):
    (folder / "0_BERT").mkdir()
    for file in [x for x in folder.iterdir() if x.is_file()]:
        if file.name not in ("modules.json", "config_sentence_transformers.json"):
            file.rename(folder / "0_BERT" / file.name)
    edit(folder / "modules.json", lambda modules: [modules[0] | {"path": "0_BERT"}, *modules[1:]])
    assert bert_jax.load_model(folder).embedder == model.embedder


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("modules.json", lambda x: [*x, {"path": "", "type": "sentence_transformers.models.LSTM"}], "LSTM"),
        ("modules.json", lambda x: [x[0], x[1] | {"type": "custom.Pooling"}], "custom.Pooling"),
        ("modules.json", lambda x: [*x[:2], x[-1], *x[2:-1]], "in that order"),
        ("modules.json", lambda x: [x[0], x[1] | {"path": "gone"}], "pooling is unknown"),
        ("modules.json", lambda x: [x[0], x[1] | {"path": "../other"}], "outside its folder"),
        ("modules.json", lambda x: {"modules": x}, "not as that library writes"),
        ("1_Pooling/config.json", lambda x: {"pooling_mode": "attention"}, "pooling"),
        ("2_Dense/config.json", lambda x: x | {"use_residual": True}, "use_residual"),
        ("2_Dense/config.json", lambda x: x | {"activation_function": "torch.nn.Mish"}, "Mish"),
        ("2_Dense/config.json", lambda x: x | {"out_features": 7}, "settings imply"),
        ("sentence_bert_config.json", lambda x: x | {"query_length": 8}, "query_length"),
        ("config_sentence_transformers.json", lambda x: x | {"default_prompt_name": "no"}, "default prompt"),
    ],
)
def test_what_is_not_computed_here_is_refused_but_the_encoder_loads(folder, tmp_path, file, change, message):
    edit(folder / file, change)
    model = bert_jax.load_model(folder)
    with pytest.raises(InputError, match=f"{message}.*--pooling mean"):
        bert_jax.embed(model, TEXTS)
    with pytest.raises(InputError, match=message):
        bert_jax.export(model, tmp_path / "again", format="sentence-transformers")


def test_gradients_are_finite_in_rows_with_empty_slots(model):
    model_def = ModelDef(EmbeddingModel(model.config, model.embedder, ComputeConfig()))
    segments = np.array([[1] * 5 + [2] * 6 + [0] * 5])
    tokens = Tokens(0 * segments, 0 * segments, segments, np.array([[*range(5), *range(6), *[0] * 5]]))
    hidden = np.random.default_rng(0).normal(size=(1, 16, 32)).astype(np.float32)
    head = model_def.bind(model.params).embedder
    gradient = jax.jit(jax.grad(lambda x: head(x, tokens, np.array([[2, 3, 0, 0]])).sum()))(hidden)
    assert np.isfinite(gradient).all()
    assert np.flatnonzero(abs(gradient[0]).sum(-1)).tolist() == [2, 3, 4, 8, 9, 10]


@pytest.mark.slow
def test_the_library_gives_our_vectors_from_our_export_and_we_give_its_from_its_own(
    library, model, exported, tmp_path
):
    theirs = library.SentenceTransformer(str(exported))
    assert (theirs.similarity_fn_name, theirs.max_seq_length) == ("dot", 24)
    theirs.save(str(tmp_path / "newer"), create_model_card=False)
    assert "pooling_mode" in json.loads((tmp_path / "newer/1_Pooling/config.json").read_text())
    saved = bert_jax.load_model(tmp_path / "newer")
    for ours, named in [
        ({}, {}),
        ({"prompt": "document"}, {"prompt_name": "document"}),
        ({"prompt": ""},) * 2,
    ]:
        for source in (model, saved):
            np.testing.assert_allclose(
                bert_jax.embed(source, TEXTS, **ours), theirs.encode(TEXTS, **named), atol=1e-5
            )
    np.testing.assert_allclose(
        bert_jax.embed(model, TEXTS, dimensions=4, normalize=True),
        theirs.encode(TEXTS, truncate_dim=4, normalize_embeddings=True),
        atol=1e-5,
    )
    assert run_example(exported)


@pytest.mark.slow
@pytest.mark.parametrize("pooling", ["cls", ("lasttoken", "weightedmean", "max")])
def test_folders_that_the_library_builds_give_its_vectors(library, small_bert, tmp_path, pooling):
    from sentence_transformers.sentence_transformer import modules

    encoder, pooled = modules.Transformer(str(small_bert), max_seq_length=20), modules.Pooling(32, pooling)
    theirs = library.SentenceTransformer(
        modules=[encoder, pooled, modules.Dense(pooled.get_embedding_dimension(), 16)]
    )
    theirs.save(str(tmp_path / "theirs"), create_model_card=False)
    expected = theirs.encode(TEXTS)
    np.testing.assert_allclose(bert_jax.embed(tmp_path / "theirs", TEXTS), expected, atol=1e-5)
    again = bert_jax.export(tmp_path / "theirs", tmp_path / "ours")
    np.testing.assert_allclose(library.SentenceTransformer(str(again)).encode(TEXTS), expected, atol=1e-5)


def onnx_vectors(folder, texts, prompt=""):
    import onnxruntime
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    feed = dict(
        tokenizer([prompt + text for text in texts], padding=True, truncation=True, return_tensors="np")
    )
    feed["prompt_length"] = np.full(len(texts), len(tokenizer(prompt).input_ids) - 1)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return session.run(["sentence_embedding"], {x.name: feed[x.name] for x in session.get_inputs()})[0]


@pytest.mark.slow
def test_an_onnx_export_gives_the_vectors(model, tmp_path):
    pytest.importorskip("onnxruntime")
    folder = bert_jax.export(model, tmp_path, format="onnx")
    np.testing.assert_allclose(onnx_vectors(folder, TEXTS, "Find: "), bert_jax.embed(model, TEXTS), atol=1e-5)
    assert "'sentence_embedding': (2, 10)" in run_example(folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    "declared", [None, RerankerConfig(prompt="Find: ", seq_len=20, activation="sigmoid")]
)
def test_cross_encoder_scores_an_export_as_reranking_does(
    library, story_corpus, small_bert, tmp_path, declared
):
    ours = dataclasses.replace(untrained(story_corpus.tokenizer, task="regress"), reranker=declared)
    folder = bert_jax.export(ours, tmp_path / "ours", format="sentence-transformers")
    theirs = library.CrossEncoder(str(folder))
    theirs.save(str(tmp_path / "newer"), create_model_card=False)
    for source in (ours, tmp_path / "newer"):
        (result,) = bert_jax.search(small_bert, TEXTS, ["a red boat"], rerank=source)
        expected = theirs.predict([("a red boat", hit["text"]) for hit in result["hits"]])
        np.testing.assert_allclose([hit["score"] for hit in result["hits"]], expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        *exhaustive(
            "sentence-transformers/all-mpnet-base-v2",
            "intfloat/e5-small-v2",
            "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        ),
    ],
)
def test_published_models_and_their_exports_give_the_librarys_vectors(library, name, tmp_path):
    model, prompt = bert_jax.load_model(name), "passage: " if "e5" in name else ""
    expected = library.SentenceTransformer(name).encode(LONG, prompt=prompt, batch_size=1)
    exported = bert_jax.export(model, tmp_path / "folder", format="sentence-transformers")
    found = {
        "embed": bert_jax.embed(model, LONG, prompt=prompt),
        "export": library.SentenceTransformer(str(exported)).encode(LONG, prompt=prompt, batch_size=1),
        "onnx": onnx_vectors(bert_jax.export(model, tmp_path / "onnx", format="onnx"), LONG, prompt),
    }
    gaps = {key: float(abs(vectors - expected).max()) for key, vectors in found.items()}
    print(name, gaps)
    assert max(gaps.values()) < 1e-4
    shutil.rmtree(tmp_path)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_published_cross_encoder_and_its_export_give_the_librarys_scores(library, small_bert, tmp_path):
    name, query = "cross-encoder/ms-marco-MiniLM-L6-v2", "What do owls eat?"
    (result,) = bert_jax.search(small_bert, LONG, [query], rerank=name)
    pairs, scores = [(query, hit["text"]) for hit in result["hits"]], [hit["score"] for hit in result["hits"]]
    assert pairs[0][1] == LONG[-1]
    for source in (name, str(bert_jax.export(name, tmp_path))):
        np.testing.assert_allclose(
            scores, library.CrossEncoder(source).predict(pairs, batch_size=1), atol=1e-4
        )
