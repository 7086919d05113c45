"""The learning rate as a function of the step."""

from typing import Any

import optax

from bert_jax.config import Config, TrainConfig
from bert_jax.config.stages import phase_starts


def learning_rate_schedule(config: Config) -> optax.Schedule:
    """One schedule over the whole run, begun again at each phase that sets its own learning rate."""
    train = config.train
    cycles = [(0, train.learning_rate, train.warmup)]
    for phase, start in zip(train.phases, phase_starts(config)[1:], strict=True):
        if phase.learning_rate is not None and start < train.steps:
            cycles.append(
                (start, phase.learning_rate, train.warmup if phase.warmup is None else phase.warmup)
            )
    stops = [start for start, _, _ in cycles[1:]] + [train.steps]
    schedules = [
        _cycle(train, stop - start, peak, warmup)
        for (start, peak, warmup), stop in zip(cycles, stops, strict=True)
    ]
    return optax.join_schedules(schedules, stops[:-1])


def layers_schedule(train: TrainConfig) -> optax.Schedule:
    """A factor on the rate of the layers. After `train.layers_wait`, they have a warm-up of their own."""
    wait, warm = round(train.layers_wait * train.steps), max(round(train.warmup * train.steps), 1)
    return optax.linear_schedule(0.0, 1.0, warm, wait - 1) if wait else optax.constant_schedule(1.0)


def _cycle(train: TrainConfig, steps: int, peak: float, warmup: float) -> optax.Schedule:
    """Neither the first update nor the last has a rate of zero."""
    warm = min(round(warmup * steps), max(steps - 1, 0))
    rest = max(steps - warm, 1)
    if train.schedule == "cosine":
        decay = optax.cosine_decay_schedule(peak, rest)
    else:
        falling = rest if train.schedule == "linear" else min(max(round(train.decay_share * steps), 1), rest)
        decay = optax.linear_schedule(peak, 0.0, falling, transition_begin=rest - falling)
    if train.schedule == "inverse_sqrt":
        cooldown = decay  # The 2017 paper averaged its last checkpoints. This does the same work.

        def decay(step: Any) -> Any:
            return cooldown(step) * (1 + step / max(warm, 1)) ** -0.5

    if not warm:
        return decay
    return optax.join_schedules([optax.linear_schedule(peak / (warm + 1), peak, warm), decay], [warm])
