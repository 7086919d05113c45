"""The training step as JAX would hand it to the TPU compiler, with no libtpu."""

import contextlib
import re
import tempfile
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import jax
import jax.extend
from jaxlib import _jax

from bert_jax.runs.train import build_train_step
from bert_jax.runs.trainer import Trainer
from bert_jax.sizing.layout import choose_layout
from bert_jax.tpu.planner.hlo import Program


class FakeTpu:
    """A CPU device that says it is a v5e chip, so that every `auto` setting is resolved as on a TPU."""

    platform, device_kind, core_on_chip, num_cores = "tpu", "TPU v5 lite", 0, 1

    def __init__(self, device, slices):
        self._device = device
        # Interleaved, so that a mesh that took the devices in order would mix the slices.
        chip, self.slice_index = divmod(device.id, slices)
        self.coords = chip % 2, chip // 2, 0

    def __getattr__(self, name):
        return getattr(self._device, name)


class LoweredStep:
    """One phase's step on four chips."""

    def __init__(self, config, teacher=None, slices=1, phase=-1, dataset=None):
        """With a `dataset`, it is a fine-tuning step."""
        self.config, devices = config, [FakeTpu(device, slices) for device in jax.devices()[:4]]
        if dataset:
            trainer = Trainer(config, dataset, devices)
            self.layout, self.train_step = trainer.layout, trainer.train_step
        else:
            self.layout = choose_layout(config, devices=4, slices=slices, memory_bytes=2**34, teacher=teacher)
            self.train_step = build_train_step(config, self.layout, devices, teacher=teacher)
        self.stage, self.microbatches = list(self.layout.microbatches.items())[phase]
        jit = jax.jit

        def exporting_jit(function, **options):
            """The step is the one function that is given shardings, and it is only ever lowered."""
            if "in_shardings" not in options:
                return jit(function, **options)
            return SimpleNamespace(lower=jax.export.export(jit(function, **options), platforms=["tpu"]))

        with mock.patch("jax.jit", exporting_jit):
            self.exported = self.train_step.lower(
                self.stage.batch_size, self.stage.seq_len, self.microbatches
            )
        self.stablehlo = self.exported.mlir_module()

    @cached_property
    def state_shardings(self):
        """Of the state as it goes in and as it comes out, each as text such as `[{}, {"fsdp"}]`."""
        state = jax.tree.structure(self.train_step.shardings)
        sides = re.search(r"public @main\((.*)\) -> \((.*)", self.stablehlo).groups()
        specs = (re.findall(r"#sdy\.sharding<@mesh, (.*?)>", side) for side in sides)
        return [jax.tree.unflatten(state, side[: state.num_leaves]) for side in specs]

    @cached_property
    def whole(self):
        """The program of all devices together."""
        computation = _jax.mlir.mlir_module_to_xla_computation(self.stablehlo)
        return Program(computation.get_hlo_module().to_string())

    @cached_property
    def partitioned(self):
        """One device's program, with its collectives.

        XLA's SPMD partitioner is shared by all platforms, so the CPU compiler runs it, and writes its result
        out before it comes to the TPU kernels and gives up.
        """
        options = jax.extend.backend.get_compile_options(num_replicas=1, num_partitions=4)
        options.executable_build_options.use_shardy_partitioner = True
        debug = options.executable_build_options.debug_options
        with tempfile.TemporaryDirectory() as folder:
            debug.xla_dump_to, debug.xla_dump_hlo_as_text = folder, True
            debug.xla_dump_hlo_pass_re = "spmd-partitioning"
            with contextlib.suppress(jax.errors.JaxRuntimeError):
                jax.extend.backend.get_backend().compile_and_load(self.stablehlo, jax.devices()[:4], options)
            (dump,) = Path(folder).glob("*.after_spmd-partitioning.*.txt")
            return Program(dump.read_text())
