"""What sentence-transformers keeps beside a transformers folder. Reads both formats, and writes the older."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import ValidationError

from bert_jax.config.embedder import DenseLayer, EmbedderConfig, RerankerConfig
from bert_jax.errors import BertJaxError, InputError
from bert_jax.interop.foreign_keys import HARMLESS_IN_A_MODEL, unfollowed
from bert_jax.interop.weight_files import read_tensors
from bert_jax.pretrained import EMBEDDER, Pretrained
from bert_jax.storage.files import Path, read_json, write_bytes, write_json

MODULES_FILE, MODEL_FILE = "modules.json", "config_sentence_transformers.json"

Json = dict[str, Any]

# The older format's flags, in the order in which their vectors are concatenated.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_ACTIVATIONS = {
    "identity": "torch.nn.modules.linear.Identity",
    "tanh": "torch.nn.modules.activation.Tanh",
    "relu": "torch.nn.modules.activation.ReLU",
    "gelu": "torch.nn.modules.activation.GELU",
    "sigmoid": "torch.nn.modules.activation.Sigmoid",
}
_OLD_ACTIVATION_KEY = "sbert_ce_default_activation_function"
_VECTOR = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")
# Settings that change the results, each with the one value that is computed here.
_FIXED: dict[str, Json] = {
    "Transformer": {
        "transformer_task": "feature-extraction",
        "module_output_name": "token_embeddings",
        "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    },
    "CrossEncoder": {
        "transformer_task": "sequence-classification",
        "module_output_name": "scores",
        "do_lower_case": False,
        "modality_config": {"text": {"method": "forward", "method_output_name": "logits"}},
    },
    "Dense": _VECTOR | {"use_residual": False},
    "Normalize": _VECTOR,
}
# The other settings that are followed or are harmless. Any further one is refused.
_KNOWN = {
    "Transformer": ("max_seq_length", "do_lower_case", "unpad_inputs", "backend"),
    "CrossEncoder": ("max_seq_length", "unpad_inputs", "backend"),
    "Pooling": ("*embedding_dimension", "pooling_mode", *_POOLING_FLAGS.values(), "include_prompt"),
    "Dense": ("in_features", "out_features", "bias", "activation_function"),
    "Normalize": (),
    MODULES_FILE: ("idx", "name", "path", "type"),
    MODEL_FILE: (
        *("prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim", "activation_fn"),
        *("_*", "model_type", "requirements", "keep_in_fp32_modules"),
    ),
}


def encoder_folder(folder: Path) -> Path:
    """Early models keep the transformers files in their first module's folder."""
    return next((x for x in folder.glob("0_*") if (x / "config.json").exists()), folder)


def unless_unsupported(model: Pretrained, read: Callable[[Path], Pretrained], folder: Path) -> Pretrained:
    """What `read` gives, or else `model` with the reason. Only commands that need the modules refuse it."""
    try:
        return read(folder)
    except InputError as error:
        return dataclasses.replace(model, unsupported=str(error))
    except ValidationError as error:
        first = error.errors()[0]
        problem = " ".join([*map(str, first["loc"][:1]), first["msg"]])
    except (AttributeError, KeyError, TypeError) as error:  # JSON of another shape.
        problem = f"{type(error).__name__}: {error}"
    message = f"The sentence-transformers files of {model.name} are not as that library writes ({problem})."
    return dataclasses.replace(model, unsupported=message)


def without_modules(model: Pretrained) -> Pretrained:
    """The model with only the weights that transformers has a place for."""
    params = {name: x for name, x in model.params.items() if not name.startswith(EMBEDDER)}
    return dataclasses.replace(model, params=params)


def set_length(folder: Path, seq_len: int | None) -> None:
    """Sets the length at which the exported tokenizer truncates."""
    if seq_len:
        _update(folder / "tokenizer_config.json", {"model_max_length": seq_len})


