"""An ONNX graph with int8 weights and products, in which no text affects another.

Each token's activations get a scale of their own as the graph runs. A few channels of a transformer are far
larger than the rest, and would leave those few levels. So each channel is first centred, and its size is
shared evenly with the weights that it meets, as in SmoothQuant (Xiao et al. 2023).
"""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from onnx import TensorProto, helper

from bert_jax.data.labelled.examples import Chunks
from bert_jax.interop.formats.onnx.drift import Runner, check_drift
from bert_jax.interop.formats.onnx.graph import onnx_model
from bert_jax.interop.formats.onnx.nodes import Nodes
from bert_jax.interop.formats.onnx.trial_inputs import random_sentences
from bert_jax.pretrained import Pretrained

_LEVELS = 127  # On each side of zero.
_TINY = 1e-15  # It keeps a row of zeros from being divided by zero.
_CALIBRATION_INPUTS, _CHECKED_INPUTS = 32, 64


class Channels(NamedTuple):
    """Of the input of one product."""

    centres: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, tokens: np.ndarray) -> Self:
        """Every token counts the same, since a few, such as [SEP], can be a thousand times the others."""
        centres = np.median(tokens, axis=0)
        centred = tokens - centres
        sizes = np.linalg.norm(
            centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), _TINY), axis=0
        )
        # A channel that is quiet here may wake on other text, so it counts as a usual one.
        return cls(centres, np.maximum(sizes, max(np.median(sizes), 1e-3 * sizes.max(), _TINY)))


def quantized(model: Pretrained, real_inputs: Chunks) -> tuple[bytes, float]:
    """The int8 file and its drift, if that is small. `real_inputs` serve the check, and change no weight."""
    original, channels = _calibrated(model)
    content = onnx_model(model, Int8Nodes(channels)).SerializeToString()
    places = np.unique(np.linspace(0, len(real_inputs), _CHECKED_INPUTS, endpoint=False).astype(int))
    real = [real_inputs[n] for n in places] if real_inputs else []
    made_up = random_sentences(model, _CHECKED_INPUTS - len(real), seed=1)
    return content, check_drift(model, original, Runner(content), real, made_up)


class _Tapped(Nodes):
    """Notes the inputs of the layers' products. A shared layer has several."""

    def __init__(self) -> None:
        super().__init__()
        self.taps: dict[str, list[str]] = defaultdict(list)

    def layer_dense(self, x: str, at: str, kernel: np.ndarray, bias: np.ndarray | None) -> str:
        self.taps[at].append(x)
        return self.dense(x, at, kernel, bias)


def _calibrated(model: Pretrained) -> tuple[Runner, dict[str, Channels]]:
    """The float32 model, and the channels of each product. Their sizes depend little on the text."""
    graph = onnx_model(model, nodes := _Tapped())
    names = sorted({name for taps in nodes.taps.values() for name in taps})
    graph.graph.output.extend(helper.make_tensor_value_info(x, TensorProto.FLOAT, None) for x in names)
    run = Runner(graph.SerializeToString())
    states = [run(chunk, names) for chunk in random_sentences(model, _CALIBRATION_INPUTS, seed=0)]

    def channels(taps: list[str]) -> Channels:
        return Channels.of(np.concatenate([of_input[name] for of_input in states for name in taps]))

    return run, {at: channels(taps) for at, taps in nodes.taps.items()}


