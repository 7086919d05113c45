"""The model as an ONNX graph of standard operators, with any batch size and length.

It is written out because runtimes neither fuse nor quantise a traced graph, and because jax2onnx
needs an older Orbax. Two things keep it in step with `model/`: `ModelConfig.beyond_onnx` refuses any field
that is not listed as computed here, and every export is run against the JAX model.
"""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
import onnx
from onnx import TensorProto, helper

from bert_jax.config.embedder import EmbedderConfig, PoolingMode
from bert_jax.interop.formats.onnx.nodes import Nodes
from bert_jax.interop.kinds import export_kind
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.encoder import EncoderAlone
from bert_jax.model.positions import alibi_slopes, offset_buckets
from bert_jax.model.weights import TOKENS, UNTIED_OUTPUT
from bert_jax.pretrained import EMBEDDER, Pretrained
from bert_jax.tasks.parts.model import TaskModel
from bert_jax.tasks.task import model_of

_OPSET, _IR_VERSION = 17, 8  # The first with LayerNormalization.


def onnx_model(model: Pretrained, nodes: Nodes) -> onnx.ModelProto:
    """`nodes` is empty, and decides how the weights are stored."""
    builder = _Builder(model, nodes)
    names = ["input_ids", "attention_mask", *["token_type_ids"] * (model.config.type_vocab_size > 1)]
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"]) for name in names]
    if not model.vector_settings.pool_prompt:
        inputs.append(helper.make_tensor_value_info("prompt_length", TensorProto.INT64, ["batch"]))
    outputs = builder.outputs()
    graph = helper.make_graph(nodes.nodes, "encoder", inputs, outputs, list(nodes.constants.values()))
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="bert-jax")


