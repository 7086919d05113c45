"""Our weights to and from the names and layouts of transformers."""

import logging
import math
import re
from collections import defaultdict

import numpy as np

from bert_jax.errors import InputError
from bert_jax.interop.families import Family, Tensors, family_of
from bert_jax.interop.kinds import export_kind
from bert_jax.model.weights import POSITIONS, Weight
from bert_jax.pretrained import Pretrained

log = logging.getLogger(__name__)

Weights = dict[str, Weight]


def to_hf(model: Pretrained, offset: int = 0) -> Tensors:
    """`offset` is the family's `position_offset`."""
    params, weights = dict(model.params), export_kind(model).weights(model.config)
    if offset:
        params[POSITIONS] = np.pad(params[POSITIONS], ((offset, 0), (0, 0)))
    tensors: Tensors = {}
    for theirs, ours in _links({name: weights[name] for name in params}, model).items():
        joined = np.concatenate([_outputs_first(params[name], weights[name]) for name in ours])
        tensors |= dict(zip(theirs, np.split(joined, len(theirs)), strict=True))
    tensors = family_of(model.config).exported(tensors, model.config)
    # safetensors writes a transposed array's memory as it lies, which scrambles it.
    return {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}


def from_hf(tensors: Tensors, model: Pretrained, offset: int) -> Tensors:
    """The weights of `model`. A pretraining head may be absent, but not in part."""
    config, family = model.config, family_of(model.config)
    longer = config.model_copy(update={"max_positions": config.max_positions + offset})
    weights = export_kind(model).weights(longer)
    tensors = family.imported(_with_standard_names(tensors, family), config)
    tensors = _without_copies(tensors, family, model.name, is_tied=config.lm_head != "untied")
    params: Tensors = {}
    missing: dict[str, list[str]] = defaultdict(list)
    for theirs, ours in _links(weights, model).items():
        if absent := [name for name in theirs if name not in tensors]:
            missing[_part(ours[0])] += absent
            continue
        rows, *columns = _outputs_first(np.broadcast_to(0, weights[ours[0]].shape), weights[ours[0]]).shape
        shape = rows * len(ours) // len(theirs), *columns
        for name in theirs:
            if tensors[name].shape != shape:
                raise InputError(
                    f"{name} in {model.name} has shape {tensors[name].shape}, but its config.json implies "
                    f"{shape}. Check that both come from the same model."
                )
        pieces = np.split(np.concatenate([tensors.pop(name) for name in theirs]), len(ours))
        for name, piece in zip(ours, pieces, strict=True):
            piece = piece.T if weights[name].inputs else piece
            params[name] = np.ascontiguousarray(piece, np.float32).reshape(weights[name].shape)
    for part, absent in missing.items():
        if part not in export_kind(model).optional_parts or any(_part(name) == part for name in params):
            more = f" and {len(absent) - 1} more" if len(absent) > 1 else ""
            raise InputError(
                f"{model.name} lacks the weight {absent[0]}{more}. Use a complete copy of the model."
            )
    if extra := [name for name in tensors if name.startswith(family.prefix) and ".pooler" not in name]:
        raise InputError(
            f"{model.name} has the weight {extra[0]}, which its config.json has no place for. "
            "Check that both come from the same model."
        )
    if unused := ", ".join(sorted(tensors)):
        log.warning("These weights of %s belong to another task and are not used: %s.", model.name, unused)
    return params | {POSITIONS: params[POSITIONS][offset:]} if offset else params


def _links(weights: Weights, model: Pretrained) -> dict[tuple[str, ...], list[str]]:
    """Their tensors, and the weights of ours that hold the same numbers."""
    links, family = defaultdict(list), family_of(model.config)
    names = family.pretraining | {f"encoder.{ours}": theirs for ours, theirs in family.encoder.items()}
    names |= {f"decoder.{ours}": theirs for ours, theirs in family.decoder_stack.items()}
    names |= export_kind(model).head_names
    for name in sorted(weights, key=lambda name: ".gate." in name):  # transformers keeps the gate second.
        module, _, leaf = (name, "", "") if weights[name].is_table else name.rpartition(".")
        layer, theirs = "".join(re.findall(r"\d+", module)), names[re.sub(r"\d+", "#", module)]
        prefix = family.prefix if name.startswith(("encoder.", "decoder.")) else ""
        ending = ".bias" if leaf == "bias" else ".weight"
        parts = [theirs] if isinstance(theirs, str) else theirs
        links[tuple(prefix + part.replace("#", layer) + ending for part in parts)].append(name)
    return links


def _outputs_first(array: np.ndarray, weight: Weight) -> np.ndarray:
    if weight.inputs:
        return array.reshape(math.prod(weight.shape[: weight.inputs]), -1).T
    return array if weight.is_table else array.reshape(-1)


def _part(name: str) -> str:
    return name.partition(".")[0]


def _with_standard_names(tensors: Tensors, family: Family) -> Tensors:
    """Drops buffers. Old checkpoints say gamma and beta, and a bare encoder's names have no prefix."""
    modules = *family.encoder.values(), *family.decoder_stack.values()
    bare = {"pooler", *(_part(name) for name in modules if isinstance(name, str))}
    bare -= {_part(head.dense) for head in family.heads.values()}  # DeBERTa's pooler belongs to its head.
    renamed = {}
    for name, tensor in tensors.items():
        name = re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))
        if not name.endswith(("position_ids", "token_type_ids", ".version")):
            renamed[family.prefix + name if _part(name) in bare else name] = tensor
    return renamed


def _without_copies(tensors: Tensors, family: Family, model: str, *, is_tied: bool) -> Tensors:
    """Drops the second name of each tied weight, once it is seen to hold the same numbers."""
    table = f"{family.prefix}{family.encoder['embeddings.tokens']}.weight"
    for name in (*family.copies, *[f"{family.decoder}.weight"] * is_tied):
        copy = tensors.pop(name, None)
        if copy is not None and not np.array_equal(tensors.setdefault(table, copy), copy):
            raise InputError(
                f"{name} in {model} differs from {table}, and bert-jax computes only tied heads."
            )
    used, bias = f"{family.decoder}.bias", f"{family.pretraining.get('mlm', family.decoder)}.bias"
    if used in tensors and used != bias:
        if not np.array_equal(tensors.get(bias, tensors[used]), tensors[used]):  # As in the released ALBERT.
            log.warning(
                "%s has two output biases. As in transformers, %s counts, and not %s.", model, used, bias
            )
        tensors[bias] = tensors.pop(used)
    return tensors
