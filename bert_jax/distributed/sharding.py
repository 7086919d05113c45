"""The mesh, and the one table that maps logical axes onto it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from bert_jax.distributed.devices import compiler_options
from bert_jax.sizing.layout import Layout

MESH_AXES = ("slice", "data", "fsdp", "tensor")
RULES: dict[str, tuple[str, ...]] = {
    # A batch's rows go first to replicas, each with a copy of the weights, and then within each one.
    "batch": ("slice", "data", "fsdp"),
    "replica": ("slice", "data"),
    "rows": ("fsdp",),
    "device": MESH_AXES,
    # Weights.
    "embed": ("fsdp",),
    "heads": ("tensor",),
    "mlp": ("tensor",),
}


def build_mesh(layout: Layout, devices: Sequence[Any]) -> Mesh:
    """Slices go outermost, so that only the sum of the gradients crosses the network between them."""
    shape = (1, layout.data, layout.fsdp, layout.tensor)
    if layout.slices > 1:
        grid = mesh_utils.create_hybrid_device_mesh(
            shape, (layout.slices, 1, 1, 1), devices, allow_split_physical_axes=True
        )
    else:
        grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    return Mesh(grid, MESH_AXES, axis_types=(AxisType.Auto,) * len(MESH_AXES))


def spec(*axes: str | None) -> PartitionSpec:
    """Logical axes that the table does not name are not split."""
    return PartitionSpec(*(RULES.get(axis) if axis else None for axis in axes))


def sharding(mesh: Mesh, *axes: str | None) -> NamedSharding:
    return NamedSharding(mesh, spec(*axes))


def parts(mesh: Mesh, axis: str) -> int:
    """The number of pieces that a logical axis is cut into."""
    return math.prod(mesh.shape[name] for name in RULES[axis])


def constrain(array: jax.Array, mesh: Mesh | None, *axes: str | None) -> jax.Array:
    if mesh is None or mesh.size == 1:
        return array
    return jax.lax.with_sharding_constraint(array, sharding(mesh, *axes))


def for_each_replica(function: Callable[[Any], Any], mesh: Mesh) -> Callable[[Any], Any]:
    """Runs `function` on each replica's rows. The results gain a leading replica axis."""
    replicas = parts(mesh, "replica")

    def run(rows: Any) -> Any:
        if replicas == 1:
            return jax.tree.map(lambda x: x[None], function(rows))
        split = jax.tree.map(
            lambda x: constrain(x.reshape(replicas, -1, *x.shape[1:]), mesh, "replica", "rows"), rows
        )
        return jax.vmap(function, spmd_axis_name=RULES["replica"])(split)

    return run


def jit_over_batch(function: Callable[[Any, Any], Any], weights: Any, mesh: Mesh, platform: str) -> Any:
    """Compiles `function(params, batch)`, given the `weights`' shardings. All hosts get the result."""
    inputs, options = (weights, sharding(mesh, "batch")), compiler_options(platform)
    return jax.jit(function, in_shardings=inputs, out_shardings=sharding(mesh), compiler_options=options)


def place(arrays: Any, shardings: Any) -> Any:
    """Puts arrays that every host holds whole onto the devices."""
    return jax.tree.map(
        lambda x, to: jax.make_array_from_callback(x.shape, to, x.__getitem__), arrays, shardings
    )