class _Builder:
    """Mirrors `model/`. Values are the names of nodes' outputs."""

    def __init__(self, model: Pretrained, graph: Nodes) -> None:
        self.model, self.config, self.params = model, model.config, model.params
        self.graph, self.op = graph, graph.op
        length = self.op("Gather", self.op("Shape", "input_ids"), 1)
        self.positions = self.op("Range", 0, length, 1)
        self.scheme = ModelDef(EncoderAlone(self.config, ComputeConfig())).bind(self.params).encoder.positions
        self.is_real = self.op("Cast", "attention_mask", to=TensorProto.BOOL)

    def outputs(self) -> list[onnx.ValueInfoProto]:
        if self.model.head:
            task = model_of(self.model.head)
            hidden = self.encoder(first_only=not task.per_token and task.head.pooling == "cls")
            logits, names = self.task_head(hidden, task), task.hub.outputs
            if len(names) > 1:
                return [self.output(x, self.op("Gather", logits, n, axis=2)) for n, x in enumerate(names)]
            return [self.output(names[0], logits, task.outputs, per_token=task.per_token)]
        hidden, config = self.encoder(), self.config
        by_name = {"last_hidden_state": self.hidden_state, "sentence_embedding": self.vectors}
        states = [by_name[name](name, hidden) for name in export_kind(self.model).onnx_states]
        if "rtd" in self.model.heads:
            odds = self.dense(self.gelu(self.dense(hidden, "rtd.dense")), "rtd.output")
            return [self.output("logits", self.op("Gather", odds, 0, axis=2)), *states]
        if "mlm" in self.model.heads:
            return [self.output("logits", self.token_logits(hidden), config.vocab_size), *states]
        return states

    def hidden_state(self, name: str, hidden: str) -> onnx.ValueInfoProto:
        return self.output(name, hidden, self.config.hidden_size)

    def vectors(self, name: str, hidden: str) -> onnx.ValueInfoProto:
        settings = self.model.vector_settings
        width = settings.width(self.config.hidden_size)
        return self.output(name, self.embedding_head(hidden, settings), width, per_token=False)

    def output(self, name: str, x: str, *width: int | None, per_token: bool = True) -> onnx.ValueInfoProto:
        self.graph.nodes.append(helper.make_node("Identity", [x], [name]))
        shape = ["batch", "length", *width] if per_token else ["batch", *width]
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    def encoder(self, *, first_only: bool = False) -> str:
        """With `first_only`, only the first token's state is right, which spares most of the last layer."""
        config, at = self.config, "encoder.embeddings"
        x = self.rows(f"{at}.tokens", "input_ids")
        if config.type_vocab_size:
            types = self.token_types() if config.type_vocab_size > 1 else 0
            x = self.op("Add", x, self.op("Gather", self.weight(f"{at}.types"), types))
        if self.scheme.learned:
            x = self.op("Add", x, self.rows(f"{at}.positions", self.positions))
        if (table := self.scheme.fixed_table(config)) is not None:
            x = self.op("Add", x, self.graph.rows(f"{at}.sinusoids", np.asarray(table), self.positions))
        x = self.norm(x, f"{at}.norm")
        if config.embedding_size:
            x = self.dense(x, "encoder.projection")
        kinds = {config.is_local(index) for index in range(config.num_layers)}
        biases = {local: self.score_bias(local=local) for local in sorted(kinds)}
        for index in range(config.num_layers):
            at, local = f"encoder.layers.{index % config.distinct_layers}", config.is_local(index)
            convolves = config.convolution_size and index == 0
            is_cut = (
                first_only and index == config.num_layers - 1 and not (convolves or config.is_disentangled)
            )
            attention = partial(self.attention, local=local, bias=biases[local], first_only=is_cut)
            y = self.residual(x, f"{at}.attention", attention, first_only=is_cut)
            y = self.residual(y, f"{at}.feed_forward", self.feed_forward)
            x = self.convolution(x, y, f"{at}.convolution") if convolves else y
        return self.norm(x, "encoder.final_norm")

    def token_types(self) -> str:
        """transformers.js and infinity-emb give a pair only zeros. Its first [SEP] then marks the types."""
        head, tokenizer = self.model.head, self.model.tokenizer
        reads_pairs = head and model_of(head).head_kind != "token" and len(head.columns) != 1
        if not reads_pairs or tokenizer.separators != 1:
            return "token_type_ids"
        is_separator = self.op("Cast", self.op("Equal", "input_ids", tokenizer.sep_id), to=TensorProto.INT64)
        found = self.op("Min", self.op("CumSum", is_separator, 1, exclusive=1), "attention_mask")
        are_given = self.op("Greater", self.op("ReduceMax", "token_type_ids", axes=[1]), 0)
        return self.op("Where", are_given, "token_type_ids", found)

    def residual(
        self, x: str, at: str, sublayer: Callable[[str, str], str], *, first_only: bool = False
    ) -> str:
        kept = self.first(x) if first_only else x
        if self.config.norm == "pre":
            return self.op("Add", kept, sublayer(self.norm(x, f"{at}_norm"), at))
        return self.norm(self.op("Add", kept, sublayer(x, at)), f"{at}_norm")

    def first(self, x: str, axis: int = 1) -> str:
        return self.op("Slice", x, [0], [1], [axis])

    def convolution(self, x: str, output: str, at: str) -> str:
        """Of the layer's input `x`, added to its `output`."""
        assert self.config.convolution_size is not None
        size = self.config.convolution_size
        x = self.op("Where", self.op("Unsqueeze", self.is_real, [2]), x, 0.0)
        x = self.op("Pad", x, [0, size // 2, 0] * 2)
        neighbours = (self.op("Gather", x, self.op("Add", self.positions, n), axis=1) for n in range(size))
        y = self.gelu(self.dense(self.op("Concat", *neighbours, axis=2), f"{at}.dense"))
        return self.norm(self.op("Add", output, y), f"{at}.norm")

    def offsets(self) -> str:
        """Each key's index less each query's."""
        return self.op("Sub", self.positions, self.op("Unsqueeze", self.positions, [1]))

    def score_bias(self, *, local: bool) -> str:
        """What is added to the attention scores: the position scheme's bias, and the mask."""
        config, visible = self.config, self.op("Unsqueeze", self.is_real, [1, 2])
        if not local and not self.scheme.score_bias:
            return self.op("Where", visible, 0.0, -1e30)
        offsets = self.offsets()
        distances, most = self.op("Abs", offsets), config.max_positions - 1
        if local:
            visible = self.op("And", visible, self.op("LessOrEqual", distances, config.window_radius))
        bias: float | str = 0.0
        if config.positions == "alibi":  # Computed, since it also serves inputs longer than any table.
            slopes = -alibi_slopes(config.num_heads)[:, None, None]
            bias = self.op("Mul", self.op("Cast", distances, to=TensorProto.FLOAT), slopes)
        elif self.scheme.score_bias:
            table = self.scheme.score_bias(jnp.arange(-most, most + 1)[None])[:, 0]
            bias = self.op("Gather", table, self.op("Add", offsets, most), axis=1)
        return self.op("Where", visible, bias, -1e30)

    def attention(self, x: str, at: str, *, local: bool, bias: str, first_only: bool) -> str:
        config = self.config
        query, key, value = self.project(x, f"{at}.qkv")
        if config.positions == "rope":
            query, key = (self.rotate(part, config.theta(local=local)) for part in (query, key))
        if first_only:
            query, bias = self.first(query, axis=2), self.first(bias, axis=-2)
        scores = self.op("MatMul", query, self.transposed(key))
        if config.is_disentangled:
            scores = self.with_offsets(scores, query, key, at)
        scores = self.op("Div", scores, ((3 if config.is_disentangled else 1) * config.head_size) ** 0.5)
        weights = self.graph.softmax(self.op("Add", scores, bias))
        context = self.op("Transpose", self.op("MatMul", weights, value), perm=[0, 2, 1, 3])
        return self.dense(self.op("Reshape", context, [0, 0, config.hidden_size]), f"{at}.output")

    def project(self, x: str, at: str, *, of_tokens: bool = True) -> list[str]:
        """The query, the key and the value, each [batch, heads, length, head_size]."""
        config = self.config

        def in_heads(at: str, heads: int) -> str:
            y = self.op("Reshape", self.dense(x, at, of_tokens=of_tokens), [0, 0, heads, config.head_size])
            return self.op("Transpose", y, perm=[0, 2, 1, 3])

        if not config.key_value_heads:
            return self.graph.split(in_heads(at, 3 * config.num_heads), 3, axis=1)
        shared = in_heads(f"{at}.key_value", 2 * config.key_value_heads)
        groups = np.arange(config.num_heads) * config.key_value_heads // config.num_heads
        key, value = (self.op("Gather", shared, groups + n, axis=1) for n in (0, config.key_value_heads))
        return [in_heads(f"{at}.query", config.num_heads), key, value]

    def transposed(self, x: str) -> str:
        return self.op("Transpose", x, perm=[0, 1, 3, 2])

    def with_offsets(self, scores: str, query: str, key: str, at: str) -> str:
        """Adds the two disentangled terms."""
        most = self.config.max_positions
        vectors = self.norm(self.weight("encoder.positions.table"), "encoder.positions.norm")
        vectors, shape = self.op("Unsqueeze", vectors, [0]), self.op("Shape", scores)
        buckets = self.op(
            "Gather", offset_buckets(self.config, most), self.op("Add", self.offsets(), most - 1)
        )

        as_query, as_key, _ = self.project(vectors, f"{at}.qkv", of_tokens=False)

        def term(tokens: str, projected: str, buckets: str) -> str:
            products = self.op("MatMul", tokens, self.transposed(projected))
            return self.op("GatherElements", products, self.op("Expand", buckets, shape), axis=3)

        of_keys = self.transposed(term(key, as_query, self.op("Transpose", buckets)))
        return self.op("Sum", scores, term(query, as_key, buckets), of_keys)

    def rotate(self, x: str, theta: float) -> str:
        half = self.config.head_size // 2
        frequencies = np.tile(1 / theta ** (np.arange(half, dtype=np.float32) / half), 2)
        positions = self.op("Unsqueeze", self.op("Cast", self.positions, to=TensorProto.FLOAT), [1])
        cos, sin = (self.op(kind, self.op("Mul", positions, frequencies)) for kind in ("Cos", "Sin"))
        first, second = (self.op("Slice", x, [start], [start + half], [3]) for start in (0, half))
        turned = self.op("Concat", self.op("Neg", second), first, axis=3)
        return self.op("Add", self.op("Mul", x, cos), self.op("Mul", turned, sin))

    def feed_forward(self, x: str, at: str) -> str:
        inner = self.dense(x, f"{at}.input")
        is_swish = self.config.feed_forward == "swiglu"
        inner = self.op("Mul", inner, self.op("Sigmoid", inner)) if is_swish else self.activation(inner)
        if self.config.is_gated:
            inner = self.op("Mul", inner, self.dense(x, f"{at}.gate"))
        return self.dense(inner, f"{at}.output")

    def token_logits(self, hidden: str) -> str:
        if self.config.lm_head != "dense":
            name = UNTIED_OUTPUT if self.config.lm_head == "untied" else TOKENS
            return self.graph.products_with_rows(hidden, name, self.params[name])
        features = self.norm(self.activation(self.dense(hidden, "mlm.dense")), "mlm.norm")
        products = self.graph.products_with_rows(features, TOKENS, self.params[TOKENS])
        return self.op("Add", products, self.weight("mlm.bias"))

    def task_head(self, x: str, task: TaskModel) -> str:
        head, pooling = task.head, None if task.per_token else task.head.pooling
        if pooling == "cls":
            x = self.op("Gather", x, 0, axis=1)
        elif pooling == "mean":
            x = self.pool(x, "mean", self.is_real)
        if head.activation in ("tanh", "relu"):
            x = self.op(head.activation.title(), self.dense(x, "head.dense"))
        elif head.activation != "none":
            x = self.norm(self.gelu(self.dense(x, "head.dense")), "head.norm")
        x = self.dense(x, "head.output")
        return self.pool(x, "mean", self.is_real) if pooling == "late" else x

    def embedding_head(self, hidden: str, embedder: EmbedderConfig) -> str:
        chosen = self.is_real
        if not embedder.pool_prompt:
            is_text = self.op("GreaterOrEqual", self.positions, self.op("Unsqueeze", "prompt_length", [1]))
            chosen = self.op("And", chosen, is_text)
        x = self.op("Concat", *(self.pool(hidden, mode, chosen) for mode in embedder.pooling), axis=1)
        for n, layer in enumerate(embedder.dense):
            x = self.dense(x, f"{EMBEDDER}dense.{n}")
            x = self.gelu(x) if layer.activation == "gelu" else self.op(layer.activation.title(), x)
        if embedder.normalize:
            x = self.op("Div", x, self.op("Max", self.op("ReduceL2", x, axes=[1]), 1e-12))
        return self.op("Slice", x, [0], [embedder.width(self.config.hidden_size)], [1])

    def pool(self, x: str, mode: PoolingMode, chosen: str) -> str:
        """Over the tokens that are `chosen`."""
        chosen = self.op("Unsqueeze", chosen, [2])
        if mode == "max":
            return self.op("ReduceMax", self.op("Where", chosen, x, -1e30), axes=[1], keepdims=0)
        weights = self.op("Cast", chosen, to=TensorProto.FLOAT)
        if mode in ("cls", "lasttoken"):
            is_end = self.op("Less", self.op("CumSum", weights, 1, reverse=int(mode == "lasttoken")), 1.5)
            weights = self.op("Where", is_end, weights, 0.0)
        elif mode == "weightedmean":
            ranks = self.op("Cast", self.op("Add", self.positions, 1), to=TensorProto.FLOAT)
            weights = self.op("Mul", weights, self.op("Unsqueeze", ranks, [1]))
        total = self.op("ReduceSum", self.op("Mul", x, weights), [1], keepdims=0)
        count = self.op("Max", self.op("ReduceSum", weights, [1], keepdims=0), 1.0)
        return self.op("Div", total, self.op("Sqrt", count) if mode == "mean_sqrt_len_tokens" else count)

    def activation(self, x: str) -> str:
        if self.config.feed_forward != "gelu_tanh":
            return self.gelu(x)
        bent = self.op("Add", x, self.op("Mul", self.op("Pow", x, 3.0), 0.044715))
        gate = self.op("Add", self.op("Tanh", self.op("Mul", bent, (2 / np.pi) ** 0.5)), 1.0)
        return self.op("Mul", self.op("Mul", x, gate), 0.5)

    def gelu(self, x: str) -> str:
        gate = self.op("Add", self.op("Erf", self.op("Div", x, 2**0.5)), 1.0)
        return self.op("Mul", self.op("Mul", x, gate), 0.5)

    def dense(self, x: str, at: str, *, of_tokens: bool = True) -> str:
        """A weight of several parts, such as the query, key and value, is one product."""
        kernel, bias = self.params[f"{at}.kernel"], self.params.get(f"{at}.bias")
        kernel, bias = kernel.reshape(len(kernel), -1), None if bias is None else bias.ravel()
        is_heavy = of_tokens and at.startswith("encoder.layers.")
        return (self.graph.layer_dense if is_heavy else self.graph.dense)(x, at, kernel, bias)

    def norm(self, x: str, at: str) -> str:
        """`x` itself, where the model has no such norm."""
        weights = [self.weight(name) for name in (f"{at}.scale", f"{at}.bias") if name in self.params]
        if not weights:
            return x
        if not self.config.rms_norm:
            return self.op("LayerNormalization", x, *weights, epsilon=self.config.norm_eps)
        square = self.op("Add", self.op("ReduceMean", self.op("Mul", x, x), axes=[-1]), self.config.norm_eps)
        y = self.op("Mul", self.op("Div", x, self.op("Sqrt", square)), weights[0])
        return self.op("Add", y, weights[1]) if self.config.bias else y

    def rows(self, name: str, indices: str) -> str:
        return self.graph.rows(name, self.params[name], indices)

    def weight(self, name: str) -> str:
        return self.graph.constant(name, self.params[name])
