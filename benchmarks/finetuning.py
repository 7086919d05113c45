"""Does a finished `bert-jax finetune` run again in transformers, and compares the scores and the times.

    python benchmarks/finetuning.py RUN [--test FILE]

transformers gets the same model, first output bias, chunks, rates and number of examples in an update,
with its own shuffle, dynamic padding and fused AdamW. Our scorer tunes and scores both, for each seed of RUN.
The times compare only if both sides ran alone.

The runs of docs/performance.md start from google/bert_uncased_L-2_H-128_A-2, with the defaults, and SST-2 is
timed with --epochs 1. ModernBERT-base had one epoch on every sixth STS-B pair in batches of 16, and was
scored on every fifth dev pair. GoEmotions was scored with --test goemotions/test.tsv.gz after:

    bert-jax finetune --task multilabel --init google/bert_uncased_L-2_H-128_A-2 --epochs 1 --seeds 3 \\
        --train goemotions/train.tsv.gz --dev goemotions/dev.tsv.gz --out runs/emotions \\
        --batch-size 64 --lr 1e-3 --set data.seq_len=64 text.skip_bad_records=true
"""

import argparse
import time

import numpy as np
import torch
import transformers

import bert_jax
from bert_jax.data.labelled.examples import by_example
from bert_jax.model.compute import ComputeConfig
from bert_jax.run_folder.folder import runs_in
from bert_jax.run_folder.metrics import read_metrics
from bert_jax.runs.finetuning import dataset_for
from bert_jax.storage.files import as_path
from bert_jax.tasks.parts.data import Split
from bert_jax.tasks.task import model_of, task_named
from bert_jax.training.schedule import learning_rate_schedule

PADDED_TOKENS = 2048  # A larger batch is computed in parts of like length, which spares transformers padding.


def parts(chunks):
    """The indices of the chunks in each part."""
    order = sorted(range(len(chunks)), key=lambda index: -len(chunks[index].ids))
    while order:
        count = max(PADDED_TOKENS // len(chunks[order[0]].ids), 1)
        yield order[:count]
        order = order[count:]


def padded(rows, fill=0):
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row).long() for row in rows], True, fill)


def inputs_of(model, chunks):
    inputs = {
        "input_ids": padded([chunk.ids for chunk in chunks]),
        "attention_mask": padded([np.ones_like(chunk.ids) for chunk in chunks]),
    }
    if getattr(model.config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = padded([np.arange(len(chunk.ids)) >= chunk.second for chunk in chunks])
    return inputs


def labels_of(dataset, chunks):
    """With the number of terms in their loss."""
    task_model = dataset.model
    if task_model.head_kind == "token":
        labels = padded([chunk.label for chunk in chunks], -1)
        return {"labels": labels.where(labels >= 0, -100)}, int((labels >= 0).sum())
    labels = torch.tensor(np.array([chunk.label for chunk in chunks], dataset.data.label_format.dtype))
    labels = labels if labels.is_floating_point() else labels.long()
    if task_model.head_kind == "span":
        return {"start_positions": labels[:, 0], "end_positions": labels[:, 1]}, len(chunks)
    return {"labels": labels}, len(chunks)


@torch.no_grad()
def outputs_of(model, task_model, chunks):
    results = {}
    for part in parts(chunks):
        outputs = model(**inputs_of(model, [chunks[index] for index in part]))
        logits = torch.stack(list(outputs.values()), -1) if task_model.head_kind == "span" else outputs.logits
        for index, row in zip(part, logits.numpy(), strict=True):
            results[index] = row[: len(chunks[index].ids)] if task_model.per_token else row
    return [results[index] for index in range(len(chunks))]


def predictions_of(model, task_model, split):
    outputs = by_example(lambda chunks: outputs_of(model.eval(), task_model, chunks), split.chunks)
    return list(map(task_model.predict_for_scoring, split.examples, split.chunks, outputs))


def train(config, dataset):
    """Yields the model after each epoch."""
    task_model, chunks = dataset.model, dataset.train.all_chunks
    torch.manual_seed(config.seed)
    loader = getattr(transformers, f"AutoModel{task_model.hub.architecture}")
    model = loader.from_pretrained(
        config.init, num_labels=task_model.outputs, problem_type=task_model.hub.problem_type
    )
    loss = task_named(config.task.name).loss(dataset, config, ComputeConfig(), None)
    if (bias := loss.new_weights().get("head.output.bias")) is not None:
        list(model.parameters())[-1].data = torch.tensor(bias)
    groups = [
        {
            "params": [p for p in model.parameters() if (p.ndim > 1) == decays],
            "weight_decay": decays * config.train.weight_decay,
        }
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, eps=config.train.eps, fused=True)
    rates = iter(learning_rate_schedule(config)(np.arange(config.train.steps)).tolist())
    for _ in range(config.task.epochs):
        model.train()
        for members in torch.randperm(len(chunks)).split(config.train.batch_size):
            batch = [chunks[index] for index in members]
            total = labels_of(dataset, batch)[1]
            for part in ([batch[index] for index in indices] for indices in parts(batch)):
                labels, count = labels_of(dataset, part)
                (model(**inputs_of(model, part), **labels).loss * count / total).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), config.train.clip_norm)
            groups[0]["lr"] = groups[1]["lr"] = next(rates)
            optimizer.step()
            optimizer.zero_grad()
        yield model


def prefixed(prefix, scores, task):
    return {f"{prefix} {name}": scores[name] for name in task_named(task).evaluator.metrics if name in scores}


def in_transformers(config, test_file):
    """The best epoch's scores, and the seconds that training and scoring the dev set took."""
    start, task, results = bert_jax.load_model(config.init), config.task.name, []
    dataset = dataset_for(config, start, *config.data.paths, *config.data.eval_paths)
    examples = dataset.data.read(config, test_file) if test_file else []
    test, started = Split(examples, dataset.data.chunks(examples)), time.time()
    for model in train(config, dataset):
        scores, fields = dataset.dev_scores(predictions_of(model, dataset.model, dataset.dev))
        results.append(prefixed("dev", scores, task))
        if examples:
            paused = time.time()
            head = dataset.model.head.tuned({f"eval_{name}": x for name, x in scores.items()}, fields)
            scores = dataset.evaluator_for(head, examples)(predictions_of(model, model_of(head), test))
            results[-1] |= prefixed("test", scores, task)
            started += time.time() - paused
    best = max(results, key=lambda scores: scores[f"dev {dataset.metric}"])
    return best | {"seconds": time.time() - started}


def ours(folder, test_file):
    model = bert_jax.load_model(folder.path)
    task, dev = model.head.task, {k.removeprefix("eval_"): x for k, x in model.history["scores"].items()}
    test = prefixed("test", bert_jax.evaluate(model, test_file), task) if test_file else {}
    seconds = read_metrics(folder.path)[-1]["time"] - folder.metadata().starts[0].time  # Compiling included.
    return prefixed("dev", dev, task) | test | {"seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--test", metavar="FILE", help="labelled examples on which to score each best epoch")
    arguments = parser.parse_args()
    folders = runs_in(as_path(arguments.run))
    sides = {
        "transformers": [in_transformers(folder.config(), arguments.test) for folder in folders],
        "bert-jax": [ours(folder, arguments.test) for folder in folders],
    }
    for key in sides["bert-jax"][0]:
        for name, runs in sides.items():
            values = [run[key] for run in runs]
            spread = f" ± {np.std(values, ddof=1):.2g}" if len(values) > 1 else ""
            print(f"{key:18} {name:13} {np.mean(values):.4g}{spread}")


if __name__ == "__main__":
    main()
