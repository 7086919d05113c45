"""Runs exports in one Python client. It imports nothing of ours, as it runs in that client's environment.

Usage: in_python.py CLIENT JOBS.json RESULTS.json
"""

import json
import sys
from pathlib import Path

_CLASSES = {"tag": "ForTokenClassification", "qa": "ForQuestionAnswering"}


def _with_head(load, folder, task, texts, seconds):
    """Scores from the pipeline for single texts, and otherwise the logits."""
    import transformers

    model = load(_CLASSES.get(task, "ForSequenceClassification"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if task in _CLASSES:
        outputs = model(**tokenizer(texts, seconds, padding=True, return_tensors="pt"))
        return [x.tolist() for x in outputs.values()]
    pipeline = transformers.pipeline("text-classification", model, tokenizer=tokenizer)
    inputs = [{"text": a, "text_pair": b} for a, b in zip(texts, seconds, strict=True)] if seconds else texts
    rows = [{x["label"]: x["score"] for x in row} for row in pipeline(inputs, top_k=None, truncation=True)]
    return [[row[model.config.id2label[n]] for n in range(len(row))] for row in rows]


def in_transformers(folder, **job):
    import transformers

    return _with_head(lambda x: getattr(transformers, f"AutoModel{x}").from_pretrained(folder), folder, **job)


def in_optimum_onnx(folder, **job):
    from optimum import onnxruntime

    return _with_head(lambda x: getattr(onnxruntime, f"ORTModel{x}").from_pretrained(folder), folder, **job)


def in_sentence_transformers(folder, task, texts, seconds):
    from sentence_transformers import CrossEncoder, SentenceTransformer

    backend = "onnx" if Path(folder, "onnx").exists() else "torch"
    if task == "embed":
        return SentenceTransformer(folder, backend=backend).encode(texts).tolist()
    scores = CrossEncoder(folder, backend=backend).predict(list(zip(texts, seconds, strict=True)))
    return scores.reshape(len(texts), -1).tolist()


if __name__ == "__main__":
    client, jobs, results = sys.argv[1:]
    run = globals()[f"in_{client}"]
    Path(results).write_text(json.dumps([run(**job) for job in json.loads(Path(jobs).read_text())]))
