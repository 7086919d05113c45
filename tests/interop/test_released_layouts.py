"""DeBERTa, CamemBERT and EuroBERT, with random weights, compute here what they compute in transformers."""

import json

import jax
import numpy as np
import pytest
import safetensors.numpy
from scipy.special import softmax

import bert_jax
from bert_jax import InputError
from bert_jax.data.labelled.examples import Chunk
from bert_jax.interop.families import config_from_hf
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.heads import PretrainingModel
from bert_jax.model.weights import ONE_ROW_FOR_EACH_PIECE
from bert_jax.tasks.task import model_of
from tests.interop.test_foreign_keys import edit
from tests.interop.test_heads import PAIRS, check_predictions, run_onnx
from tests.released_layouts import CONFIGS, SIZES, write_model
from tests.support import SMALL_RUN, exhaustive, packed

TEXTS = ["The class has an object.", "a 鳥 in it", "Names raise errors when the code has no such value"]
SEQUENCE, TOKEN, SPAN = "SequenceClassification", "TokenClassification", "QuestionAnswering"


def rarely(*case):
    return pytest.param(*case, marks=pytest.mark.exhaustive)


def auto_tokenizer(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def our_outputs(model, rows):
    """The outputs for each text of each row."""
    task, tokens, compute = model.head and model_of(model.head), packed(rows, 64), ComputeConfig()
    module = (
        task.network.module(model.config, compute)
        if task
        else PretrainingModel(model.config, compute, pairs=False)
    )

    @jax.jit
    def forward(params):
        bound = ModelDef(module).bind(params)
        return bound(tokens) if task else bound.token_logits(bound.encoder(tokens))

    outputs, per_token = np.asarray(forward(model.params)), not task or task.per_token
    texts = [(r, n) for r, row in enumerate(rows) for n in range(len(row))]
    return [outputs[r, tokens.segment_ids[r] == n + 1 if per_token else n] for r, n in texts]


def by_text(outputs, inputs):
    joined = np.stack(outputs, -1) if len(outputs) == 2 else outputs[0]
    real = inputs["attention_mask"].bool().numpy()
    return [x[own] if x.ndim > 1 else x for x, own in zip(joined, real, strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "head", "settings"),
    [
        ("deberta-v2", "MaskedLM", {}),
        ("deberta-v3", SEQUENCE, {}),
        ("camembert", "MaskedLM", {}),
        ("eurobert-grouped", "MaskedLM", {}),
        ("eurobert", SEQUENCE, {}),
        rarely("deberta-v3", "MaskedLM", {"legacy": False, "max_relative_positions": 12}),
        rarely("deberta-v3", TOKEN, {}),
        rarely("deberta-v3", SPAN, {}),
        rarely("deberta-v2", SEQUENCE, {"num_hidden_layers": 1, "conv_kernel_size": 5}),
        rarely("camemberta", "MaskedLM", {"max_relative_positions": 12}),
        rarely("camembert", SEQUENCE, {}),
        rarely("eurobert-tied", "MaskedLM", {}),
        rarely("eurobert-grouped", SEQUENCE, {"classifier_pooling": "bos"}),
        rarely("eurobert", SEQUENCE, {"classifier_pooling": "mean"}),
        rarely("eurobert", TOKEN, {}),
    ],
    ids=str,
)
def test_padded_packed_exported_and_in_onnx(torch, tmp_path, name, head, settings):
    import transformers

    reference = write_model(torch, tmp_path / "theirs", name, head, **settings)
    model = bert_jax.load_model(tmp_path / "theirs")
    assert model.heads == (("mlm",) if head == "MaskedLM" else ())
    of_vocabulary = {key for key, x in model.params.items() if len(x) == model.config.vocab_size}
    assert of_vocabulary <= {*ONE_ROW_FOR_EACH_PIECE}
    folder = bert_jax.export(model, tmp_path / "ours")
    exported, report = getattr(transformers, f"AutoModelFor{head}").from_pretrained(
        folder, output_loading_info=True
    )
    assert (type(exported), any(report.values())) == (type(reference), False)
    inputs, again = (
        auto_tokenizer(x)(TEXTS, padding=True, return_tensors="pt") for x in (tmp_path / "theirs", folder)
    )
    ids = [Chunk.of(model.tokenizer, x).ids.tolist() for x in model.tokenizer.encode_batch(TEXTS)]
    # A byte-level tagger is exported with a space before its first word.
    for encoded in [inputs] if head == TOKEN and model.tokenizer.is_byte_level else [inputs, again]:
        assert [
            x[own > 0].tolist() for x, own in zip(encoded.input_ids, encoded.attention_mask, strict=True)
        ] == ids
    with torch.no_grad():
        expected, from_export = ([x.numpy() for x in m(**inputs).values()] for m in (reference, exported))
    in_onnx = run_onnx(bert_jax.export(model, tmp_path / "onnx", format="onnx"), inputs)
    both = our_outputs(model, [*([x] for x in ids), ids[:2], ids[2:]])
    results = {
        "padded": both[:3],
        "packed": both[3:],
        "exported": by_text(from_export, inputs),
        "onnx": by_text(in_onnx[: len(expected)], inputs),
    }
    errors = {
        way: float(max(abs(x - y).max() for x, y in zip(own, by_text(expected, inputs), strict=True)))
        for way, own in results.items()
    }
    print(name, head, errors)
    assert max(errors.values()) < 1e-4, errors


@pytest.mark.slow
@pytest.mark.parametrize("name", ["eurobert", *exhaustive("eurobert-tied", "deberta-v3", "camembert")])
def test_masks_are_filled_as_in_transformers(torch, tmp_path, name):
    reference, tokenizer = write_model(torch, tmp_path, name), auto_tokenizer(tmp_path)
    inputs = tokenizer(text := f"The class {tokenizer.mask_token} an object", return_tensors="pt")
    with torch.no_grad():
        logits = reference(**inputs).logits[inputs.input_ids == tokenizer.mask_token_id][0].numpy()
    (guesses,) = bert_jax.fill_mask(tmp_path, text)
    expected = np.sort(softmax(logits[: bert_jax.load_tokenizer(tmp_path).vocab_size]))[::-1]
    assert [guess["score"] for guess in guesses] == pytest.approx(expected[: len(guesses)], abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "extra",
    [
        "mask_predictions.classifier.bias",
        "deberta.embeddings.position_embeddings.weight",
        "deberta.embeddings.word_embeddings._weight",
    ],
)
def test_the_mlm_head_in_a_file_from_debertas_authors_is_not_taken_for_a_trained_one(torch, tmp_path, extra):
    write_model(torch, tmp_path, "deberta-v3", legacy=False)
    tensors = safetensors.numpy.load_file(file := tmp_path / "model.safetensors")
    assert "lm_predictions.lm_head.bias" in tensors
    safetensors.numpy.save_file(tensors | {extra: np.zeros(1, np.float32)}, file)
    assert bert_jax.load_model(tmp_path).heads == ()


@pytest.mark.slow
def test_an_untied_mlm_head_of_deberta_is_left_out(torch, tmp_path, caplog):
    write_model(torch, tmp_path, "deberta-v3", tie_word_embeddings=False)
    assert bert_jax.load_model(tmp_path).heads == ()
    assert "not tied" in caplog.text


@pytest.mark.slow
def test_the_pooling_that_euroberts_authors_code_stored_is_followed(torch, tmp_path):
    write_model(torch, tmp_path, "eurobert", SEQUENCE, clf_pooling="mean")
    assert bert_jax.load_model(tmp_path).head.pooling == "mean"
    for value, message in (("late", "late but clf_pooling=mean"), ("max", "classifier_pooling=max")):
        edit(tmp_path / "config.json", {"classifier_pooling": value})
        with pytest.raises(InputError, match=message):
            bert_jax.load_model(tmp_path)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("deberta-v3", {"share_att_key": False}),
        ("deberta-v3", {"pos_att_type": "c2p|p2c|p2p"}),
        ("deberta-v3", {"norm_rel_ebd": "none"}),
        ("deberta-v3", {"embedding_size": 16}),
        ("deberta-v3", {"pooler_hidden_act": "tanh"}),
        ("deberta-v3", {"relative_attention": False, "position_biased_input": False}),
        ("deberta-v2", {"attention_head_size": 16}),
        ("deberta-v2", {"conv_act": "tanh"}),
        ("deberta-v2", {"conv_groups": 2}),
        ("eurobert", {"hidden_act": "gelu"}),
        ("eurobert", {"attention_bias": True}),
        ("eurobert", {"rope_scaling": {"factor": 2}}),
        ("eurobert", {"rope_parameters": {"rope_type": "yarn"}}),
        ("eurobert", {"auto_map": {"AutoModel": "modeling_mine.Mine"}}),
    ],
    ids=str,
)
def test_a_value_that_is_not_computed_is_refused_by_name(name, change):
    assert config_from_hf(SIZES | CONFIGS[name], name).family == CONFIGS[name]["model_type"]
    with pytest.raises(InputError, match=list(change)[-1]):
        config_from_hf(SIZES | CONFIGS[name] | change, name)


