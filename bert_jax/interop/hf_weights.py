"""Our weights to and from the names and layouts of transformers."""

import logging
import math
import re
from collections import defaultdict

import numpy as np

from bert_jax.config import Head
from bert_jax.errors import InputError
from bert_jax.interop.families import Family, Names
from bert_jax.model.blueprint import Weight

log = logging.getLogger(__name__)

Tensors = dict[str, np.ndarray]

_ENCODER_PARTS = (
    "embeddings.",
    "embeddings_project.",
    "encoder.",
    "pooler.",
    "layers.",
    "final_norm.",
    "transformer.",
)


def to_hf(params: Tensors, weights: dict[str, Weight], names: Names) -> Tensors:
    tensors: Tensors = {}
    for theirs, ours in _links({name: weights[name] for name in params}, names).items():
        joined = np.concatenate([_outputs_first(params[name], weights[name]) for name in ours])
        # safetensors writes a transposed array's memory as it lies, which scrambles it.
        tensors |= dict(zip(theirs, map(np.ascontiguousarray, np.split(joined, len(theirs))), strict=True))
    return tensors


def from_hf(
    tensors: Tensors, weights: dict[str, Weight], family: Family, head: Head | None, model: str
) -> tuple[Tensors, list[str]]:
    """Our weights, and the names of their tensors left over. A pretraining head may be absent, if whole."""
    tensors = _without_copies({_standard_name(name, family): x for name, x in tensors.items()}, family, model)
    params: Tensors = {}
    missing: dict[str, list[str]] = defaultdict(list)
    for theirs, ours in _links(weights, family.names(head)).items():
        if absent := [name for name in theirs if name not in tensors]:
            missing[_part(ours[0])] += absent
            continue
        rows, *columns = _outputs_first(np.broadcast_to(0, weights[ours[0]].shape), weights[ours[0]]).shape
        shape = rows * len(ours) // len(theirs), *columns
        for name in theirs:
            if tensors[name].shape != shape:
                raise InputError(
                    f"{name} in {model} has shape {tensors[name].shape}, but its config.json implies "
                    f"{shape}. Check that both come from the same model."
                )
        pieces = np.split(np.concatenate([tensors.pop(name) for name in theirs]), len(ours))
        for name, piece in zip(ours, pieces, strict=True):
            piece = piece.T if weights[name].inputs else piece
            params[name] = np.ascontiguousarray(piece, np.float32).reshape(weights[name].shape)
    for part, absent in missing.items():
        if part in ("encoder", "head") or any(_part(name) == part for name in params):
            more = f" and {len(absent) - 1} more" if len(absent) > 1 else ""
            raise InputError(f"{model} lacks the weight {absent[0]}{more}. Use a complete copy of the model.")
    if extra := [name for name in tensors if name.startswith(family.prefix) and ".pooler" not in name]:
        raise InputError(
            f"{model} has the weight {extra[0]}, which its config.json has no place for. "
            "Check that both come from the same model."
        )
    return params, sorted(tensors)


def _links(weights: dict[str, Weight], names: Names) -> dict[tuple[str, ...], list[str]]:
    """Their tensors, and the weights of ours that hold the same numbers."""
    links = defaultdict(list)
    for name in sorted(weights, key=lambda name: ".gate." in name):  # They keep the gate second.
        module, _, leaf = (name, "", "") if weights[name].is_table else name.rpartition(".")
        layer = "".join(re.findall(r"\d+", module))
        theirs = names[re.sub(r"\d+", "#", module)]
        ending = ".bias" if leaf == "bias" else ".weight"
        parts = [theirs] if isinstance(theirs, str) else theirs
        links[tuple(part.replace("#", layer) + ending for part in parts)].append(name)
    return links


def _outputs_first(array: np.ndarray, weight: Weight) -> np.ndarray:
    if weight.inputs:
        return array.reshape(math.prod(weight.shape[: weight.inputs]), -1).T
    return array if weight.is_table else array.reshape(-1)


def _part(name: str) -> str:
    return name.partition(".")[0]


def _standard_name(name: str, family: Family) -> str:
    name = re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))
    return family.prefix + name if name.startswith(_ENCODER_PARTS) else name


def _without_copies(tensors: Tensors, family: Family, model: str) -> Tensors:
    """Drops buffers, and the second name of each tied weight once it is seen to be the same."""
    tensors = {
        name: x for name, x in tensors.items() if not name.endswith(("position_ids", "token_type_ids"))
    }
    matrix, table = f"{family.decoder}.weight", f"{family.prefix}{family.encoder['embeddings.tokens']}.weight"
    if matrix in tensors and not np.array_equal(
        tensors.setdefault(table, tensors[matrix]), tensors.pop(matrix)
    ):
        raise InputError(f"{matrix} in {model} differs from {table}, and bert-jax computes only tied heads.")
    used, bias = f"{family.decoder}.bias", f"{family.pretraining['mlm']}.bias"
    if used in tensors and used != bias:
        if not np.array_equal(tensors.get(bias, tensors[used]), tensors[used]):  # As in the released ALBERT.
            log.warning(
                "%s has two output biases. As in transformers, %s counts, and not %s.", model, used, bias
            )
        tensors[bias] = tensors.pop(used)
    return tensors
