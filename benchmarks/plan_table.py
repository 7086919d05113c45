"""Plans presets at full size with the TPU compiler, and prints the rows of the table in docs/scaling.md.

python benchmarks/plan_table.py bert-base:v5e-16 bert-large:v5p-128
"""

import sys

import bert_jax


def main() -> None:
    for request in sys.argv[1:]:
        preset, tpu = request.split(":")
        plan = bert_jax.plan(preset, tpu)
        phases = plan["phases"]
        cells = [
            f"`{preset}`",
            tpu,
            ", ".join(f"{axis} {size}" for axis, size in plan["mesh"].items() if size > 1),
            " / ".join(str(phase["microbatches"]) for phase in phases),
            " / ".join(f"{phase['hbm_bytes_per_device'] / 2**30:.1f}" for phase in phases)
            + f" of {plan['hbm_limit_bytes'] / 2**30:.1f}",
            " / ".join(f"{sum(phase['collective_bytes'].values()) / 2**30:.2f}" for phase in phases),
            "{:.1f} to {:.1f}".format(*plan["estimated_hours"]) if plan["fits"] else "does not fit",
        ]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
