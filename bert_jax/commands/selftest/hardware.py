"""Checks of the hosts, the links between devices, and the attention backends."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bert_jax.commands.selftest.check import Check
from bert_jax.distributed import hosts
from bert_jax.distributed.sharding import place
from bert_jax.model.kernel_check import check_backends
from bert_jax.version import __version__

_COLUMNS = 1024


def check_hosts(devices: Sequence[Any]) -> Check:
    local = {"bert-jax": __version__, "jax": jax.__version__, "devices": jax.local_device_count()}
    everyone = hosts.exchange(local)
    for host, other in enumerate(everyone):
        if other != everyone[0]:
            return Check("hosts", False, f"host 0 has {everyone[0]}, but host {host} has {other}")
    joined = sum(other["devices"] for other in everyone)
    detail = f"{len(everyone)} joined, with {joined} of {len(devices)} devices"
    return Check("hosts", joined == len(devices), detail)


def check_collectives(devices: Sequence[Any]) -> Check:
    """The values are small whole numbers, whose sums are exact in any order."""
    count, axis = len(devices), "devices"
    mesh, rows = Mesh(np.array(devices), (axis,)), PartitionSpec(axis)
    values = np.random.default_rng(0).integers(100, size=(count, _COLUMNS)).astype(np.float32)
    total, ring = values.sum(0), [(n, (n + 1) % count) for n in range(count)]
    scales = np.arange(count, dtype=np.float32)[:, None] % 7 + 1  # So that rows in the wrong order show.

    def on_device(row: jax.Array) -> dict[str, jax.Array]:
        return {
            "all-reduce": jax.lax.psum(row, axis),
            "all-gather": (jax.lax.all_gather(row, axis, tiled=True) * scales).sum(0, keepdims=True),
            "reduce-scatter": jax.lax.psum_scatter(row * scales, axis, tiled=True),
            "permute": jax.lax.ppermute(row, axis, ring),
        }

    expected = {
        "all-reduce": np.broadcast_to(total, values.shape),
        "all-gather": np.broadcast_to((values * scales).sum(0), values.shape),
        "reduce-scatter": total * scales,
        "permute": np.roll(values, 1, axis=0),
    }
    run = jax.jit(jax.shard_map(on_device, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False))
    for name, result in run(place(values, NamedSharding(mesh, rows))).items():
        for shard in result.addressable_shards:
            if not np.array_equal(shard.data, expected[name][shard.index]):
                return Check("collectives", False, f"{name} gives wrong values on {shard.device}")
    return Check("collectives", True, f"{', '.join(expected)}: exact")


def check_attention() -> list[Check]:
    return [
        Check(
            f"attention {found.backend} {found.dtype}",
            found.ok,
            f"output and gradients are {found.error:.1e} off float32; limit {found.tolerance:.0e}",
        )
        for found in check_backends()
    ]
