"""Runs an ONNX export in onnxruntime. It computes only the outputs that were exported."""

import threading
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bert_jax.config import SpeedConfig
from bert_jax.config.embedder import EmbedderConfig
from bert_jax.config.generation import Generation
from bert_jax.data.labelled.examples import Chunks
from bert_jax.engines.engine import Program
from bert_jax.errors import InputError
from bert_jax.installs import needing
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.parts.model import TaskModel

_TOKENS_AT_ONCE = 1024
# With weights that stay in the cache and few tokens, handing work to other threads costs more than it saves.
_BYTES_FOR_ONE_THREAD, _TOKENS_FOR_ONE_THREAD = 32 * 2**20, 32
_USUAL_SPEED = SpeedConfig()
_HIDDEN, _VECTORS = "last_hidden_state", "sentence_embedding"
_Result = Callable[[list[np.ndarray], int], np.ndarray]  # From a chunk's row of each output, and its length.


class OnnxBackend:
    def __init__(self, model: Pretrained) -> None:
        with needing(model.name):
            import onnxruntime

        # The model holds its backend, so a reference to the model here would delay freeing both.
        self._name, self._has_head = model.name, model.head is not None
        self._exported, self._hidden_size = model.vector_settings, model.config.hidden_size
        self._options = onnxruntime.RunOptions()
        self._options.only_execute_path_to_fetches = True  # A vocabulary's logits cost more than the encoder.
        self._open = partial(onnxruntime.InferenceSession, model.onnx, providers=["CPUExecutionProvider"])
        self._one_thread = onnxruntime.SessionOptions()
        self._one_thread.intra_op_num_threads = 1
        self._wants_second_session = len(model.onnx or b"") <= _BYTES_FOR_ONE_THREAD
        self._lock = threading.Lock()
        try:
            self._session = self._for_short_texts = self._open()
        except Exception as error:  # onnxruntime's errors have no common base class.
            raise InputError(f"onnxruntime cannot load {model.name}: {error} Export it again.") from error
        self._inputs = [x.name for x in self._session.get_inputs()]
        self._has_vectors = any(output.name == _VECTORS for output in self._session.get_outputs())

    def enter_service(self, longest_input: int) -> None:
        """A session takes any length as it is. A small model gets a second one, with one thread."""
        if self._wants_second_session:
            with self._lock:
                if self._wants_second_session:
                    self._for_short_texts = self._open(self._one_thread)
                    self._wants_second_session = False

    def head(self, model: TaskModel, speed: SpeedConfig) -> Program:
        def result(outputs: list[np.ndarray], length: int) -> np.ndarray:
            logits = np.stack(outputs, -1) if len(outputs) > 1 else outputs[0]
            return logits[:length] if model.per_token else logits

        self._refuse(speed)
        return partial(self._run, list(model.hub.outputs), result, 0)

    def vectors(self, settings: EmbedderConfig, prompt_length: int, speed: SpeedConfig) -> Program:
        """Uses the exported modules if they are the ones asked for, and otherwise pools the hidden states."""
        self._refuse(speed)
        if self._has_head:
            raise InputError(f"{self._name} has only its head's outputs. Embed with the model it came from.")
        width, free = settings.width(self._hidden_size), {"seq_len", "dimensions"}
        if self._has_vectors and settings.model_dump(exclude=free) == self._exported.model_dump(exclude=free):
            if width > (most := self._exported.width(self._hidden_size)):
                raise InputError(f"{self._name} was exported with {most} dimensions. Lower --dimensions.")
            return partial(self._run, [_VECTORS], lambda outputs, _: outputs[0][:width], prompt_length)

        def pooled(outputs: list[np.ndarray], length: int) -> np.ndarray:
            return outputs[0][: 1 if settings.pooling == ("cls",) else length, :width].mean(0)

        return partial(self._run, [_HIDDEN], pooled, 0)

    def token_logits(self, chunks: Chunks) -> list[np.ndarray]:
        """Of a masked-language head."""
        return self._run(["logits"], lambda outputs, length: outputs[0][:length], 0, chunks)

    def mask_features(self, speed: SpeedConfig) -> Program:
        raise InputError(f"{self._name} is an ONNX export. Fill masks with the model that it came from.")

    def texts(self, rules: Generation, speed: SpeedConfig) -> Program:
        raise InputError(f"{self._name} is an ONNX export. Generate with the model that it came from.")

    def _refuse(self, speed: SpeedConfig) -> None:
        if speed != _USUAL_SPEED:
            raise InputError(f"speed.* has no effect on {self._name}, which onnxruntime runs. Leave it out.")

    def _run(self, names: list[str], result: _Result, prompt_length: int, chunks: Chunks) -> list[np.ndarray]:
        results = {}
        for members in _batches(chunks):
            ids, mask, types = np.zeros((3, len(members), len(chunks[members[0]].ids)), np.int64)
            for row, chunk in enumerate(chunks[index] for index in members):
                end = len(chunk.ids)
                ids[row, :end], mask[row, :end], types[row, chunk.second : end] = chunk.ids, 1, 1
            feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
            feed["prompt_length"] = np.full(len(members), prompt_length, np.int64)
            session = self._for_short_texts if ids.size <= _TOKENS_FOR_ONE_THREAD else self._session
            outputs = session.run(names, {name: feed[name] for name in self._inputs}, self._options)
            for row, index in enumerate(members):
                results[index] = result([x[row] for x in outputs], len(chunks[index].ids)).copy()
        return [results[index] for index in range(len(chunks))]


def _batches(chunks: Chunks) -> Iterator[list[int]]:
    """The graph takes no packed rows, so chunks of similar lengths go together, the longest first."""
    order, start = sorted(range(len(chunks)), key=lambda index: -len(chunks[index].ids)), 0
    while start < len(order):
        count = max(_TOKENS_AT_ONCE // len(chunks[order[start]].ids), 1)
        yield order[start : start + count]
        start += count
