"""Every family's heads give our predictions in transformers and in onnxruntime."""

import numpy as np
import pytest
from scipy.special import expit, softmax

import bert_jax
from bert_jax import InputError
from tests.support import assert_close, untrained

PAIRS = [("Who sold the boat", "The old judge sold the red boat to her cousin"), ("A sailor", "found one")]
LOADERS = {
    "classify": "AutoModelForSequenceClassification",
    "multilabel": "AutoModelForSequenceClassification",
    "regress": "AutoModelForSequenceClassification",
    "qa": "AutoModelForQuestionAnswering",
    "tag": "AutoModelForTokenClassification",
}
FAMILIES = {
    "bert": ("bert-tiny", {}),
    "distilbert": ("bert-tiny", {"model.type_vocab_size": 0}),
    "roberta": ("roberta-base", {}),
    "xlm-roberta": ("roberta-base", {"model.family": "xlm-roberta"}),
    "albert": ("albert-base", {"model.embedding_size": 16}),
    "electra": ("electra-small", {"model.embedding_size": 16}),
    "modernbert": ("modern-tiny", {"model.local_window": 8}),
}


def run_onnx(folder, inputs):
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return session.run(None, {x.name: np.asarray(inputs[x.name]) for x in session.get_inputs()})


def check_predictions(model, inputs, outputs):
    task = model.head.task
    if task == "tag":
        for row, prediction in enumerate(bert_jax.predict(model, [pair[1].split() for pair in PAIRS])):
            probabilities = softmax(
                outputs[0][row, [inputs.word_ids(row).index(n) for n in range(len(prediction["words"]))]], 1
            )
            assert prediction["tags"] == [model.head.labels[n] for n in probabilities.argmax(1)]
            assert prediction["scores"] == pytest.approx(probabilities.max(1), abs=1e-5)
        return
    for row, prediction in enumerate(bert_jax.predict(model, PAIRS)):
        if task == "classify":
            assert list(prediction["scores"].values()) == pytest.approx(softmax(outputs[0][row]), abs=1e-5)
        elif task == "multilabel":
            assert list(prediction["scores"].values()) == pytest.approx(expit(outputs[0][row]), abs=1e-5)
            assert set(prediction["labels"]) == set(np.array(model.head.labels)[outputs[0][row] > 0])
        elif task == "regress":
            assert prediction["value"] == pytest.approx(outputs[0][row, 0], abs=1e-4)
        else:
            context = [n for n, part in enumerate(inputs.sequence_ids(row)) if part == 1]
            spans = [
                (outputs[0][row, a] + outputs[1][row, b], a, b) for a in context for b in context if a <= b
            ]
            _, first, last = max(spans)
            start, end = inputs.token_to_chars(row, first).start, inputs.token_to_chars(row, last).end
            assert prediction["answer"] == PAIRS[row][1][start:end].strip()


@pytest.mark.parametrize(
    ("family", "task"),
    [
        pytest.param(family, task, marks=[] if family == "bert" or task == "classify" else pytest.mark.slow)
        for family in FAMILIES
        for task in LOADERS
        if family == "bert" or task not in ("regress", "multilabel")
    ],
)
def test_a_fine_tuned_export_predicts_as_we_do(torch, story_corpus, tmp_path, family, task):
    check_export(torch, untrained(story_corpus.tokenizer, *FAMILIES[family], task=task), family, tmp_path)


