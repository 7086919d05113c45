"""What a run has recorded, as series."""

from typing import Any

from bert_jax.checkpoint import list_steps
from bert_jax.interop.caveats import HELD_OUT_NOTE, against_init
from bert_jax.interop.privacy import public_settings
from bert_jax.run_folder.folder import RunFolder
from bert_jax.run_folder.metrics import read_metrics
from bert_jax.storage.files import read_json
from bert_jax.tasks.task import task_named

Series = list[tuple[int, float]]


class History:
    def __init__(self, name: str, folder: RunFolder) -> None:
        self.name, self.folder = name, folder
        self.metadata, self.config, self.lines = folder.metadata(), folder.config(), read_metrics(folder.path)
        self.step: int = self.lines[-1]["step"] if self.lines else 0
        self.last_step = self.metadata.stopped_at or self.config.train.steps
        self.dev_set, self.outcome = folder.dev_set(), folder.outcome(self.step)
        self.restarts = [start.step for start in self.metadata.starts[1:]]
        self.metric = f"{self.config.objective.token_head}_loss"  # The held-out score that matters most.
        if head := self.metadata.head:
            self.metric = folder.metric(task_named(head.task).evaluator.for_head(head, []).metrics)

    @property
    def is_finished(self) -> bool:
        return self.step >= self.last_step

    @property
    def has_checkpoint(self) -> bool:
        return bool(list_steps(self.folder.checkpoints) or list_steps(self.folder.best))

    @property
    def picks_best(self) -> bool:
        """Whether its model is the epoch with the best score, and not the last step."""
        return self.metadata.head is not None and (self.dev_set is None or self.dev_set.chooses)

    @property
    def settings(self) -> dict[str, Any]:
        """Its config, with no local path."""
        return dict(public_settings(self.config.model_dump(mode="json"), self.metadata.hub_names))

    @property
    def last_scores(self) -> dict[str, Any]:
        return next((line for line in reversed(self.lines) if "eval_loss" in line), {})

    @property
    def note(self) -> str:
        """Which set its scores come from and what that chose, and how it compares with its `init`."""
        if self.dev_set:
            return self.dev_set.note
        unscored = "" if self.outcome else self.metadata.init_unscored
        compared = against_init(self.config, self.last_scores, unscored)
        return " ".join(filter(None, [HELD_OUT_NOTE, compared]))

    def series(self, key: str) -> Series:
        """Each step and value, apart from values that were not finite."""
        return [(line["step"], line[key]) for line in self.lines if line.get(key) is not None]

    def values(self, key: str) -> list[float]:
        return [value for _, value in self.series(key)]

    def breakdown(self) -> dict[str, Any]:
        """The best epoch's `step`, `errors` and scores by class. Empty where the run has stored none."""
        stored = read_json(self.folder.breakdown_file) if self.folder.breakdown_file.exists() else {}
        return stored if [stored.get("step")] == list_steps(self.folder.best)[-1:] else {}

    def scores_at(self, step: int) -> dict[str, tuple[float, float]]:
        """Each held-out score that has a baseline, paired with that baseline."""
        line = next((x for x in self.lines if x["step"] == step), {})
        names = [key.removeprefix("eval_baseline_") for key in line if key.startswith("eval_baseline_")]
        return {n: (line[f"eval_{n}"], line[f"eval_baseline_{n}"]) for n in names}

    @property
    def score(self) -> float | None:
        """The score of the run's model: the best epoch's if the dev set picks one, or else the last."""
        scores = self.values(f"eval_{self.metric}")
        return (max(scores) if self.picks_best else scores[-1]) if scores else None

    @property
    def baseline(self) -> float | None:
        values = self.values(f"eval_baseline_{self.metric}") or self.values("eval_unigram_loss")
        return values[0] if values else None
