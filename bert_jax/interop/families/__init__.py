"""The architectures in transformers that our model computes. Each module here defines one `Family`."""

import json
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from bert_jax.config import ModelConfig
from bert_jax.config.model import TRAINING_FIELDS
from bert_jax.config.registry import import_entries
from bert_jax.config.task import Activation, HeadKind, Pooling
from bert_jax.errors import InputError
from bert_jax.interop.foreign_keys import GENERATION_KEYS, HARMLESS_IN_A_MODEL, NEUTRAL_IN_A_MODEL, unfollowed
from bert_jax.pretrained import Pretrained
from bert_jax.sizing.layout import MOST_LAYERS
from bert_jax.storage.files import Path, read_json

FAMILIES: dict[str, "Family"] = {}

Settings = dict[str, Any]
# From our modules to theirs; # is a layer's index. A list splits our weight, and a repeated name joins two.
Names = dict[str, str | list[str]]
Tensors = dict[str, np.ndarray]  # By their names.

# A family need not list these fields: each changes no output, or acts only with a field that it lists.
_UNLISTED = {"family", "start_token", "global_every", "random_blocks", "rope_theta", "local_rope_theta"}
_UNLISTED |= {"position_buckets", "max_distance"}
# A family that has a key for one of these fields needs it to be set.
_NEEDED = {
    "type_vocab_size": "a model.type_vocab_size above 0",
    "decoder_layers": "a model.decoder_layers above 0",
    "embedding_size": "a model.embedding_size",
    "block_size": "a model.block_size",
}
# From their names to ours. An export takes the first name of each.
ACTIVATIONS = {
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu_accurate"), "gelu_tanh"),
    **dict.fromkeys(("swish", "silu"), "swish"),
    "relu": "relu",
}


class HeadNames(NamedTuple):
    activation: Activation = "none"
    dense: str = ""
    norm: str = ""
    output: str = "classifier"
    feed_forward: tuple[str, str] = "", ""  # Its input and output layers.