def read_embedder(model: Pretrained, folder: Path) -> tuple[EmbedderConfig, dict[str, np.ndarray]]:
    modules = _modules(model, folder)
    kinds = [kind for kind, _ in modules]
    expected = ["Transformer", "Pooling", *["Dense"] * kinds.count("Dense")]
    if kinds not in (expected, [*expected, "Normalize"]):
        raise InputError(
            f"{model.name} has the modules {', '.join(kinds) or 'none'}, and bert-jax computes only "
            "Transformer, Pooling, any number of Dense, and Normalize, in that order."
        )
    transformer, pooling, *rest = (_module_settings(model, kind, path) for kind, path in modules)
    if not pooling:
        raise InputError(f"{modules[1][1] / 'config.json'} is missing, so the model's pooling is unknown.")
    flagged = [mode for mode, flag in _POOLING_FLAGS.items() if pooling.get(flag)]
    modes = pooling.get("pooling_mode") or flagged or "mean"
    dense = [
        DenseLayer(
            outputs=layer["out_features"],
            bias=layer.get("bias", True),
            activation=_activation(model, layer.get("activation_function", _ACTIVATIONS["tanh"])),
        )
        for layer in rest[: kinds.count("Dense")]
    ]
    overall = _checked(model, MODEL_FILE, _optional(folder / MODEL_FILE))
    embedder = EmbedderConfig(
        prompts={name: text or "" for name, text in (overall.get("prompts") or {}).items()},
        default_prompt=overall.get("default_prompt_name"),
        lowercase=transformer.get("do_lower_case", False),
        seq_len=_length(model, modules[0][1], transformer),
        pooling=(modes,) if isinstance(modes, str) else modes,
        pool_prompt=pooling.get("include_prompt", True),
        dense=tuple(dense),
        normalize="Normalize" in kinds,
        dimensions=overall.get("truncate_dim"),
        similarity=overall.get("similarity_fn_name") or "cosine",
    )
    weights = {}
    for n, (inputs, layer) in enumerate(zip(embedder.widths(model.config.hidden_size), dense, strict=False)):
        for leaf, weight in _read_dense(modules[2 + n][1], inputs, layer).items():
            weights[f"{EMBEDDER}dense.{n}.{leaf}"] = weight
    return embedder, weights


def _read_dense(folder: Path, inputs: int, layer: DenseLayer) -> dict[str, np.ndarray]:
    tensors = read_tensors(folder, str(folder))
    shapes = {"linear.weight": (layer.outputs, inputs)} | (
        {"linear.bias": (layer.outputs,)} if layer.bias else {}
    )
    if (found := {name: x.shape for name, x in tensors.items()}) != shapes:
        raise InputError(f"{folder} holds the weights {found}, where the model's settings imply {shapes}.")
    ours = {"linear.weight": "kernel", "linear.bias": "bias"}
    return {ours[name]: np.ascontiguousarray(x.T, np.float32) for name, x in tensors.items()}


def read_reranker(model: Pretrained, outputs: int, folder: Path) -> RerankerConfig | None:
    """`outputs` is the number of its logits. Unless a model says otherwise, a single one gets a sigmoid."""
    config, overall, transformer = read_json(encoder_folder(folder) / "config.json"), {}, {}
    if (folder / MODULES_FILE).exists():
        if (kinds := [kind for kind, _ in _modules(model, folder)]) != ["Transformer"]:
            raise InputError(
                f"{model.name} has the modules {', '.join(kinds)}, and bert-jax computes only a "
                "cross-encoder that is one Transformer."
            )
        overall = _checked(model, MODEL_FILE, _optional(folder / MODEL_FILE))
        transformer = _checked(model, "CrossEncoder", _transformer_settings(folder))
    activation = (
        overall.get("activation_fn")
        or config.get("sentence_transformers", {}).get("activation_fn")
        or config.get(_OLD_ACTIVATION_KEY)
    )
    if not activation and model.head and model.head.seq_len:  # Trained here: it scores as its run does.
        return None
    usual = "sigmoid" if outputs == 1 else "identity"
    reranker = RerankerConfig(
        prompt=(overall.get("prompts") or {}).get(overall.get("default_prompt_name")) or "",
        seq_len=_length(model, encoder_folder(folder), transformer),
        activation=_activation(model, activation or _ACTIVATIONS[usual]),
    )
    # Most classifiers with two classes are no rerankers, and should not be exported as such.
    is_plain = not (outputs == 1 or activation or reranker.prompt)
    return None if is_plain and reranker.seq_len == model.config.max_positions else reranker


def _modules(model: Pretrained, folder: Path) -> list[tuple[str, Path]]:
    """Each module's class and folder. The library's classes lose their package, which varies by version."""
    modules = []
    for module in read_json(folder / MODULES_FILE):
        kind, path = module["type"], module["path"]
        _checked(model, MODULES_FILE, module)
        if path.startswith("/") or ".." in path.split("/"):
            raise InputError(f"The {MODULES_FILE} of {model.name} names {path}, outside its folder.")
        is_standard = kind.startswith("sentence_transformers.")
        modules.append((kind.rpartition(".")[2] if is_standard else kind, folder / path))
    return modules


def _module_settings(model: Pretrained, kind: str, folder: Path) -> Json:
    settings = _transformer_settings(folder) if kind == "Transformer" else _optional(folder / "config.json")
    return _checked(model, kind, settings)


def _checked(model: Pretrained, kind: str, settings: Json) -> Json:
    # These two hold arguments for transformers, which often say only how to load the weights.
    arguments = [key for key in ("model_args", "model_kwargs") if key in settings]
    harmless = [x for x in arguments if not unfollowed(settings[x] or {}, HARMLESS_IN_A_MODEL, {})]
    if keys := unfollowed(settings, (*_KNOWN[kind], *harmless), _FIXED.get(kind, {})):
        place = kind if kind.endswith(".json") else f"{kind} module"
        raise InputError(
            f"The {place} of {model.name} sets {keys[0]} to {settings[keys[0]]}, which bert-jax does not "
            "compute. If it changes nothing, delete it in a copy of the model."
        )
    return settings