def labelled(task):
    things = [(colour, thing) for colour in ("red", "blue", "green", "old") for thing in ("boat", "cart")]
    rows = {
        "classify": lambda c, x: {"sentence1": "Is it new", "sentence2": f"The {c} {x}", "label": x},
        "tag": lambda c, x: {"tokens": ["The", c, x], "tags": ["O", "O", "B-THING"]},
        "embed": lambda c, x: {"query": f"{c} {x}", "positive": f"She sold the {c} {x}."},
        "qa": lambda c, x: {
            "question": "What was sold?",
            "context": f"The {x} was {c}.",
            "answers": {"text": [x], "answer_start": [4]},
        },
    }
    return [rows[task](*thing) for thing in things]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["eurobert-grouped", *exhaustive("deberta-v2", "camembert")])
def test_pretraining_goes_on_and_exports_to_the_same_class(torch, stories, tmp_path, name):
    reference = write_model(torch, tmp_path / "theirs", name)
    settings = {key: value for key, value in SMALL_RUN.items() if not key.startswith("model.")}
    run = bert_jax.pretrain(
        data=stories, init=tmp_path / "theirs", out=tmp_path / "run", steps=2, overrides=settings
    )
    start, trained = (
        bert_jax.load_model(x) for x in (tmp_path / "theirs", bert_jax.export(run, tmp_path / "hf"))
    )
    assert json.loads((tmp_path / "hf/config.json").read_text())["architectures"] == [
        type(reference).__name__
    ]
    assert (trained.config, trained.tokenizer.conventions) == (start.config, start.tokenizer.conventions)
    assert [key for key, x in start.params.items() if np.array_equal(x, trained.params[key])] == []


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("task", ["classify", "tag", "qa", "embed"])
@pytest.mark.parametrize("name", ["deberta-v2", "eurobert-grouped"])
def test_a_fine_tuned_export_predicts_as_we_do(torch, tmp_path, name, task):
    from sentence_transformers import SentenceTransformer

    write_model(torch, tmp_path / "theirs", name)
    rows, texts = labelled(task), [second for _, second in PAIRS]
    run = bert_jax.finetune(task, tmp_path / "theirs", train=rows, dev=rows, out=tmp_path / "run", epochs=1)
    model = bert_jax.load_model(run)
    if task == "embed":
        theirs = SentenceTransformer(str(bert_jax.export(model, tmp_path / "hf"))).encode(texts)
        np.testing.assert_allclose(bert_jax.embed(model, texts), theirs, atol=1e-5)
        return
    if (name, task) == ("eurobert-grouped", "qa"):
        with pytest.raises(InputError, match=r"no EuroBertForQuestionAnswering.*--format onnx"):
            bert_jax.export(model, tmp_path / "hf")
    folder = bert_jax.export(model, tmp_path / "onnx", format="onnx")
    parts = [texts] if task == "tag" else map(list, zip(*PAIRS, strict=True))
    if task == "tag":
        inputs = auto_tokenizer(folder)([x.split() for x in texts], is_split_into_words=True, padding=True)
    else:
        inputs = auto_tokenizer(folder)(*parts, padding=True)
    check_predictions(model, inputs, run_onnx(folder, inputs))
