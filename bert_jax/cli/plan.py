"""`bert-jax plan`."""

import argparse
from typing import Any

import bert_jax
from bert_jax.cli.options import Commands, add_command, add_json, add_set, report


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "plan", _plan, "Compile a run for a TPU slice, without one, and size it up."
    )
    parser.add_argument("--config", required=True, metavar="NAME|FILE")
    parser.add_argument("--tpu", required=True, metavar="TYPE", help="such as v5e-16 or v5p-128")
    parser.add_argument("--slices", type=int, default=1, metavar="N")
    parser.add_argument("--steps", type=int, metavar="N")
    parser.add_argument(
        "--data",
        action="extend",
        nargs="+",
        default=[],
        metavar="CORPUS",
        help="a prepared corpus, for its vocabulary and the number of epochs",
    )
    add_set(parser)
    add_json(parser)


def _plan(arguments: argparse.Namespace) -> None:
    options = {key: value for key, value in vars(arguments).items() if key not in ("run", "json")}
    facts = bert_jax.plan(**options)
    report(arguments, facts, _describe(facts))


def _describe(plan: dict[str, Any]) -> str:
    verdict = "fits" if plan["fits"] else "does not fit"
    epochs = f"{plan['epochs']:.3g} epochs" if plan["epochs"] else "give a prepared --data for epochs"
    lines = [
        f"This run {verdict} on {plan['tpu']}: {_size(plan['hbm_bytes_per_device'])} of "
        f"{_size(plan['hbm_limit_bytes'])} on each of {plan['devices']} devices ({plan['hosts']} hosts).",
        "mesh        " + ", ".join(f"{axis} {size}" for axis, size in plan["mesh"].items()),
        f"model       {plan['parameters']:,} parameters with {plan['vocab_size']:,} tokens; "
        f"a checkpoint is {_size(plan['checkpoint_bytes'])}",
        f"work        {plan['tokens']:.3g} tokens ({epochs}), {plan['flops']:.3g} FLOPs",
        "time        an estimate: {:.3g} to {:.3g} hours, ".format(*plan["estimated_hours"])
        + "if the chips run at {:.0%} to {:.0%} of their peak and are never preempted".format(
            *plan["assumed_mfu"]
        ),
    ]
    for number, phase in enumerate(plan["phases"], 1):
        traffic = ", ".join(f"{kind} {_size(size)}" for kind, size in phase["collective_bytes"].items())
        lines += [
            f"phase {number}     {phase['steps']:,} steps of {phase['batch_size']:,} x {phase['seq_len']:,}, "
            f"{phase['microbatches']} microbatch(es), {phase['attention']} attention, "
            f"{_size(phase['hbm_bytes_per_device'])}",
            f"            collectives in a step, for each device: {traffic or 'none'}"
            if phase["fits"]
            else "            too large",
        ]
    if plan["fix"]:
        lines.append("\nIt fits with " + " ".join(f"--set {change}" for change in plan["fix"]))
    elif not plan["fits"]:
        lines.append(
            "\nNo speed or mesh setting that was tried makes it fit. Take a larger slice, or shorter rows."
        )
    return "\n".join(lines)


def _size(count: int) -> str:
    return f"{count / 2**30:.2f} GiB" if count >= 2**30 else f"{count / 2**20:.1f} MiB"
