"""The model as an ONNX graph of standard operators, with any batch size and length.

Written out rather than traced: tracing gives graphs that runtimes neither fuse nor quantise, and jax2onnx
needs an older Orbax. Every export is run against the JAX model, which keeps the two in step.
"""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bert_jax.config import Head
from bert_jax.model.positions import alibi_slopes, sinusoids
from bert_jax.pretrained import Pretrained

_OPSET, _IR_VERSION = 17, 8  # The first with LayerNormalization.


def onnx_model(model: Pretrained) -> onnx.ModelProto:
    builder = _Builder(model)
    outputs = builder.outputs()
    inputs = ["input_ids", "attention_mask", *["token_type_ids"] * (model.config.type_vocab_size > 1)]
    graph = helper.make_graph(
        builder.nodes
        + [helper.make_node("Identity", [value], [name]) for name, (value, _) in outputs.items()],
        "encoder",
        [helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"]) for name in inputs],
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
            for name, (_, shape) in outputs.items()
        ],
        list(builder.constants.values()),
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="bert-jax")


class _Builder:
    """Mirrors `model/`. Values are the names of nodes' outputs."""

    def __init__(self, model: Pretrained) -> None:
        self.model, self.config, self.params = model, model.config, model.params
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, onnx.TensorProto] = {}
        length = self.op("Gather", self.op("Shape", "input_ids"), 1)
        self.positions = self.op("Range", 0, length, 1)
        self.is_real = self.op("Cast", "attention_mask", to=TensorProto.BOOL)

    def outputs(self) -> dict[str, tuple[str, list[str | int]]]:
        hidden, head = self.encoder(), self.model.head
        per_token: list[str | int] = ["batch", "length"]
        if head is None:
            states = {"last_hidden_state": (hidden, [*per_token, self.config.hidden_size])}
            if "rtd.output.bias" in self.params:
                odds = self.dense(self.gelu(self.dense(hidden, "rtd.dense")), "rtd.output")
                return {"logits": (self.op("Gather", odds, 0, axis=2), per_token)} | states
            if "mlm.bias" not in self.params:
                return states
            return {
                "logits": (self.token_logits(hidden), [*per_token, len(self.params["mlm.bias"])])
            } | states
        logits = self.task_head(hidden, head)
        if head.task == "qa":
            ends = enumerate(("start_logits", "end_logits"))
            return {name: (self.op("Gather", logits, n, axis=2), per_token) for n, name in ends}
        return {"logits": (logits, [*(per_token if head.per_token else ["batch"]), head.outputs])}

    def encoder(self) -> str:
        config, at = self.config, "encoder.embeddings"
        x = self.op("Gather", self.weight(f"{at}.tokens"), "input_ids")
        if config.type_vocab_size:
            types = "token_type_ids" if config.type_vocab_size > 1 else 0
            x = self.op("Add", x, self.op("Gather", self.weight(f"{at}.types"), types))
        if config.positions == "learned":
            x = self.op("Add", x, self.op("Gather", self.weight(f"{at}.positions"), self.positions))
        if config.positions == "sinusoidal":
            x = self.op("Add", x, self.op("Gather", sinusoids(config), self.positions))
        x = self.norm(x, f"{at}.norm")
        if config.embedding_size:
            x = self.dense(x, "encoder.projection")
        kinds = {config.is_local(index) for index in range(config.num_layers)}
        penalties = {local: self.penalty(local=local) for local in sorted(kinds)}
        for index in range(config.num_layers):
            x = self.layer(
                x, f"encoder.layers.{index % config.distinct_layers}", config.is_local(index), penalties
            )
        return self.norm(x, "encoder.final_norm")

    def layer(self, x: str, at: str, local: bool, penalties: dict[bool, str]) -> str:
        sublayers = {
            "attention": lambda x: self.attention(x, f"{at}.attention", local, penalties[local]),
            "feed_forward": lambda x: self.feed_forward(x, f"{at}.feed_forward"),
        }
        for name, sublayer in sublayers.items():
            if self.config.norm == "pre":
                x = self.op("Add", x, sublayer(self.norm(x, f"{at}.{name}_norm")))
            else:
                x = self.norm(self.op("Add", x, sublayer(x)), f"{at}.{name}_norm")
        return x

    def penalty(self, *, local: bool) -> str:
        """What is added to the scores of the keys that a query must not see, and ALiBi's cost of distance."""
        config, visible = self.config, self.op("Unsqueeze", self.is_real, [1, 2])
        if local and config.local_window:
            visible = self.op(
                "And", visible, self.op("LessOrEqual", self.distances(), config.local_window // 2)
            )
        cost: float | str = 0.0
        if config.positions == "alibi":
            slopes = -alibi_slopes(config.num_heads)[:, None, None]
            cost = self.op("Mul", self.op("Cast", self.distances(), to=TensorProto.FLOAT), slopes)
        return self.op("Where", visible, cost, -1e30)

    def distances(self) -> str:
        return self.op("Abs", self.op("Sub", self.op("Unsqueeze", self.positions, [1]), self.positions))

    def attention(self, x: str, at: str, local: bool, penalty: str) -> str:
        config = self.config
        query, key, value = (
            self.op("Reshape", self.dense(x, f"{at}.qkv", part), [0, 0, config.num_heads, config.head_size])
            for part in range(3)
        )
        if config.positions == "rope":
            query, key = (self.rotate(part, config.theta(local=local)) for part in (query, key))
        query, value = (self.op("Transpose", part, perm=[0, 2, 1, 3]) for part in (query, value))
        scores = self.op("MatMul", query, self.op("Transpose", key, perm=[0, 2, 3, 1]))
        weights = self.op(
            "Softmax", self.op("Add", self.op("Div", scores, config.head_size**0.5), penalty), axis=3
        )
        context = self.op("Transpose", self.op("MatMul", weights, value), perm=[0, 2, 1, 3])
        return self.dense(self.op("Reshape", context, [0, 0, config.hidden_size]), f"{at}.output")

    def rotate(self, x: str, theta: float) -> str:
        half = self.config.head_size // 2
        positions = self.op("Unsqueeze", self.op("Cast", self.positions, to=TensorProto.FLOAT), [1, 2])
        angles = self.op(
            "Mul", positions, np.tile(1 / theta ** (np.arange(half, dtype=np.float32) / half), 2)
        )
        first, second = (self.op("Slice", x, [start], [start + half], [3]) for start in (0, half))
        turned = self.op(
            "Mul", self.op("Concat", self.op("Neg", second), first, axis=3), self.op("Sin", angles)
        )
        return self.op("Add", self.op("Mul", x, self.op("Cos", angles)), turned)

    def feed_forward(self, x: str, at: str) -> str:
        inner = self.activation(self.dense(x, f"{at}.input"))
        if self.config.feed_forward == "geglu":
            inner = self.op("Mul", inner, self.dense(x, f"{at}.gate"))
        return self.dense(inner, f"{at}.output")

    def token_logits(self, hidden: str) -> str:
        features = self.norm(self.activation(self.dense(hidden, "mlm.dense")), "mlm.norm")
        table = self.op("Transpose", self.weight("encoder.embeddings.tokens"))
        return self.op("Add", self.op("MatMul", features, table), self.weight("mlm.bias"))

    def task_head(self, x: str, head: Head) -> str:
        if not head.per_token and head.pooling == "cls":
            x = self.op("Gather", x, 0, axis=1)
        elif not head.per_token:
            real = self.op("Unsqueeze", self.op("Cast", self.is_real, to=TensorProto.FLOAT), [2])
            x = self.op(
                "Div", *(self.op("ReduceSum", y, [1], keepdims=0) for y in (self.op("Mul", x, real), real))
            )
        if head.activation in ("tanh", "relu"):
            x = self.op(head.activation.title(), self.dense(x, "head.dense"))
        elif head.activation != "none":
            x = self.norm(self.gelu(self.dense(x, "head.dense")), "head.norm")
        return self.dense(x, "head.output")

    def activation(self, x: str) -> str:
        if self.config.feed_forward != "gelu_tanh":
            return self.gelu(x)
        bent = self.op("Add", x, self.op("Mul", self.op("Pow", x, 3.0), 0.044715))
        gate = self.op("Add", self.op("Tanh", self.op("Mul", bent, (2 / np.pi) ** 0.5)), 1.0)
        return self.op("Mul", self.op("Mul", x, gate), 0.5)

    def gelu(self, x: str) -> str:
        gate = self.op("Add", self.op("Erf", self.op("Div", x, 2**0.5)), 1.0)
        return self.op("Mul", self.op("Mul", x, gate), 0.5)

    def dense(self, x: str, at: str, part: int | None = None) -> str:
        y = self.op("MatMul", x, self.weight(f"{at}.kernel", part))
        return self.op("Add", y, self.weight(f"{at}.bias", part)) if f"{at}.bias" in self.params else y

    def norm(self, x: str, at: str) -> str:
        """`x` itself, where the model has no such norm."""
        weights = [self.weight(name) for name in (f"{at}.scale", f"{at}.bias") if name in self.params]
        return self.op("LayerNormalization", x, *weights, epsilon=self.config.norm_eps) if weights else x

    def weight(self, name: str, part: int | None = None) -> str:
        """`part` picks the query, key or value."""
        array = self.params[name]
        if part is not None:
            name, array = f"{name}.{part}", array[..., part, :]
        self.constants[name] = numpy_helper.from_array(np.ascontiguousarray(array), name)
        return name

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Inputs that are not names become constants."""
        output = f"{kind}_{len(self.nodes)}"
        names = [x if isinstance(x, str) else f"{output}.{n}" for n, x in enumerate(inputs)]
        for name, x in zip(names, inputs, strict=True):
            if not isinstance(x, str):
                array = np.asarray(x)
                array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
                self.constants[name] = numpy_helper.from_array(array, name)
        self.nodes.append(helper.make_node(kind, names, [output], output, **attributes))
        return output
