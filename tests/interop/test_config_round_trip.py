"""Any config that exports reads back equal, and transformers computes the same from it."""

import random
from itertools import count, islice

import jax
import numpy as np
import pytest

from bert_jax import InputError, export, load_model
from bert_jax.config import ModelConfig, load_config
from bert_jax.interop.families import FAMILIES, config_from_hf, exact_family
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.heads import PretrainingModel
from bert_jax.model.language_model import LanguageModel
from bert_jax.pretrained import Pretrained
from tests.interop.test_language_models import TEXTS, largest_error
from tests.support import SMALL_MODEL, exhaustive, lively, numbered_tokenizer, packed

ONE_TYPE = {"type_vocab_size": 1}
DEBERTA = {"positions": "disentangled", "position_buckets": 8, "max_distance": 16, "type_vocab_size": 0}
EUROBERT = {"positions": "rope", "norm": "pre", "rms_norm": True, "embedding_norm": False, "bias": False}
EUROBERT |= {"feed_forward": "swiglu", "lm_head": "untied", "type_vocab_size": 0}
STARTS = {
    "bert": ("bert-tiny", {}),
    "albert": ("albert-base", {"embedding_size": 16}),
    "distilbert": ("bert-tiny", {"type_vocab_size": 0}),
    "electra": ("bert-tiny", {"embedding_size": 16}),
    "roberta": ("bert-tiny", ONE_TYPE),
    "xlm-roberta": ("bert-tiny", ONE_TYPE),
    "camembert": ("bert-tiny", ONE_TYPE),
    "deberta-v2": ("bert-tiny", DEBERTA),
    "eurobert": ("bert-tiny", EUROBERT),
    "mpnet": ("bert-tiny", {"type_vocab_size": 0, "positions": "learned_relative"}),
    "longformer": ("bert-tiny", ONE_TYPE | {"local_window": 8, "global_tokens": True}),
    "big-bird": ("bert-tiny", {"block_size": 4}),
    "modernbert": ("modern-tiny", {"local_window": 4}),
    "gpt2": ("gpt2-tiny", {}),
    "t5": ("t5-tiny", {"decoder_layers": 1}),
    "bart": ("bart-tiny", {"decoder_layers": 1}),
    "marian": ("transformer-tiny", {"decoder_layers": 1}),
}
IN_CI = "albert", "modernbert", "gpt2", "t5"
VALUES = {
    **{name: [True, False] for name, field in ModelConfig.model_fields.items() if field.annotation is bool},
    **{
        name: list(ModelConfig.model_fields[name].annotation.__args__)
        for name in ("positions", "norm", "feed_forward", "lm_head")
    },
    **{name: [0.0, 0.25] for name in ("dropout", "attention_dropout", "activation_dropout")},
    "family": [None, *FAMILIES],
    "vocab_size": [504],
    "hidden_size": [24],
    "embedding_size": [None, 8, 32],
    "num_layers": [1, 3],
    "decoder_layers": [0, 2],
    "num_heads": [1, 4],
    "key_value_heads": [None, 1],
    "position_buckets": [None, 5],
    "max_distance": [12],
    "convolution_size": [None, 3],
    "layer_windows": [None, (4, 8), (4, 4), (3, 8)],
    "attention_size": [32, 48],
    "intermediate_size": [40],
    "max_positions": [80],
    "type_vocab_size": [0, 1, 3],
    "local_window": [None, 5, 6],
    "global_every": [None, 1, 2, 7],
    "block_size": [None, 8],
    "random_blocks": [1],
    "rope_theta": [50.0],
    "local_rope_theta": [20.0],
    "norm_eps": [1e-2],
    "init_std": [0.05],
}


def changed(family, changes):
    """None if the fields do not go together."""
    preset, own = STARTS[family]
    sizes = {key.removeprefix("model."): value for key, value in SMALL_MODEL.items()} | {"vocab_size": 500}
    try:
        return ModelConfig(
            **load_config(preset).model.model_dump() | sizes | own | {"family": family} | changes
        )
    except ValueError:
        return None


def random_configs(family, seed):
    rng = random.Random(f"{family} {seed}")
    for _ in count():
        names = rng.sample(sorted(VALUES), rng.randint(1, 4))
        if config := changed(family, {name: rng.choice(VALUES[name]) for name in names}):
            yield config


def model_of(config, tokenizer):
    if config.shape == "encoder":
        module, heads = PretrainingModel(config, ComputeConfig(), pairs=False), ("mlm",)
    else:
        module, heads = LanguageModel(config, ComputeConfig()), ("lm",)
    weights = ModelDef(module).weights
    params = {name: np.full(x.shape, float(name.endswith("scale"))) for name, x in weights.items()}
    return Pretrained("model", config, lively(params, liveliness=0.2), tokenizer, heads)