class Family:
    """Tables of names, and methods to override for what a table cannot say. `stored` is a config.json."""

    name: str  # The name of its module.
    model_type = ""  # As config.json has it, if that is not `name`.
    shape = "encoder"
    class_prefix: str
    language_model = ""  # The name of its generative class, if it has one.
    # A field and some values of it. A config that names no family gets this one only with such a value.
    mark: tuple[str, tuple[str, ...]] | None = None

    # Its config. A field of ours that is in none of `fixed`, `keys` and `varies` must have its default.
    fixed: Settings  # The fields that it cannot vary, with their values.
    keys: dict[str, str]  # The fields that it can vary, with their keys in config.json.
    varies: tuple[str, ...] = ()  # Further fields that it can vary, which its methods convert.
    activation: tuple[str, str] | None = None  # The key of `feed_forward` in config.json, and its default.
    activations: tuple[str, ...] = "gelu", "gelu_tanh", "relu", "swish"  # The values that this key can name.
    defaults: Settings  # For the fields whose keys config.json may leave out.
    required: Settings  # Keys that would change the outputs, with the only value that we compute.
    aliases: dict[str, str] = {}  # Further names of keys. As in transformers, they win over the usual ones.
    other_keys: tuple[str, ...] = ()  # Keys that its methods read, and keys that change nothing in it.
    pooling_key = ""  # The key for a head's pooling, if that can be other than [CLS].
    token_keys = {"pad_token_id": "pad"}  # The special tokens whose ids config.json gives.

    # Its weights.
    prefix: str  # The names in `encoder` and `decoder_stack` start with this.
    encoder: Names
    decoder_stack: Names = {}
    pretraining: Names
    heads: dict[HeadKind, HeadNames] = {}
    without_class: tuple[HeadKind, ...] = ()  # The heads for which transformers has no class.
    decoder: str  # The output layer that is tied to the token table.
    copies: tuple[str, ...] = ()  # Further names of the token table.
    rounding = 0.0  # The relative error of a weight that is exported and imported again.

    # What its released models do.
    pooling: Pooling = "cls"  # For a new head.
    pairs = "nsp"  # The objective of the pair head, if there is one.
    segment_types = 2
    separators = 1  # Between the two texts of a pair.
    least_finetuning_rate = 0.0  # The lowest default learning rate that suits their weights.

    def __init_subclass__(cls) -> None:
        FAMILIES[cls.name] = cls()

    def from_hf(self, stored: Settings, name: str) -> Settings:
        """The fields of our config."""
        require(stored, self.required, name)
        fields = {"init_std": 0.02} | self.defaults | self.fixed
        read = {ours: stored[key] for ours, key in self.keys.items() if key in stored or ours not in fields}
        if offset := self.position_offset(stored):
            read["max_positions"] -= offset
        if self.activation:
            key, default = self.activation
            read["feed_forward"] = self.read_activation(key, stored.get(key, default), name)
        return fields | read

    def read_activation(self, key: str, value: str, name: str) -> str:
        known = [theirs for theirs, ours in ACTIVATIONS.items() if ours in self.activations]
        if value not in known:
            raise InputError(f"{name} has {key}={value}, and bert-jax computes only: {', '.join(known)}.")
        return ACTIVATIONS[value]

    def read_pooling(self, stored: Settings, name: str) -> Pooling:
        return stored.get(self.pooling_key, "cls")

    def check_keys(self, stored: Settings, config: ModelConfig, name: str) -> None:
        """Refuses a key that is neither followed nor known to be harmless."""
        followed = *self.keys.values(), *self.required, *self.aliases, *self.other_keys, "model_type"
        followed += (self.activation[0],) if self.activation else ()
        implied: Settings = dict.fromkeys(("is_decoder", "is_causal", "causal_mask"), config.causal)
        implied |= {"is_encoder_decoder": config.decoder_layers > 0, "head_dim": config.head_size}
        neutral = {key: value for key, value in (NEUTRAL_IN_A_MODEL | implied).items() if key not in followed}
        if keys := unfollowed(stored, (*followed, *HARMLESS_IN_A_MODEL, *GENERATION_KEYS), neutral):
            them = "them" if len(keys) > 1 else "it"
            raise InputError(
                f"The config.json of {name} sets {', '.join(keys)}, which bert-jax does not follow, so its "
                f"results could be wrong. If the model computes the same without {them}, delete {them} from "
                "that file. For a copy of a Hub model to edit, run `hf download NAME --local-dir FOLDER`."
            )

    def to_hf(self, model: Pretrained) -> Settings:
        stored = {theirs: getattr(model.config, ours) for ours, theirs in self.keys.items()}
        stored |= {key: value for key, value in self.required.items() if value}
        stored |= {key: model.tokenizer.require(role)[0] for key, role in self.token_keys.items()}
        stored[self.keys["max_positions"]] += self.position_offset(stored)
        if self.activation:
            stored[self.activation[0]] = activation_name(model.config.feed_forward)
        if model.head and self.pooling_key:
            stored[self.pooling_key] = model.head.pooling
        return stored | {"model_type": self.model_type or self.name}

    def unmet(self, config: ModelConfig) -> list[str]:
        """What must change for transformers to compute this model. An unlisted field needs its default."""
        listed = {*self.fixed, *self.keys, *self.varies, *_UNLISTED, *TRAINING_FIELDS}
        listed |= {"feed_forward"} if self.activation else set()
        wanted = {key: type(config).model_fields[key].default for key in config.fields_beyond(listed)}
        wanted |= {key: value for key, value in self.fixed.items() if getattr(config, key) != value}
        needs = [f"model.{key}={json.dumps(value)}".replace('"', "") for key, value in wanted.items()]
        needs += [need for key, need in _NEEDED.items() if key in self.keys and not getattr(config, key)]
        if self.activation and config.feed_forward not in self.activations:
            needs.append(f"model.feed_forward={' or '.join(self.activations)}")
        return needs

    def exported_config(self, config: ModelConfig) -> ModelConfig:
        """The same model, with any part that transformers lacks replaced by an equivalent one."""
        return config

    def imported(self, tensors: Tensors, config: ModelConfig) -> Tensors:
        """A file's tensors as the tables of names expect them."""
        return tensors

    def exported(self, tensors: Tensors, config: ModelConfig) -> Tensors:
        """The inverse of `imported`."""
        return tensors

    def position_offset(self, stored: Settings) -> int:
        """Rows at the start of its position table that only padding reads. Our table leaves them out."""
        return 0

    def student_settings(self, teacher: ModelConfig) -> Settings:
        """How a distilled student with no pair head differs from its teacher, apart from its depth."""
        return {}


