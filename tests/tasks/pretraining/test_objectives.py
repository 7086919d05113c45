"""ELECTRA's and distillation's losses, computed again with transformers and PyTorch."""

import jax
import numpy as np
import pytest

import bert_jax
from bert_jax.arrays.hashing import fold
from bert_jax.config import Teacher
from bert_jax.model.dropout import NO_DROPOUT
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.pretraining import electra
from tests.support import SMALL_MODEL, batch_of, lively, make_train_step, numbered_tokenizer, random_examples


def in_transformers(loader, config, params, folder):
    import transformers

    heads = ("rtd",) if loader == "ElectraForPreTraining" else ("mlm",)
    model = Pretrained("model", config, params, numbered_tokenizer(100), heads)
    return getattr(transformers, loader).from_pretrained(bert_jax.export(model, folder))


def under(prefix, params):
    return {name.removeprefix(prefix): x for name, x in params.items() if name.startswith(prefix)}


def only(params, *prefixes):
    return {name: x for name, x in params.items() if name.startswith(prefixes)}


@pytest.fixture
def case(torch):
    def case(train_step):
        params = lively(train_step.loss_def.model_def.initialize(0))
        batch = batch_of([[example] for example in random_examples([64, 30])], train_step.loss_def, 64)
        gradients, terms = jax.jit(lambda p, b: train_step.gradients(p, b, NO_DROPOUT, 1))(params, batch)
        ids, types, mask, _ = (torch.tensor(x).long() for x in batch.tokens)
        rows, slots = batch.masked.weights.nonzero()
        labels = torch.full_like(ids, -100)
        labels[rows, batch.masked.indices[rows, slots]] = torch.tensor(
            batch.masked.labels[rows, slots]
        ).long()
        return params, jax.device_get(terms), gradients, (ids, mask, types), labels

    return case


def test_draws_follow_the_softmax_across_groups():
    logits = np.full(300, -np.inf, np.float32)
    probabilities = {3: 0.1, 100: 0.2, 130: 0.3, 299: 0.4}
    logits[list(probabilities)] = np.log(list(probabilities.values()))
    keys = fold(np.uint32(7), np.arange(20_000, dtype=np.uint32))
    drawn, counts = np.unique(
        jax.jit(electra.draw)(np.tile(logits, (len(keys), 1)), keys), return_counts=True
    )
    assert dict(zip(drawn, counts / len(keys), strict=True)) == pytest.approx(probabilities, abs=0.01)


def test_electras_losses_and_the_gradient_of_its_shared_table(torch, case, tmp_path, monkeypatch):
    monkeypatch.setattr(electra, "draw", lambda logits, _: logits.argmax(-1))
    train_step = make_train_step("electra-small", SMALL_MODEL | {"model.embedding_size": 8})
    params, terms, gradients, (ids, mask, types), labels = case(train_step)
    config, shared = train_step.config.model, only(params, "encoder.embeddings.")
    generator = in_transformers(
        "ElectraForMaskedLM", config.generator(0.25), under("generator.", params) | shared, tmp_path / "g"
    )
    discriminator = in_transformers(
        "ElectraForPreTraining", config, only(params, "encoder.", "rtd."), tmp_path / "d"
    )
    guessed = generator(ids, mask, types, labels=labels)
    corrupted = torch.where(labels < 0, ids, guessed.logits.argmax(-1))
    detected = discriminator(corrupted, mask, types, labels=(labels >= 0) & (corrupted != labels))
    assert terms == pytest.approx({"mlm": guessed.loss.item(), "rtd": detected.loss.item()}, abs=1e-5)
    (guessed.loss + 50 * detected.loss).backward()
    expected = sum(model.get_input_embeddings().weight.grad for model in (generator, discriminator))
    np.testing.assert_allclose(gradients["encoder.embeddings.tokens"], expected, atol=1e-4)


def test_distillations_three_losses_and_a_teacher_with_no_gradient(torch, case, tmp_path):
    from torch.nn import functional

    theirs = make_train_step("bert-tiny", SMALL_MODEL).config.model
    train_step = make_train_step(
        "distilbert", SMALL_MODEL | {"model.num_layers": 1}, teacher=Teacher(model=theirs, fills_masks=True)
    )
    params, terms, gradients, inputs, labels = case(train_step)
    student = in_transformers(
        "BertForMaskedLM", train_step.config.model, only(params, "encoder.", "mlm."), tmp_path / "s"
    )
    teacher = in_transformers("BertForMaskedLM", theirs, under("teacher.", params), tmp_path / "t")
    ours, wanted = (model(*inputs, labels=labels, output_hidden_states=True) for model in (student, teacher))
    softened = [(x.logits[labels >= 0] / 2).log_softmax(-1) for x in (ours, wanted)]
    hidden = [x.hidden_states[-1][inputs[1] > 0] for x in (ours, wanted)]
    expected = {
        "kl": 4 * functional.kl_div(*softened, reduction="batchmean", log_target=True),
        "mlm": ours.loss,
        "cosine": functional.cosine_embedding_loss(*hidden, torch.ones(len(hidden[0]))),
    }
    assert terms == pytest.approx({name: x.item() for name, x in expected.items()}, abs=1e-5)
    (5 * expected["kl"] + 2 * expected["mlm"] + expected["cosine"]).backward()
    np.testing.assert_allclose(gradients["mlm.bias"], student.cls.predictions.bias.grad, atol=1e-5)
    assert not only(gradients, "teacher.")