def fields(config):
    """Sinusoids are exported as a learned table, and a model that names no family is given one."""
    if config.layer_windows:  # config.json has only the windows that layers use.
        windows = config.layer_windows if len(set(config.layer_windows)) > 1 else None
        config = config.model_copy(
            update={"layer_windows": windows, "local_window": max(config.layer_windows)}
        )
    is_table = config.positions == "sinusoidal" and config.shape == "encoder"
    return config.model_dump(exclude={"family"}) | ({"positions": "learned"} if is_table else {})


def test_every_family_and_every_field_is_varied():
    assert STARTS.keys() == FAMILIES.keys()
    assert VALUES.keys() == ModelConfig.model_fields.keys()


@pytest.mark.parametrize("family", STARTS)
def test_a_config_that_a_family_accepts_is_the_one_that_its_config_json_states(family):
    tokenizer = numbered_tokenizer(8)
    tokenizer.roles["pad"] = 1  # As MPNet requires.
    singles = (changed(family, {name: value}) for name, values in VALUES.items() for value in values)
    accepted = 0
    for config in [*filter(None, singles), *islice(random_configs(family, 0), 40)]:
        try:
            chosen = exact_family(config, "none")
        except InputError:
            continue
        read = config_from_hf(chosen.to_hf(Pretrained("model", config, {}, tokenizer)), "model")
        assert ModelConfig(**fields(config)).differences(read) == []
        accepted += 1
    assert accepted > 20


@pytest.mark.parametrize("activation", ["relu", "swish", "geglu_tanh"])
def test_albert_is_not_exported_with_another_activation_than_its_own(story_corpus, tmp_path, activation):
    model = model_of(changed("albert", {"feed_forward": activation}), story_corpus.tokenizer)
    with pytest.raises(InputError, match=r"needs model\.feed_forward=gelu or gelu_tanh"):
        export(model, tmp_path)
    assert not any(tmp_path.iterdir())


@pytest.fixture(scope="module")
def tokenizers(story_corpus, stories, tmp_path_factory):
    from bert_jax import train_tokenizer

    bpe = train_tokenizer(stories, tmp_path_factory.mktemp("bpe"), kind="bpe", vocab_size=300)
    return dict.fromkeys(STARTS, story_corpus.tokenizer) | {"mpnet": bpe}


def exports(family, seed, tokenizer, folder, format):
    for n, config in enumerate(islice(random_configs(family, seed), 200)):
        try:
            model = model_of(config, tokenizer)
            yield model, export(model, folder / str(n), format=format)
        except InputError:
            continue


def encoder_error(torch, model, folder):
    from transformers import AutoModelForMaskedLM

    reference, loading = AutoModelForMaskedLM.from_pretrained(folder, output_loading_info=True)
    assert all("pooler" in name for name in loading["missing_keys"])  # BigBird has one, unused.
    ids = list(range(6, 26))
    model_def = ModelDef(PretrainingModel(model.config, ComputeConfig(), pairs=False))

    @jax.jit
    def probabilities(params):
        bound = model_def.bind(params)
        return jax.nn.softmax(bound.token_logits(bound.encoder(packed([[ids]]))))

    with torch.no_grad():
        theirs = reference.eval()(torch.tensor([ids])).logits.softmax(-1).numpy()
    return abs(theirs - probabilities(model.params)).max()


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *exhaustive(1, 2)])
@pytest.mark.parametrize("family", [*IN_CI, *exhaustive(*(x for x in STARTS if x not in IN_CI))])
def test_an_export_reads_back_equal_and_transformers_agrees(torch, tokenizers, tmp_path, family, seed):
    model, folder = next(exports(family, seed, tokenizers[family], tmp_path, "hf"))
    assert fields(load_model(folder).config) == fields(model.config)
    if model.config.shape != "encoder":
        assert largest_error(torch, model, folder, TEXTS[:2]) < 1e-5
    else:
        assert encoder_error(torch, model, folder) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *exhaustive(1, 2)])
@pytest.mark.parametrize("family", ["bert", "albert", "modernbert", *exhaustive("deberta-v2", "eurobert")])
def test_an_onnx_export_reads_back_equal(tokenizers, tmp_path, family, seed):
    pytest.importorskip("onnxruntime")
    model, folder = next(exports(family, seed, tokenizers[family], tmp_path, "onnx"))
    assert load_model(folder).config == model.config
