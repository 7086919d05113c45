"""MPNet, whose relative position bias no other family has."""

import json

import jax
import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.arrays.batch import Tokens
from bert_jax.config import ModelConfig
from bert_jax.data.labelled.examples import Chunk
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.encoder import EncoderAlone
from bert_jax.model.positions import LearnedRelative
from tests.interop.test_heads import LOADERS, PAIRS, check_export, run_onnx
from tests.interop.test_parity import our_outputs
from tests.support import SMALL_RUN, assert_close, untrained

RELEASED = "sentence-transformers/all-mpnet-base-v2"
MPNET = {"model.family": None, "model.positions": "learned_relative", "model.type_vocab_size": 0}
TABLE = "encoder.positions.table"


@pytest.fixture(scope="module")
def tokenizer(stories, tmp_path_factory):
    """Byte-level BPE, which has its padding at id 1."""
    return bert_jax.train_tokenizer(stories, tmp_path_factory.mktemp("bpe"), kind="bpe", vocab_size=350)


def packed_states(model, texts):
    """The hidden states of each list of ids, computed in one row."""
    ids, lengths = np.concatenate(texts), [len(text) for text in texts]
    segments = np.repeat(np.arange(len(texts)) + 1, lengths)
    tokens = Tokens(*np.array([ids, 0 * ids, segments, np.concatenate([range(n) for n in lengths])])[:, None])
    model_def = ModelDef(EncoderAlone(model.config, ComputeConfig()))
    return np.asarray(jax.jit(lambda params: model_def.bind(params).encoder(tokens))(model.params))[0]


def test_every_offset_falls_into_the_bucket_that_transformers_gives_it(torch):
    from transformers.models.mpnet.modeling_mpnet import MPNetEncoder

    offsets = np.arange(-9000, 9000)[None]
    scheme = ModelDef(LearnedRelative(ModelConfig(num_heads=1))).bind({"table": np.arange(32)[:, None]})
    expected = MPNetEncoder.relative_position_bucket(torch.tensor(offsets))
    np.testing.assert_array_equal(scheme.bias(offsets)[0], expected)


def test_a_random_mpnet_matches_padded_packed_and_in_onnx_and_so_does_our_export(torch, tokenizer, tmp_path):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
    config = transformers.MPNetConfig(vocab_size=tokenizer.vocab_size, initializer_range=0.2, **sizes)
    transformers.MPNetForMaskedLM(config).save_pretrained(tmp_path / "theirs")
    tokenizer.save(tmp_path / "theirs", type_ids=False)
    model = bert_jax.load_model(tmp_path / "theirs")
    assert (model.heads, model.config.max_positions) == (("mlm",), 510)
    texts = [PAIRS[0][1], " ".join([PAIRS[0][1]] * 14)]
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path / "theirs")(
        texts, padding=True, return_tensors="pt"
    )
    real = inputs["attention_mask"].bool().numpy()
    assert real.shape[1] > 128  # Past the last bucket's start.
    logits = our_outputs(model, inputs)[1]
    in_onnx = run_onnx(bert_jax.export(model, tmp_path / "onnx", format="onnx"), inputs)[0]
    packed = packed_states(model, [ids[own] for ids, own in zip(inputs["input_ids"], real, strict=True)])
    for folder in (tmp_path / "theirs", bert_jax.export(model, tmp_path / "ours")):
        reference, report = transformers.AutoModelForMaskedLM.from_pretrained(
            folder, output_loading_info=True
        )
        assert (type(reference).__name__, any(report.values())) == ("MPNetForMaskedLM", False)
        with torch.no_grad():
            expected = reference(**inputs, output_hidden_states=True)
        np.testing.assert_allclose(logits[real], expected.logits[real], atol=1e-4)
        np.testing.assert_allclose(in_onnx[real], expected.logits[real], atol=1e-4)
        np.testing.assert_allclose(packed, expected.hidden_states[-1][real], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("task", LOADERS)
def test_a_fine_tuned_export_predicts_as_we_do(torch, story_corpus, tmp_path, task):
    pieces = map(story_corpus.tokenizer.token, range(5, story_corpus.tokenizer.vocab_size))
    (tmp_path / "vocab.txt").write_text("\n".join(["<s>", "<pad>", "</s>", "[UNK]", "<mask>", *pieces]))
    tokenizer = bert_jax.load_tokenizer(tmp_path / "vocab.txt")  # A WordPiece like MPNet's own.
    check_export(torch, untrained(tokenizer, "roberta-base", MPNET, task=task), "mpnet", tmp_path)


@pytest.mark.slow
def test_it_pretrains_further_and_fine_tunes_and_its_bias_learns(tokenizer, stories, tmp_path):
    start = untrained(tokenizer, "roberta-base", MPNET, liveliness=0)
    folder = bert_jax.export(start, tmp_path / "start")
    settings = {key: value for key, value in SMALL_RUN.items() if not key.startswith("model.")}
    settings |= {"speed.scan_layers": True, "speed.remat": True, "train.weight_decay": 0}
    run = bert_jax.pretrain(data=stories, init=folder, out=tmp_path / "run", steps=3, overrides=settings)
    assert json.loads((tmp_path / "run/run.json").read_text())["heads"] == ["mlm"]
    pretrained = bert_jax.load_model(run)
    assert abs(pretrained.params[TABLE] - start.params[TABLE]).max() > 1e-3
    rows = [{"text": f"The {c} {x}", "label": x} for c in ("red", "blue", "green") for x in ("boat", "cart")]
    tuned = bert_jax.finetune("classify", run, train=rows * 4, dev=rows, out=tmp_path / "tuned", epochs=15)
    exported = bert_jax.load_model(bert_jax.export(tuned, tmp_path / "export"))
    assert exported.config.family == "mpnet"
    assert_close(exported.params, bert_jax.load_model(tuned).params, 0)
    assert [p["label"] for p in bert_jax.predict(exported, ["The red cart", "The red boat"])] == [
        "cart",
        "boat",
    ]


def test_a_tokenizer_whose_padding_transformers_would_miscount_is_refused(story_corpus, tmp_path):
    with pytest.raises(InputError, match=r"id 1 for padding.*uses 0"):
        bert_jax.export(untrained(story_corpus.tokenizer, "roberta-base", MPNET), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("setting", [{"pad_token_id": 0}, {"relative_attention_num_buckets": 64}])
def test_a_config_that_we_would_compute_differently_is_refused(tokenizer, tmp_path, setting):
    path = bert_jax.export(untrained(tokenizer, "roberta-base", MPNET), tmp_path) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | setting))
    with pytest.raises(InputError, match=next(iter(setting))):
        bert_jax.load_model(tmp_path)


