"""What fine-tuning makes of labels, settings and a missing dev set, before it trains."""

import dataclasses
import json
import random
from collections import Counter

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bert_jax
from bert_jax import InputError
from bert_jax.config import Head
from bert_jax.config.loading import to_yaml
from bert_jax.data.labelled import splits
from bert_jax.data.labelled.examples import Chunk, Example
from bert_jax.data.labelled.splits import hold_out
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.dropout import NO_DROPOUT
from bert_jax.run_folder.folder import RunFolder, RunMetadata
from bert_jax.runs.finetuning import dataset_for
from bert_jax.runs.recipe import finetuning_config
from bert_jax.runs.request import finetuning_request
from bert_jax.runs.trainer import Trainer
from bert_jax.tasks import dev_scoring
from bert_jax.tasks.parts.data import TaskData
from bert_jax.tasks.parts.epochs import Epochs, LabelFormat, LabelledBatch
from bert_jax.tasks.task import task_named
from tests.support import numbered_tokenizer, untrained
from tests.task_parts import config_of, data_of, dataset_of


@pytest.fixture(scope="module")
def model():
    return untrained(numbered_tokenizer(100), settings={"model.num_layers": 3})


def rows(*labels, key="label"):
    return [{"text": f"w{5 + n % 90} w{5 + n // 90}", key: label} for n, label in enumerate(labels)]


def with_names(path, records, names):
    """Parquet as Hugging Face's datasets library writes a ClassLabel."""
    stored = {"info": {"features": {"label": {"_type": "ClassLabel", "names": names}}}}
    table = pa.Table.from_pylist(records).replace_schema_metadata({"huggingface": json.dumps(stored)})
    pyarrow.parquet.write_table(table, path)
    return path


def targets(split):
    return [np.asarray(chunk.label).tolist() for chunk in split.all_chunks]


def test_stored_class_names_keep_their_order_so_numbers_mean_the_same_in_any_file(model, tmp_path, caplog):
    train = with_names(tmp_path / "train.parquet", rows(0, 1, 1, -1, -1), ["warm", "cold", "mild"])
    dataset = dataset_of(model, train, rows(1, 0))
    assert dataset.model.to_hf()["id2label"] == {0: "warm", 1: "cold", 2: "mild"}
    assert (targets(dataset.train), targets(dataset.dev)) == ([0, 1, 1], [1, 0])
    assert "0 = warm, 1 = cold, 2 = mild" in caplog.text
    assert "no training example, and cannot be learned: mild" in caplog.text
    assert ["1", "2", "1", "cold"] in [line.split() for line in caplog.text.splitlines()]


def test_an_output_layer_follows_its_classes_into_a_new_order(model):
    tuned = untrained(model.tokenizer, task="classify")
    train = rows("boat", "cart", "other")
    assert dataset_of(tuned, train[::-1], train).model.head.labels == ("boat", "cart", "other")
    dataset = dataset_of(tuned, train, train, labels=["other", "boat", "cart"])
    weights = Trainer(config_of(tuned, dataset=dataset), dataset, jax.devices()[:1]).initial_weights(tuned)
    for name in ("head.output.kernel", "head.output.bias"):
        np.testing.assert_array_equal(weights[name], tuned.params[name][..., [2, 0, 1]])


@pytest.mark.parametrize(
    ("task", "train", "expected"),
    [("classify", rows(1, 0), [1, 0]), ("multilabel", rows([1], [0, 1], key="labels"), [[0, 1], [1, 1]])],
)
def test_a_setting_names_the_class_numbers(model, task, train, expected):
    dataset = dataset_of(model, train, train, task, labels="warm, cold")
    assert (dataset.model.head.labels, targets(dataset.train)) == (("warm", "cold"), expected)


def test_numbers_that_the_names_do_not_cover_are_refused(model):
    with pytest.raises(InputError, match=r"item 2, has the label `2`.* count from 0"):
        dataset_of(model, rows(1, 2), rows(1), labels=["warm", "cold"])


@pytest.mark.parametrize(
    ("classes", "names", "given", "expected", "said"),
    [
        (("COLD", "WARM"), (), ["1", "0", "warm"], [1, 0, 1], "model's order: 0 = COLD, 1 = WARM"),
        (("COLD", "WARM"), ("warm", "cold"), ["1", "0", "warm"], [0, 1, 1], "as 0 = WARM, 1 = COLD"),
        (("LABEL_0", "LABEL_1"), ("warm", "cold"), ["cold", "Warm", "1"], [1, 0, 1], None),
        (("-1", "0", "1"), (), ["1", "-1"], [2, 0], None),
        (("1", "2", "many"), (), ["1", "2"], [0, 1], None),
    ],
)
def test_how_numbers_are_read_is_shown_once_and_can_be_set(caplog, classes, names, given, expected, said):
    data = data_of(Head(task="classify", labels=classes), labels=list(names))
    assert [data.target(Example("", ("",), label)) for label in given] == expected
    assert [said in message for message in caplog.messages] == [True] * bool(said)


