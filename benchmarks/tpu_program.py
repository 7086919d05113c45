"""The TPU compiler's estimates for one training step of 8,192 tokens a chip. Nothing runs.

    python benchmarks/tpu_program.py bert-base:v5e-4:128 modern-base:v5e-4:512 [--set key=value ...]

Prints the figures of the table in docs/performance.md, where `bert-base` has the paper's dropout on.
"""

import argparse
import collections
import re

import bert_jax
from bert_jax.tpu.catalogue import parse_slice
from bert_jax.tpu.planner.compiler import Compiler
from bert_jax.tpu.planner.hlo import Program

TOKENS_ON_A_CHIP = 8192
PARTS = ("optimizer", "mlm_loss", "attention", "feed_forward", "embeddings")


def cycles_by_part(program: Program) -> collections.Counter:
    """A fusion counts under the named scope of its main operation."""
    cycles = collections.Counter()
    for instruction, times in program.executed:
        origin = "".join(re.findall(r'op_name="([^"]*)"', instruction.text))
        cycles[next((part for part in PARTS if part in origin), "other")] += times * instruction.cycles
    return cycles


def describe(preset: str, tpu: str, seq_len: int, overrides: list[str]) -> list[str]:
    hardware, config = parse_slice(tpu), bert_jax.load_config(preset, overrides)
    shape = {"data.seq_len": seq_len, "train.batch_size": hardware.chips * TOKENS_ON_A_CHIP // seq_len}
    config = bert_jax.load_config(config, shape | {"model.vocab_size": config.tokenizer.vocab_size})
    train_step, compiled = Compiler(hardware).first_phase(config)
    program = Program(compiled.as_text())
    cycles, reduced = program.estimated_cycles(), program.collective_bytes()["all-reduce"]
    return [
        f"`{preset}`",
        tpu,
        str(seq_len),
        train_step.loss_def.compute.attention_backend(train_step.config.model, seq_len).name,
        f"{compiled.memory_analysis().peak_memory_in_bytes / 2**30:.2f}",
        f"{cycles / 1e6:.1f}",
        f"{reduced / 1e6:.0f} ({reduced / train_step.loss_def.model_def.size:.2f})",
        "yes" if program.holds_scores(seq_len) else "no",
        ", ".join(f"{part} {n / cycles:.0%}" for part, n in cycles_by_part(program).most_common()),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", metavar="PRESET:TPU:LENGTH")
    parser.add_argument("--set", nargs="+", default=[])
    arguments = parser.parse_args()
    print(
        "| Preset | Slice | Length | Attention | GiB | M cycles | MB summed (B a weight) | Scores | Parts |"
    )
    for case in arguments.cases:
        preset, tpu, seq_len = case.split(":")
        print("|", " | ".join(describe(preset, tpu, int(seq_len), arguments.set)), "|", flush=True)


if __name__ == "__main__":
    main()
