"""The code that restates the model refuses a field that it does not list."""

import dataclasses

import pytest

from bert_jax import BertJaxError, InputError, export
from bert_jax.config import ModelConfig, Teacher, load_config
from bert_jax.interop.families import exact_family
from bert_jax.sizing.workload import workload
from tests.interop.test_config_round_trip import STARTS, VALUES, changed
from tests.support import numbered_tokenizer, untrained


class Planted(ModelConfig):
    sandwich_norm: bool = False


def planted(config, value):
    return Planted(**config.model_dump(), sandwich_norm=value)


@pytest.mark.parametrize("family", STARTS)
def test_every_family_takes_a_new_field_only_at_its_default(family):
    assert exact_family(planted(changed(family, {}), False), "none").name == family
    with pytest.raises(InputError, match=r"needs model\.sandwich_norm=false\.$"):
        exact_family(planted(changed(family, {}), True), "none")


@pytest.mark.parametrize("format", ["hf", "onnx"])
def test_no_format_exports_a_new_field(format, tmp_path):
    model = untrained(numbered_tokenizer(8))
    with pytest.raises(InputError, match=r"model\.sandwich_norm"):
        export(dataclasses.replace(model, config=planted(model.config, True)), tmp_path, format=format)
    assert not any(tmp_path.iterdir())


def test_onnx_takes_a_new_field_at_its_default_and_refuses_a_new_value():
    assert planted(ModelConfig(), False).beyond_onnx == []
    assert ModelConfig().model_copy(update={"norm": "sandwich"}).beyond_onnx == ["norm"]


def test_sizing_refuses_a_new_field_in_the_model_or_its_teacher():
    config = load_config("bert-tiny")
    assert workload(config.model_copy(update={"model": planted(config.model, False)})).parameters
    with pytest.raises(BertJaxError, match=r"does not count model\.sandwich_norm"):
        workload(config.model_copy(update={"model": planted(config.model, True)}))
    with pytest.raises(BertJaxError, match=r"does not count model\.sandwich_norm"):
        workload(config, Teacher(model=planted(config.model, True), fills_masks=True))


def test_sizing_lists_every_field_that_exists():
    config = load_config("bert-tiny")
    for name, values in VALUES.items():
        for value in values:
            model = config.model.model_copy(update={name: value})
            assert workload(config.model_copy(update={"model": model})).parameters > 0