def require(stored: Settings, values: Settings, name: str) -> None:
    """Refuses a config.json that gives one of these keys another value."""
    for key, value in values.items():
        if stored.get(key, value) != value:
            raise InputError(f"{name} has {key}={stored[key]}, and bert-jax computes only {key}={value}.")


def activation_name(ours: str) -> str:
    return next(theirs for theirs, same in ACTIVATIONS.items() if same == ours)


def family_of(config: ModelConfig) -> Family:
    """The family that `config` names, or else the nearest. In a tie, a base class wins over its subclass."""

    def nearness(family: Family) -> list[int]:
        block = "norm", "shared_layers", "embedding_size", "positions"  # The most telling first.
        pattern = "global_tokens" in family.fixed, "block_size" in family.keys
        return [
            family.shape == config.shape,
            0 if family.mark is None else 1 if getattr(config, family.mark[0]) in family.mark[1] else -1,
            *(key not in family.fixed or family.fixed[key] == getattr(config, key) for key in block),
            pattern == (config.global_tokens, bool(config.block_size)),
            family.segment_types == min(config.type_vocab_size, 2),
            -len(type(family).__mro__),
        ]

    return FAMILIES[config.family] if config.family else max(FAMILIES.values(), key=nearness)


def exact_family(config: ModelConfig, pairs: str) -> Family:
    """Refuses a model that its family does not compute exactly."""
    family = family_of(config)
    needs = family.unmet(family.exported_config(config))
    if pairs != "none" and "nsp" not in family.pretraining:
        needs.append("objective.pairs=none")
    if needs:
        otherwise = "" if config.beyond_onnx else " `export --format onnx` takes it."
        raise InputError(
            f"transformers has no architecture for this model: its {family.name} needs "
            f"{', '.join(needs)}.{otherwise}"
        )
    return family


def check_supported(folder: Path, name: str) -> None:
    """Refuses a model from its config.json alone, so that its weights need not be downloaded."""
    if (folder / "config.json").exists():
        config_from_hf(read_json(folder / "config.json"), name)


def config_from_hf(stored: Settings, name: str) -> ModelConfig:
    kind = stored.get("model_type", "bert")  # Early conversions of Google's checkpoints name none.
    known = {family.model_type or family.name: family for family in FAMILIES.values()}
    if kind not in known:
        raise InputError(f"{name} is a {kind} model. bert-jax loads these types: {', '.join(known)}.")
    family = known[kind]
    stored = stored | {key: stored[alias] for alias, key in family.aliases.items() if stored.get(alias)}
    try:
        config = ModelConfig(family=family.name, **family.from_hf(stored, name))
        family.check_keys(stored, config, name)
        if (layers := max(config.num_layers, config.decoder_layers)) <= MOST_LAYERS:
            return config
        problem = f"asks for {layers:,} layers, and the most is {MOST_LAYERS:,}"
    except KeyError as error:
        problem = f"lacks {error}"
    except ValidationError as error:
        problem = f"has a bad value: {error.errors()[0]['msg']}"
    except (TypeError, AttributeError) as error:
        problem = f"has a value of the wrong kind ({error})"
    raise InputError(f"The config.json of {name} {problem}. Restore it from a good copy.")


import_entries("interop.families")
