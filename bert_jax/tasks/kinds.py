"""What a stored model is for. Everything else takes its kind from here, and looks its behaviour up by it."""

import re
from typing import Literal

from bert_jax.config import Config
from bert_jax.errors import InputError
from bert_jax.pretrained import Pretrained

Kind = Literal["encoder", "embedder", "fine-tuned", "generative"]

# The names of a reranker's two classes. Others, such as "negative" and "positive", may mean anything.
_RELEVANT = "1", "label1", "true", "yes", "relevant", "related", "match", "similar", "duplicate"
_IRRELEVANT = re.compile(r"0|label0|false|no|irrelevant|unrelated|mismatch|dissimilar|no[nt]?\w+")


def kind_of(model: Pretrained) -> Kind:
    """An embedder that was pretrained further has an MLM head again, and is a plain encoder."""
    if model.config.shape != "encoder":
        return "generative"
    if model.embedder and "mlm" not in model.heads:
        return "embedder"
    return "fine-tuned" if model.head else "encoder"


def declares_vectors(model: Pretrained) -> bool:
    """Whether it is a sentence embedder, or was pretrained further from one and has kept its modules."""
    return model.embedder is not None and not model.unsupported


def require_encoder(model: Pretrained, command: str) -> None:
    if kind_of(model) == "generative":
        raise not_an_encoder(model, command)


def require_init(config: Config) -> None:
    """Refuses to fine-tune from random weights, unless the model is an encoder-decoder."""
    if not config.init and not config.model.decoder_layers:
        raise InputError(
            "Give the model to start from as --init. Only an encoder-decoder may start from random weights, "
            "with a preset such as --config transformer-tiny."
        )


def not_an_encoder(model: Pretrained, command: str) -> InputError:
    return InputError(
        f"{model.name} is {model.config.shape_in_words}, which generates text, and `{command}` takes an "
        "encoder such as BERT. Use `bert-jax generate`, or give another model."
    )


def scores_pairs(model: Pretrained) -> bool:
    """Whether it has one output for a whole input, as a cross-encoder does."""
    if model.onnx:
        return model.reranker is not None and relevant_class(model) is None
    return "head.output.kernel" in model.params and model.params["head.output.kernel"].shape[-1] == 1


def relevant_class(model: Pretrained) -> int | None:
    """The index of "relevant", if its head has two labels that say whether a passage answers a query."""
    if model.head is None or len(model.head.columns) == 1:
        return None
    names = [re.sub(r"[\W_]", "", label.lower()) for label in model.head.labels]
    for index in (1, 0) if len(names) == 2 else ():
        if names[index] in _RELEVANT and _IRRELEVANT.fullmatch(names[1 - index]):
            return index
    return None


def can_rerank(model: Pretrained) -> bool:
    return scores_pairs(model) or relevant_class(model) is not None