@pytest.mark.parametrize(
    ("counts", "settings", "classes", "said"),
    [
        ({0: 20, 1: 20, -1: 3}, {}, ("0", "1"), "Left out 3 of 43 rows as unlabelled"),
        ({"no": 9, "yes": 9, "-": 2}, {}, ("no", "yes"), "Left out 2 of 20 rows as unlabelled"),
        ({0: 20, 1: 20, -1: 3}, {"unlabelled": []}, ("-1", "0", "1"), "3 classes"),
        ({0: 6, 1: 6, -1: 6}, {}, ("-1", "0", "1"), "is read as a class. If it marks rows with no label"),
        ({0: 120, 1: 60, -1: 25}, {}, ("-1", "0", "1"), "is read as a class"),
        ({0: 6, 1: 6, -1: 30}, {"unlabelled": -1}, ("0", "1"), "Left out 30 of 42"),
        ({0: 6, 1: 6, "?": 3}, {"unlabelled": "?"}, ("0", "1"), "Left out 3 of 15"),
        ({1: 40, -1: 2}, {}, ("-1", "1"), "2 classes"),
        ({"+": 40, "-": 2}, {}, ("+", "-"), "2 classes"),
        ({-2: 9, -1: 1, 0: 9, 1: 9}, {}, ("-2", "-1", "0", "1"), "4 classes"),
    ],
)
def test_a_mark_for_no_label_is_told_from_a_class_and_counted(model, caplog, counts, settings, classes, said):
    train = rows(*Counter(counts).elements())
    dataset = dataset_of(model, train, train, **settings)
    kept = sum(count for label, count in counts.items() if str(label) in classes)
    assert (dataset.model.head.labels, len(dataset.train.examples)) == (classes, kept)
    assert len(dataset.dev.examples) == kept
    assert said in caplog.text


def test_a_run_that_began_with_a_class_keeps_it(model, tmp_path):
    train, run = rows(*[0, 1] * 20, -1), RunFolder(tmp_path)
    run.write_metadata(RunMetadata(setup={}, head=Head(task="classify", labels=("-1", "0", "1"))))
    run.write_config(config_of(model))
    assert targets(dataset_of(model, train, train, run=run).train)[-2:] == [2, 0]


def test_a_file_with_hidden_labels_is_for_predict(model):
    for train, dev in ((rows(-1, -1), rows(0)), (rows(0, 1), rows(-1, -1))):
        with pytest.raises(InputError, match="`bert-jax predict`"):
            dataset_of(model, train, dev)


def test_snli_has_three_classes(real_data):
    reader = data_of(Head(task="classify")).new_reader(labelled=True)
    labels = Counter(example.label for example in reader(real_data / "snli/snli_1.0_dev.jsonl.gz"))
    assert (labels.total(), len(labels), labels["entailment"]) == (9842, 3, 3329)


def test_spellings_of_a_class_are_one_class_unless_they_are_listed(model, caplog):
    train = rows("Too warm", "too  warm", "Too warm ", "cold", "COLD", "cold")
    dataset = dataset_of(model, train, rows("TOO WARM.", "\uff43\uff4f\uff4c\uff44"))
    assert (dataset.model.head.labels, targets(dataset.train)) == (("Too warm", "cold"), [0, 0, 0, 1, 1, 1])
    assert targets(dataset.dev) == [0, 1]
    assert "`COLD` = `cold`" in caplog.text
    assert targets(dataset_of(model, rows("a", "A", "b"), rows("A"), labels=["a", "A", "b"]).train) == [
        0,
        1,
        2,
    ]


def test_a_label_for_each_row_looks_like_an_id_column(model, caplog):
    with pytest.raises(InputError, match="too few examples to score a model: 60,"):
        dataset_of(model, rows(*(f"K{n}" for n in range(60))))
    assert "60 different labels in 60 examples, so this looks like an id column" in caplog.text


def test_without_a_dev_set_each_class_gives_a_tenth_and_rare_ones_stay(model):
    train = rows(*["a"] * 300, *["b"] * 50, *["c"] * 10, *["d"] * 4)
    dataset = dataset_of(model, train)
    assert Counter(example.label for example in dataset.dev.examples) == {"a": 30, "b": 5, "c": 1}
    assert len(dataset.train.examples) == 328
    random.Random(0).shuffle(train)
    again = dataset_for(config_of(model, overrides={"seed": 5}), model, train)
    assert {x.parts for x in again.dev.examples} == {x.parts for x in dataset.dev.examples}