def test_the_fused_kernel_is_refused_since_it_adds_no_bias():
    with pytest.raises(InputError, match="relative positions"):
        bert_jax.load_config("roberta-base", MPNET | {"speed.attention": "fused"})


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_released_model_has_transformers_ids_and_hidden_states(torch):
    from transformers import AutoModel, AutoTokenizer

    model, their_tokenizer = bert_jax.load_model(RELEASED), AutoTokenizer.from_pretrained(RELEASED)
    assert (model.heads, model.config.max_positions) == ((), 512)
    texts = [
        "Café «Zoë», 港 \U00013000!",
        " ".join(f"Lock {n} lifts the barge {n % 7} metres." for n in range(80)),
    ]
    pair = Chunk.of(model.tokenizer, *model.tokenizer.encode_batch(PAIRS[0]))
    assert pair.ids.tolist() == their_tokenizer(*PAIRS[0])["input_ids"]
    ids = [Chunk.of(model.tokenizer, model.tokenizer.encode(text)[:510]).ids for text in texts]
    inputs = their_tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
    real = inputs["attention_mask"].bool().numpy()
    assert real.shape[1] == 512
    np.testing.assert_array_equal(np.concatenate(ids), inputs["input_ids"][real])
    with torch.no_grad():
        expected = AutoModel.from_pretrained(RELEASED)(**inputs).last_hidden_state.numpy()
    tokens = Tokens(inputs["input_ids"].numpy(), 0 * real, 1 * real, np.tile(np.arange(512), (2, 1)))
    model_def = ModelDef(EncoderAlone(model.config, ComputeConfig()))
    padded = np.asarray(jax.jit(lambda params: model_def.bind(params).encoder(tokens))(model.params))
    means = [states[own].mean(0) for states, own in zip(expected, real, strict=True)]
    errors = {
        "padded": abs(padded - expected)[real].max(),
        "packed": abs(packed_states(model, ids) - expected[real]).max(),
        "embed": abs(bert_jax.embed(model, texts, pooling="mean") - means).max(),
    }
    print(errors)
    assert max(errors.values()) < 1e-4, errors
