"""What a run has recorded, as series."""

from dataclasses import dataclass
from typing import Any

from bert_jax.config import Config
from bert_jax.downstream import problem_for
from bert_jax.metrics import read_metrics
from bert_jax.run_folder import RunFacts, RunFolder
from bert_jax.tokenization import load_tokenizer

Series = list[tuple[int, float]]


@dataclass(frozen=True)
class History:
    name: str
    folder: RunFolder
    config: Config
    facts: RunFacts
    lines: list[dict[str, Any]]
    metric: str  # The held-out score that matters most.

    @classmethod
    def read(cls, name: str, folder: RunFolder) -> "History":
        facts, config, metric = folder.facts(), folder.config(), "mlm_loss"
        if facts.head:
            problem = problem_for(facts.head, load_tokenizer(folder.tokenizer), config.data.seq_len)
            metric = config.task.metric or problem.metrics[0]
        return cls(name, folder, config, facts, read_metrics(folder.path), metric)

    def series(self, key: str) -> Series:
        """Without the values that were not finite."""
        return [(line["step"], line[key]) for line in self.lines if line.get(key) is not None]

    def values(self, key: str) -> list[float]:
        return [value for _, value in self.series(key)]

    @property
    def step(self) -> int:
        return self.lines[-1]["step"] if self.lines else 0

    @property
    def restarts(self) -> list[int]:
        return [start.step for start in self.facts.starts[1:]]

    @property
    def score(self) -> float | None:
        """Of the weights that stand for the run: the best epoch's, or the last."""
        scores = self.values(f"eval_{self.metric}")
        return (max(scores) if self.facts.head else scores[-1]) if scores else None

    @property
    def baseline(self) -> float | None:
        return next(
            iter(self.values(f"eval_baseline_{self.metric}") or self.values("eval_unigram_loss")), None
        )
