"""A run's phases, resolved to steps."""

import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, pairwise

from bert_jax.config.sections import MOST_STEPS, Config
from bert_jax.errors import InputError


@dataclass(frozen=True)
class Stage:
    """Steps `start` to `stop`, which share one batch shape and so one compiled program."""

    index: int
    start: int
    stop: int
    seq_len: int
    batch_size: int


def phase_starts(config: Config) -> list[int]:
    """The first step of each phase, the implicit first one included."""
    steps = config.train.steps
    later = [phase.first_step(steps) for phase in config.train.phases]
    if later != sorted(later):
        raise InputError(f"train.phases start at steps {later}. List them in the order in which they run.")
    return [0, *(min(start, steps) for start in later)]


def phase_shapes(config: Config) -> list[tuple[int, int]]:
    """The row length and the batch size of each phase, the implicit first one included."""
    later = [(phase.seq_len, phase.batch_size or config.train.batch_size) for phase in config.train.phases]
    return [(config.data.seq_len, config.train.batch_size), *later]


def stages(config: Config) -> list[Stage]:
    """The phases that have at least one step."""
    shapes, bounds = phase_shapes(config), [*phase_starts(config), config.train.steps]
    every = [Stage(index, bounds[index], bounds[index + 1], *shape) for index, shape in enumerate(shapes)]
    return [stage for stage in every if stage.start < stage.stop]


def steps_reaching(config: Config, costs: Iterable[float], total: float) -> int:
    """The fewest steps whose costs add up to `total`, or more than MOST_STEPS. Each phase has one cost."""
    costs = list(costs)

    def cost_of(steps: int) -> float:
        # Phases that start at a step and at a share may be out of order at the lengths that are only tried.
        starts = accumulate([0, *(min(p.first_step(steps), steps) for p in config.train.phases), steps], max)
        return round(sum((b - a) * x for (a, b), x in zip(pairwise(starts), costs, strict=True)), 12)

    return bisect.bisect_left(range(MOST_STEPS + 1), total, 1, key=cost_of)