class Int8Nodes(Nodes):
    """The layers' products are of integers. Heads are small, and stay in float32."""

    def __init__(self, channels: dict[str, Channels]) -> None:
        super().__init__()
        self._channels = channels

    def softmax(self, scores: str) -> str:
        """Padding must not change even its last bit, or an activation could round to another integer.

        On Arm and in WebAssembly, onnxruntime sums four numbers at a time and any rest in another order.
        """
        length, pads = self._padding
        return self.op("Slice", super().softmax(self.op("Pad", scores, pads, -1e30)), [0], length, [3])

    @cached_property
    def _padding(self) -> tuple[str, str]:
        length = self.op("Shape", "input_ids", start=1)
        return length, self.op("Concat", [0] * 7, self.op("Mod", self.op("Neg", length), 4), axis=0)

    def rows(self, name: str, table: np.ndarray, indices: str) -> str:
        values, scales = (self.op("Gather", x, indices) for x in self._table(name, table))
        return self.op("Mul", self._as_float(values), self.op("Unsqueeze", scales, [-1]))

    def products_with_rows(self, x: str, name: str, table: np.ndarray) -> str:
        """A runtime widens the table when it loads the file."""
        values, scales = self._table(name, table)
        return self.op("Mul", self.op("MatMul", x, self._as_float(self.op("Transpose", values))), scales)

    def layer_dense(self, x: str, at: str, kernel: np.ndarray, bias: np.ndarray | None) -> str:
        self._store(at, kernel, bias)
        x = self._balanced(x, at)
        largest = self.op("Max", self.op("ReduceMax", self.op("Abs", x), axes=[-1]), _TINY)
        zero = self.constant("zero_point", np.array(_LEVELS + 1, np.uint8))
        rounded = self.op("QuantizeLinear", self.op("Div", x, largest), 1 / _LEVELS, zero)
        y = self._as_float(self.op("MatMulInteger", rounded, f"{at}.kernel", zero))
        return self._restored(self.op("Mul", y, largest), at)

    def dense(self, x: str, at: str, kernel: np.ndarray, bias: np.ndarray | None) -> str:
        if at not in self._channels:
            return super().dense(x, at, kernel, bias)
        # DeBERTa's positions share a layer's weights. A runtime computes this once, as it is constant.
        self._store(at, kernel, bias)
        y = self.op("MatMul", self._balanced(x, at), self._as_float(f"{at}.kernel"))
        return self._restored(self.op("Mul", y, float(_LEVELS)), at)

    def _balanced(self, x: str, at: str) -> str:
        return self.op("Mul", self.op("Sub", x, f"{at}.centres"), f"{at}.input_scales")

    def _restored(self, y: str, at: str) -> str:
        return self.op("Add", self.op("Mul", y, f"{at}.output_scales"), f"{at}.bias")

    def _store(self, at: str, kernel: np.ndarray, bias: np.ndarray | None) -> None:
        if f"{at}.kernel" in self.constants:
            return
        centres, sizes = self._channels[at]
        weights = np.linalg.norm(kernel, axis=1)
        balance = np.sqrt(sizes / np.maximum(weights, max(1e-3 * np.median(weights), _TINY)))
        values, scales = round_columns(kernel * balance[:, None])
        self.constant(f"{at}.kernel", values)
        offset = centres @ kernel + (0 if bias is None else bias)
        vectors = {"centres": centres, "input_scales": 1 / balance, "output_scales": scales / _LEVELS}
        for name, vector in (vectors | {"bias": offset}).items():
            self.constant(f"{at}.{name}", vector.astype(np.float32))

    def _table(self, name: str, table: np.ndarray) -> tuple[str, str]:
        """With a scale for each row."""
        if name not in self.constants:
            scales = np.maximum(abs(table).max(1), _TINY) / _LEVELS
            self.constant(name, np.round(table / scales[:, None]).astype(np.int8))
            self.constant(f"{name}.scales", scales.astype(np.float32))
        return name, f"{name}.scales"

    def _as_float(self, x: str) -> str:
        return self.op("Cast", x, to=TensorProto.FLOAT)


def round_columns(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kernel in int8, and a scale for each column.

    Without VNNI, x86 adds the products of two neighbouring rows in 16 bits. With activations up to 255, that
    cannot overflow if no two neighbours add up to more than 128, which costs less than using 7 bits.
    """
    largest = np.maximum(abs(kernel).max(0), abs(kernel[1:] + kernel[:-1]).max(0, initial=0))
    scales = np.maximum(largest, _TINY) / _LEVELS
    return np.round(kernel / scales).astype(np.int8), scales