def _transformer_settings(folder: Path) -> Json:
    """sentence_bert_config.json, which early versions named after the model's family."""
    return next(map(read_json, sorted(folder.glob("sentence_*_config.json"))), {})


def _length(model: Pretrained, folder: Path, transformer: Json) -> int:
    """The newer format keeps it with the tokenizer."""
    of_tokenizer = _optional(folder / "tokenizer_config.json").get("model_max_length")
    limit = model.config.max_positions
    return int(min(transformer.get("max_seq_length") or of_tokenizer or limit, limit))


def _activation(model: Pretrained, path: str) -> Any:
    name = path.rpartition(".")[2].lower()
    if not path.startswith("torch.") or name not in _ACTIVATIONS:
        raise InputError(
            f"{model.name} uses the activation {path}, and bert-jax computes only {', '.join(_ACTIVATIONS)}."
        )
    return name


def write_embedder(model: Pretrained, embedder: EmbedderConfig, folder: Path) -> None:
    kinds = ["Transformer", "Pooling", *["Dense"] * len(embedder.dense), *["Normalize"] * embedder.normalize]
    modules = [
        {
            "idx": n,
            "name": str(n),
            "path": f"{n}_{x}" if n else "",
            "type": f"sentence_transformers.models.{x}",
        }
        for n, x in enumerate(kinds)
    ]
    write_json(folder / MODULES_FILE, modules)
    transformer = {"max_seq_length": embedder.seq_len, "do_lower_case": embedder.lowercase}
    write_json(folder / "sentence_bert_config.json", transformer)
    overall = {
        "prompts": embedder.prompts,
        "default_prompt_name": embedder.default_prompt,
        "similarity_fn_name": embedder.similarity,
        "truncate_dim": embedder.dimensions,
    }
    write_json(folder / MODEL_FILE, overall)
    write_json(folder / "1_Pooling/config.json", _pooling_settings(embedder, model.config.hidden_size))
    widths = embedder.widths(model.config.hidden_size)
    for n, layer in enumerate(embedder.dense):
        settings = {
            "in_features": widths[n],
            "out_features": layer.outputs,
            "bias": layer.bias,
            "activation_function": _ACTIVATIONS[layer.activation],
        }
        at, module = f"{EMBEDDER}dense.{n}", folder / f"{2 + n}_Dense"
        tensors = {"linear.weight": np.ascontiguousarray(model.params[f"{at}.kernel"].T)}
        if layer.bias:
            tensors["linear.bias"] = model.params[f"{at}.bias"]
        write_json(module / "config.json", settings)
        write_bytes(module / "model.safetensors", safetensors.numpy.save(tensors, {"format": "pt"}))
    written, weights = read_embedder(model, folder)
    if written != embedder or not all(np.array_equal(x, model.params[name]) for name, x in weights.items()):
        raise _differs(model)


def _pooling_settings(embedder: EmbedderConfig, width: int) -> Json:
    """Keys that early versions refuse are written only where they are needed."""
    settings: Json = {"word_embedding_dimension": width}
    for n, (mode, flag) in enumerate(_POOLING_FLAGS.items()):
        if n < 4 or mode in embedder.pooling:
            settings[flag] = mode in embedder.pooling
    if embedder.pooling != tuple(mode for mode in _POOLING_FLAGS if mode in embedder.pooling):
        settings["pooling_mode"] = embedder.pooling  # An order that the flags cannot say.
    return settings if embedder.pool_prompt else settings | {"include_prompt": False}


def write_reranker(model: Pretrained, reranker: RerankerConfig, outputs: int, folder: Path) -> None:
    _update(folder / "config.json", {_OLD_ACTIVATION_KEY: _ACTIVATIONS[reranker.activation]})
    set_length(folder, reranker.seq_len)
    if reranker.prompt:  # Only the newer format has a place for it.
        module = {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}
        prompts = {"prompts": {"query": reranker.prompt}, "default_prompt_name": "query"}
        write_json(folder / MODULES_FILE, [module])
        # text-embeddings-inference refuses this file without a length.
        transformer = {"transformer_task": "sequence-classification", "max_seq_length": reranker.seq_len}
        write_json(folder / "sentence_bert_config.json", transformer)
        write_json(folder / MODEL_FILE, {"model_type": "CrossEncoder"} | prompts)
    if read_reranker(model, outputs, folder) != reranker:
        raise _differs(model)


def _differs(model: Pretrained) -> BertJaxError:
    return BertJaxError(f"The modules of {model.name} read back differently, so nothing was exported.")


def _optional(path: Path) -> Json:
    return read_json(path) if path.exists() else {}


def _update(path: Path, changes: Json) -> None:
    write_json(path, read_json(path) | changes)
