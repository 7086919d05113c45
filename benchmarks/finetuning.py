"""Does a finished `bert-jax finetune` run again in transformers, and compares the scores and the times.

    python benchmarks/finetuning.py RUN

transformers gets the same model, windows, rates and number of examples in an update, with its own shuffle,
dynamic padding and fused AdamW. Our scorer judges both. The times compare only if both sides ran alone.
"""

import argparse
import time

import numpy as np
import torch
import transformers

import bert_jax
from bert_jax.inference.predictions import predictions_from
from bert_jax.inference.session import by_example
from bert_jax.metrics import read_metrics
from bert_jax.run_folder import RunFolder
from bert_jax.runs.finetuning.dataset import read_dataset
from bert_jax.training.schedule import learning_rate_schedule

LOADERS = {
    "classify": transformers.AutoModelForSequenceClassification,
    "qa": transformers.AutoModelForQuestionAnswering,
    "tag": transformers.AutoModelForTokenClassification,
}
PADDED_TOKENS = 2048  # A larger batch is computed in parts of like length, which spares transformers padding.


def parts(windows):
    """The indices of the windows in each part."""
    order = sorted(range(len(windows)), key=lambda index: -len(windows[index].ids))
    while order:
        count = max(PADDED_TOKENS // len(windows[order[0]].ids), 1)
        yield order[:count]
        order = order[count:]


def padded(rows, fill=0):
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row).long() for row in rows], True, fill)


def inputs_of(windows):
    return {
        "input_ids": padded([window.ids for window in windows]),
        "attention_mask": padded([np.ones_like(window.ids) for window in windows]),
        "token_type_ids": padded([np.arange(len(window.ids)) >= window.second for window in windows]),
    }


def labels_of(task, windows):
    """With the number of terms in their loss."""
    if task == "tag":
        labels = padded([window.label for window in windows], -1)
        return {"labels": labels.where(labels >= 0, -100)}, int((labels >= 0).sum())
    labels = torch.tensor([window.label for window in windows])
    named = (
        {"start_positions": labels[:, 0], "end_positions": labels[:, 1]}
        if task == "qa"
        else {"labels": labels}
    )
    return named, len(windows)


@torch.no_grad()
def outputs_of(model, task, windows):
    results = {}
    for part in parts(windows):
        outputs = model(**inputs_of([windows[index] for index in part]))
        logits = torch.stack(list(outputs.values()), -1) if task == "qa" else outputs.logits
        for index, row in zip(part, logits.numpy(), strict=True):
            results[index] = row if task == "classify" else row[: len(windows[index].ids)]
    return [results[index] for index in range(len(windows))]


def train(config, dataset):
    """Yields each epoch's score."""
    task, problem, dev, windows = config.task.name, dataset.problem, dataset.dev, dataset.train.all_windows
    torch.manual_seed(config.seed)
    model = LOADERS[task].from_pretrained(config.init, num_labels=problem.head.outputs)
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
        for members in torch.randperm(len(windows)).split(config.train.batch_size):
            batch = [windows[index] for index in members]
            total = labels_of(task, batch)[1]
            for part in ([batch[index] for index in indices] for indices in parts(batch)):
                labels, count = labels_of(task, part)
                (model(**inputs_of(part), **labels).loss * count / total).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), config.train.clip_norm)
            groups[0]["lr"] = groups[1]["lr"] = next(rates)
            optimizer.step()
            optimizer.zero_grad()
        outputs = by_example(lambda some: outputs_of(model.eval(), task, some), dev.windows)
        predictions = predictions_from(problem, dev.examples, dev.windows, outputs)
        yield problem.score(dev.examples, predictions)[dataset.metric]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    folder = RunFolder(parser.parse_args().run)
    config, lines = folder.config(), read_metrics(folder.path)
    dataset = read_dataset(
        config, bert_jax.load_model(config.init), *config.data.paths, *config.data.eval_paths
    )
    started = time.time()
    theirs = list(train(config, dataset)), time.time() - started
    scores = [line[f"eval_{dataset.metric}"] for line in lines if "eval_loss" in line]
    ours = scores, lines[-1]["time"] - folder.facts().starts[0].time  # Compiling included.
    for name, (scores, seconds) in {"bert-jax": ours, "transformers": theirs}.items():
        each = ", ".join(f"{score:.4f}" for score in scores)
        print(
            f"{name:13} best {dataset.metric} {max(scores):.4f} ({each}), "
            f"{seconds / len(scores):.0f} s an epoch"
        )
    print(f"Ours is {theirs[1] / ours[1]:.2f} times as fast.")


if __name__ == "__main__":
    main()