def check_export(torch, model, family, tmp_path):
    import transformers

    task = model.head.task
    folder = bert_jax.export(model, tmp_path / "hf")
    reference, report = getattr(transformers, LOADERS[task]).from_pretrained(folder, output_loading_info=True)
    assert (reference.config.model_type, any(report.values())) == (family, False)
    assert not model.head.labels or tuple(reference.config.id2label.values()) == model.head.labels
    texts = [[second for _, second in PAIRS]] if task == "tag" else map(list, zip(*PAIRS, strict=True))
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(*texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        outputs = [x.numpy() for x in reference(**inputs).values()]
    check_predictions(model, inputs, outputs)

    real = inputs["attention_mask"].bool().numpy() if task in ("qa", "tag") else slice(None)
    in_onnx = run_onnx(bert_jax.export(model, tmp_path / "onnx", format="onnx"), inputs)
    for actual, expected in zip(in_onnx, outputs, strict=True):
        np.testing.assert_allclose(actual[real], expected[real], atol=1e-4)

    reference.save_pretrained(folder)
    (folder / "bert_jax.json").unlink()
    assert_close(
        bert_jax.load_model(folder).params,
        bert_jax.load_model(bert_jax.export(model, tmp_path / "again")).params,
        0,
    )


@pytest.mark.parametrize(
    ("loader", "embedding_size"), [("ElectraForPreTraining", 16), ("ElectraForMaskedLM", 32)]
)
def test_a_random_electra_matches_and_so_does_our_export(
    torch, story_corpus, tmp_path, loader, embedding_size
):
    import transformers

    from tests.interop.test_parity import our_outputs

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
    config = transformers.ElectraConfig(
        vocab_size=story_corpus.tokenizer.vocab_size,
        embedding_size=embedding_size,
        initializer_range=0.2,
        **sizes,
    )
    getattr(transformers, loader)(config).save_pretrained(tmp_path / "theirs")
    story_corpus.tokenizer.save(tmp_path / "theirs")
    model = bert_jax.load_model(tmp_path / "theirs")
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path / "theirs")(*PAIRS[0], return_tensors="pt")
    # The ONNX graph is checked against the JAX model as it is written.
    logits = run_onnx(bert_jax.export(model, tmp_path / "onnx", format="onnx"), inputs)[0]
    for folder in (tmp_path / "theirs", bert_jax.export(model, tmp_path / "ours")):
        with torch.no_grad():
            expected = getattr(transformers, loader).from_pretrained(folder)(**inputs).logits
        np.testing.assert_allclose(logits, expected, atol=1e-4)
        if "mlm" in model.heads:
            np.testing.assert_allclose(our_outputs(model, inputs)[1], expected, atol=1e-4)


def test_sinusoids_are_exported_as_a_table(story_corpus, tmp_path):
    model = untrained(story_corpus.tokenizer, settings={"model.positions": "sinusoidal"})
    exported = bert_jax.load_model(bert_jax.export(model, tmp_path / "hf"))
    assert exported.config.positions == "learned"
    np.testing.assert_allclose(bert_jax.embed(exported, PAIRS), bert_jax.embed(model, PAIRS), atol=1e-5)
    assert (bert_jax.export(model, tmp_path / "onnx", format="onnx") / "model.onnx").exists()


def test_alibi_is_refused_for_transformers_and_goes_to_onnx(story_corpus, tmp_path):
    model = untrained(story_corpus.tokenizer, settings={"model.positions": "alibi"})
    with pytest.raises(InputError, match=r"model\.positions=learned.*--format onnx"):
        bert_jax.export(model, tmp_path)
    seen = bert_jax.activations(model, PAIRS[0][1])
    ids = np.array([[model.tokenizer.cls_id, *model.tokenizer.encode(PAIRS[0][1]), model.tokenizer.sep_id]])
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    hidden = run_onnx(bert_jax.export(model, tmp_path, format="onnx"), inputs)[1]
    np.testing.assert_allclose(hidden[0], seen.hidden_states[-1], atol=1e-4)


def test_an_onnx_graph_that_computes_something_else_is_not_written(story_corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("bert_jax.interop.formats.onnx.graph._Builder.gelu", lambda self, x: x)
    with pytest.raises(bert_jax.BertJaxError, match="nothing was exported"):
        bert_jax.export(untrained(story_corpus.tokenizer, task="classify"), tmp_path / "out", format="onnx")
    assert not (tmp_path / "out").exists()