def test_numbers_are_held_out_over_their_whole_range(model):
    held_out = dataset_of(model, rows(*np.arange(200.0) ** 2), task="regress").dev.examples
    assert Counter(example.label**0.5 // 20 for example in held_out) == dict.fromkeys(range(10), 2)


def test_the_questions_on_a_context_stay_on_one_side(model):
    train = [
        {"question": f"w{5 + n % 3}", "context": f"w9 w{10 + n // 3}", "answer": "w9"} for n in range(90)
    ]
    dataset = dataset_of(model, train, task="qa")
    trained, held_out = ({x.parts[1] for x in split.examples} for split in (dataset.train, dataset.dev))
    assert (len(trained), len(held_out), len(dataset.dev.examples)) == (27, 3, 9)


@given(
    st.lists(
        st.tuples(st.integers(0, 80), st.booleans(), st.sets(st.integers(0, 6))), max_size=200, min_size=1
    )
)
def test_a_split_loses_no_example_or_class_and_parts_no_duplicates(drawn):
    pairs = [(f"Text {n}", "other") if same else ("Other", f"text  {n}") for n, same, _ in drawn]
    examples = [Example(str(n), pair, (drawn[n][0], drawn[n][2])) for n, pair in enumerate(pairs)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splits, "_LEAST_HELD_OUT", 0)  # So that small sets are split too.
        train, dev = hold_out(examples, TaskData.split_keys(examples), [list(x.label[1]) for x in examples])
    assert sorted(train + dev, key=lambda x: int(x.location)) == examples
    assert not {x.label[0] for x in train} & {x.label[0] for x in dev}
    assert {n for x in train for n in x.label[1]} == {n for x in examples for n in x.label[1]}
    assert len(dev) <= len(examples) / 5


def weighted_loss(model, dataset, logits, labels):
    task = dataset.model.head.task
    loss = task_named(task).loss(dataset, config_of(model, task), ComputeConfig(), None)
    return loss.weighted_terms(logits, LabelledBatch(None, labels, None)).mean()


def test_balanced_weights_are_scikit_learns_and_weigh_the_loss(model):
    from sklearn.metrics import log_loss
    from sklearn.utils.class_weight import compute_sample_weight

    gold = np.array([0, 0, 0, 0, 1, 1, 2])
    dataset = dataset_of(model, rows(*gold), rows(0), class_weights="balanced")
    logits = np.random.default_rng(0).normal(size=(7, 3)).astype(np.float32)
    expected = log_loss(gold, jax.nn.softmax(logits), sample_weight=compute_sample_weight("balanced", gold))
    assert weighted_loss(model, dataset, logits, gold) == pytest.approx(expected, 1e-5)
    assert dataset.metric == "macro_f1"

    flags = np.stack([gold > 0, gold == 2], axis=1)
    train = rows(
        *([name for name, flag in zip("ab", own, strict=True) if flag] for own in flags), key="labels"
    )
    dataset = dataset_of(model, train, train, "multilabel", class_weights="balanced")
    expected = [
        log_loss(y, jax.nn.sigmoid(x), sample_weight=compute_sample_weight("balanced", y))
        for y, x in zip(flags.T, logits.T, strict=False)
    ]
    assert weighted_loss(model, dataset, logits[:, :2], flags * 1.0) == pytest.approx(np.mean(expected), 1e-5)

    tagged = [{"tokens": ["w5", "w6", "w7", "w8"], "tags": ["O", "O", "O", "B-X"]}]
    assert dataset_of(model, tagged, tagged, "tag", class_weights="balanced").class_weights == pytest.approx(
        [2, 2 / 3]
    )


@pytest.mark.parametrize(
    "settings", [{"class_weights": "balanced"}, {"labels": ["low", "high"]}, {"unlabelled": -1}]
)
def test_settings_for_classes_are_refused_where_there_are_none(model, settings):
    with pytest.raises(InputError, match=r"regress has no classes|no effect on regress"):
        dataset_of(model, rows(0.5, 2), rows(1), "regress", **settings)


@pytest.mark.parametrize("scan", [False, True])
def test_the_backward_pass_ends_above_the_frozen_layers(model, scan):
    dataset = dataset_of(model, rows(0, 1), rows(0))

    def traced(frozen, scan):
        config = config_of(
            model,
            overrides={"task.frozen_layers": frozen, "speed.scan_layers": scan, "task.method": "full"},
            dataset=dataset,
        )
        step = Trainer(config, dataset, jax.devices()[:1]).train_step
        shapes = step.state_shapes()["params"], step.loss_def.batch_shapes(1, 64)
        program, (gradients, _) = jax.make_jaxpr(
            lambda *inputs: step.gradients(*inputs, NO_DROPOUT, 1), return_shape=True
        )(*shapes)
        return str(program).count("dot_general"), {
            name.rsplit(".", name.count(".") - 2)[0] for name in gradients
        }

    products, trained = traced(2, scan)
    assert {name for name in trained if name.startswith("encoder.")} == {"encoder.layers.2"}
    assert products < traced(1, scan)[0]


@pytest.mark.slow
def test_a_dev_set_scores_the_same_in_parts(model, monkeypatch):
    dataset = dataset_of(model, rows(0, 1), rows(0, 1, 1, 0, 1))
    trainer = Trainer(config_of(model, dataset=dataset), dataset, jax.devices()[:1])
    score, weights = trainer.score, trainer.initial_weights(model)
    whole, batches = score(weights, lambda: None).scores, []
    monkeypatch.setattr(dev_scoring, "_OUTPUTS_AT_ONCE", 4)
    assert score(weights, lambda: batches.append(1)).scores == pytest.approx(whole)
    assert len(batches) == 3


def test_layers_that_cannot_be_frozen_are_refused(model):
    with pytest.raises(InputError, match=r"has 3 layer\(s\)"):
        config_of(model, overrides={"task.frozen_layers": 4})
    shared = dataclasses.replace(model, config=model.config.model_copy(update={"shared_layers": True}))
    with pytest.raises(InputError, match="share their weights"):
        config_of(shared, overrides={"task.frozen_layers": 1})


@pytest.mark.parametrize(
    ("width", "examples", "batch", "epochs"),
    [(768, 2000, 16, 6), (768, 8000, 32, 3), (768, 100, 10, 30), (128, 2000, 32, 16)],
)
def test_a_wide_model_reaches_its_updates_by_half_the_batch(model, width, examples, batch, epochs):
    dataset = dataset_of(model, rows(*[0, 1] * (examples // 2)), rows(0))
    shape = model.config.model_copy(update={"hidden_size": width})
    config = config_of(
        dataclasses.replace(model, config=shape), overrides={"task.method": "full"}, dataset=dataset
    )
    assert (config.train.batch_size, config.task.epochs) == (batch, epochs)


def test_flags_outrank_set_and_set_outranks_the_file(model, tmp_path):
    (file := tmp_path / "tune.yaml").write_text(
        "seed: 3\ntrain: {learning_rate: 1e-3, steps: 9, warmup: 0.2}\n"
    )
    small, large = (dataset_of(model, rows(*[0, 1] * pairs), rows(0)) for pairs in (50, 100))
    request = finetuning_request(
        "classify", "model", file, ["train.warmup=0.3"], epochs=2, lr=5e-5, batch_size=10
    )
    config = finetuning_config(request, model, small)
    assert (config.seed, config.train.warmup, config.train.learning_rate, config.train.steps) == (
        3,
        0.3,
        5e-5,
        20,
    )

    file.write_text(to_yaml(config))  # As a run stores it.
    assert finetuning_config(finetuning_request("classify", "model", file), model, small) == config
    assert finetuning_config(finetuning_request("classify", "model", file), model, large).train.steps == 40
    with pytest.raises(InputError, match=r"no effect on `finetune`\. Leave it out of --config"):
        finetuning_request("classify", "model", "bert-tiny")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 10**9}, "at most 1,000"),
        ({"lr": 0}, "train.learning_rate is 0"),
        ({"callbacks": print}, "list of functions"),
        ({"epochs": 10**10}, "Lower --epochs"),
        ({"seeds": 2}, r"seeds\.json would be overwritten"),
    ],
)
def test_a_bad_call_is_refused_and_touches_nothing(model, tmp_path, options, message):
    (tmp_path / "seeds.json").write_text("[4, 8]")
    with pytest.raises(InputError, match=message):
        bert_jax.finetune("classify", model, train=rows(0, 1), dev=rows(0), out=tmp_path, **options)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("seeds.json", "[4, 8]")]


def test_the_rows_of_any_batch_are_known_without_walking_a_long_run():
    epochs = Epochs([Chunk(np.zeros(n, np.int32), n) for n in (60, 40, 30, 20, 10, 5)], 3, 0, LabelFormat())
    most = epochs.most_rows(10**9)
    for members in epochs.members(10**8, 10**8 + 20):
        assert len(epochs._rows(members)) <= most
