"""The memory model's estimate beside the TPU compiler's figure, as rows of a table.

python benchmarks/plan_table.py bert-base:v5e-16 bert-large:v5p-128
"""

import sys

import bert_jax
from bert_jax.tpu.planner.estimate import estimate


def gibibytes(plan: dict) -> str:
    return " / ".join(f"{phase['hbm_bytes_per_device'] / 2**30:.2f}" for phase in plan["phases"])


def main() -> None:
    for request in sys.argv[1:]:
        preset, tpu = request.split(":")
        plan = bert_jax.plan(preset, tpu)
        phases = plan["phases"]
        cells = [
            f"`{preset}`, length " + " / ".join(str(phase["seq_len"]) for phase in phases),
            tpu,
            " / ".join(f"{p['batch_size'] * p['seq_len'] // plan['devices']:,}" for p in phases),
            gibibytes(plan) if plan["method"] == "compiler" else "needs libtpu",
            gibibytes(estimate(bert_jax.load_config(preset), tpu)),
        ]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
