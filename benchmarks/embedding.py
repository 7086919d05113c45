"""Trains an embedding model on a BEIR folder, here and in sentence-transformers, and scores both.

    python benchmarks/embedding.py google/bert_uncased_L-2_H-128_A-2 scifact --out runs/embedding

Both get the same pairs, length, batch size, rates and dropout. sentence-transformers gets its own shuffle,
`MultipleNegativesRankingLoss` and fused AdamW, in a bare loop. Each time is that of training alone, with
our compiling. The times compare only if nothing else runs.

The reranker of docs/performance.md is the same model after `finetune --task rerank --epochs 2` at length 256.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

import bert_jax
from bert_jax.run_folder.folder import RunFolder
from bert_jax.run_folder.metrics import read_metrics
from bert_jax.runs.finetuning import dataset_for
from bert_jax.training.schedule import learning_rate_schedule

SIDES = "bert-jax", "sentence-transformers"


def train_theirs(config, out):
    start = bert_jax.load_model(config.init)
    pairs = [example.parts for example in dataset_for(config, start, *config.data.paths).train.examples]
    torch.manual_seed(config.seed)
    model = SentenceTransformer(config.init, device="cpu")
    model.max_seq_length = config.data.seq_len
    loss = MultipleNegativesRankingLoss(model.train(), scale=1 / config.task.temperature)
    groups = [
        {"params": [p for p in model.parameters() if (p.ndim > 1) == decays], "weight_decay": decay}
        for decays, decay in ((True, config.train.weight_decay), (False, 0))
    ]
    optimizer = torch.optim.AdamW(groups, eps=config.train.eps, fused=True)
    rates = iter(learning_rate_schedule(config)(np.arange(config.train.steps)).tolist())
    started = time.time()
    for _ in range(config.task.epochs):
        for members in torch.randperm(len(pairs)).tensor_split(config.train.steps // config.task.epochs):
            columns = zip(*(pairs[index] for index in members), strict=True)
            loss([model.preprocess(list(texts)) for texts in columns], None).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), config.train.clip_norm)
            groups[0]["lr"] = groups[1]["lr"] = next(rates)
            optimizer.step()
            optimizer.zero_grad()
    seconds = time.time() - started
    model.save(str(out))
    return seconds


def train_ours(arguments, seed, out):
    # Neither side picks an epoch.
    settings = {"data.seq_len": arguments.seq_len, "eval.every_steps": 10**6, "train.log_every": 1}
    bert_jax.finetune(
        "embed",
        arguments.model,
        train=arguments.collection,
        out=out,
        epochs=arguments.epochs,
        batch_size=arguments.batch_size,
        overrides=settings | {"seed": seed},
    )
    folder = RunFolder(out)
    before_scoring = [line for line in read_metrics(folder.path) if "eval_loss" not in line][-1]
    took = before_scoring["time"] - folder.metadata().starts[0].time
    return took * folder.config().train.steps / before_scoring["step"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("collection")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--seq-len", type=int, default=512)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    scores, seconds = defaultdict(list), defaultdict(list)
    for seed in range(arguments.seeds):
        ours, theirs = (arguments.out / f"{side}-{seed}" for side in SIDES)
        times = train_ours(arguments, seed, ours), train_theirs(RunFolder(ours).config(), theirs)
        for side, model, own in zip(SIDES, (ours, theirs), times, strict=True):
            scores[side].append(bert_jax.evaluate(model, arguments.collection)["ndcg_at_10"])
            seconds[side].append(own)
            print(f"{model.name:24} nDCG@10 {scores[side][-1]:.3f}  {own:.0f} s", flush=True)
    for side in SIDES:
        speed = sum(seconds[SIDES[1]]) / sum(seconds[side])
        print(f"{side:24} nDCG@10 {np.mean(scores[side]):.3f} on average  {speed:.2f}x")


if __name__ == "__main__":
    main()
