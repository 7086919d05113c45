"""Writes each logged step to `metrics.jsonl` and to TensorBoard's event format."""

import io
import json
import math
import time
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from bert_jax.storage.files import Path, explain_write_errors, is_remote, write_bytes

METRICS_FILE = "metrics.jsonl"
_SECONDS_BETWEEN_UPLOADS = 30

Callback = Callable[[dict[str, Any]], object]  # Gets each line of metrics.jsonl.


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """Every whole line; a kill can cut the last one short."""
    path = folder / METRICS_FILE
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines if line.startswith(b"{") and line.endswith(b"}")]


class _GrowingFile:
    """Appends on a disk. In a bucket, which cannot append, it uploads the whole again now and then."""

    def __init__(self, path: Path, content: bytes) -> None:
        self._path, self._content = path, bytearray(content)
        self._uploader = ThreadPoolExecutor(1, "metrics")
        self._upload: Future[None] | None = None
        self._uploaded_at = time.monotonic()
        write_bytes(path, content)

    def append(self, content: bytes) -> None:
        if not is_remote(self._path):
            with explain_write_errors(self._path), open(self._path, "ab") as file:
                file.write(content)
            return
        self._content += content
        is_due = time.monotonic() - self._uploaded_at > _SECONDS_BETWEEN_UPLOADS
        if is_due and (self._upload is None or self._upload.done()):  # An outage must not hold up training.
            self._start_upload()

    def flush(self) -> None:
        if is_remote(self._path):
            self._start_upload().result()

    def _start_upload(self) -> Future[None]:
        if self._upload is not None:
            self._upload.result()
        self._upload = self._uploader.submit(write_bytes, self._path, bytes(self._content))
        self._uploaded_at = time.monotonic()
        return self._upload


class MetricsLog:
    def __init__(self, folder: Path, resumed_step: int) -> None:
        """Lines past `resumed_step` are dropped, as those steps are about to be taken again."""
        from tensorboard.compat.proto import event_pb2

        self._events_module = event_pb2
        kept = [line for line in read_metrics(folder) if resumed_step and line["step"] <= resumed_step]
        self._lines = _GrowingFile(folder / METRICS_FILE, b"".join(map(_json_line, kept)))
        restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)  # TensorBoard drops them too.
        opening = self._record(file_version="brain.Event:2")
        opening += self._record(step=resumed_step and resumed_step + 1, session_log=restart)
        name = f"events.out.tfevents.{int(time.time())}.{uuid.uuid4().hex[:8]}"
        self._events = _GrowingFile(folder / "tensorboard" / name, opening)

    def write(self, step: int, values: Mapping[str, float]) -> dict[str, Any]:
        """Returns the line as it will be read back."""
        self._lines.append(line := _json_line({"step": step, **values, "time": round(time.time(), 3)}))
        tags = {(f"eval/{k[5:]}" if k.startswith("eval_") else f"train/{k}"): v for k, v in values.items()}
        summary = {"value": [{"tag": tag, "simple_value": value} for tag, value in tags.items()]}
        self._events.append(self._record(step=step, summary=summary))
        return dict(json.loads(line))

    def flush(self) -> None:
        self._lines.flush()
        self._events.flush()

    def _record(self, **fields: Any) -> bytes:
        """One event in TFRecord framing; TensorBoard's file writer needs another client for buckets."""
        from tensorboard.summary.writer.record_writer import RecordWriter

        event = self._events_module.Event(wall_time=time.time(), **fields).SerializeToString()
        RecordWriter(record := io.BytesIO()).write(event)
        return record.getvalue()


def _json_line(values: Mapping[str, Any]) -> bytes:
    """JSON has no NaN, so a value that is not finite is written as null."""
    finite = {key: None if isinstance(v, float) and not math.isfinite(v) else v for key, v in values.items()}
    return json.dumps(finite).encode() + b"\n"
