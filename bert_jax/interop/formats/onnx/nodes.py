"""Collects the nodes and constants of an ONNX graph. Values are the names of nodes' outputs."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Nodes:
    """With float32 weights. `Int8Nodes` stores and multiplies them in another way."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, onnx.TensorProto] = {}

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Inputs that are not names become constants."""
        output = f"{kind}_{len(self.nodes)}"
        names = [x if isinstance(x, str) else f"{output}.{n}" for n, x in enumerate(inputs)]
        for name, x in zip(names, inputs, strict=True):
            if not isinstance(x, str):
                array = np.asarray(x)
                self.constant(name, array.astype(np.float32 if array.dtype.kind == "f" else np.int64))
        self.nodes.append(helper.make_node(kind, names, [output], output, **attributes))
        return output

    def split(self, x: str, parts: int, axis: int) -> list[str]:
        name = f"Split_{len(self.nodes)}"
        outputs = [f"{name}.{n}" for n in range(parts)]
        self.nodes.append(helper.make_node("Split", [x], outputs, name, axis=axis))
        return outputs

    def constant(self, name: str, array: np.ndarray) -> str:
        if name not in self.constants:
            self.constants[name] = numpy_helper.from_array(np.asarray(array, order="C"), name)
        return name

    def softmax(self, scores: str) -> str:
        """Of [batch, heads, queries, length]."""
        return self.op("Softmax", scores)

    def rows(self, name: str, table: np.ndarray, indices: str) -> str:
        return self.op("Gather", self.constant(name, table), indices)

    def dense(self, x: str, at: str, kernel: np.ndarray, bias: np.ndarray | None) -> str:
        y = self.op("MatMul", x, self.constant(f"{at}.kernel", kernel))
        return y if bias is None else self.op("Add", y, self.constant(f"{at}.bias", bias))

    def layer_dense(self, x: str, at: str, kernel: np.ndarray, bias: np.ndarray | None) -> str:
        """`dense` for the tokens' states inside a layer, where nearly all the time goes."""
        return self.dense(x, at, kernel, bias)

    def products_with_rows(self, x: str, name: str, table: np.ndarray) -> str:
        return self.op("MatMul", x, self.op("Transpose", self.constant(name, table)))
