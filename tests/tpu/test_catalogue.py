import importlib.util
import math

import pytest

from bert_jax.errors import InputError
from bert_jax.tpu.catalogue import parse_slice
from tests.fakes.network import offline


@pytest.mark.parametrize(
    ("typed", "name", "chips", "devices", "hosts", "topology"),
    [
        ("v4-8", "v4-8", 4, 4, 1, "2x2x1"),
        ("v4-4096", "v4-4096", 2048, 2048, 512, "8x16x16"),
        ("v5e-1", "v5litepod-1", 1, 1, 1, "1x1"),
        ("V5E-8", "v5litepod-8", 8, 8, 1, "2x4"),
        ("v5litepod-16", "v5litepod-16", 16, 16, 4, "4x4"),
        ("v5p-128", "v5p-128", 64, 64, 16, "4x4x4"),
        ("v5p-768", "v5p-768", 384, 384, 96, "4x8x12"),
        ("v5p-12288", "v5p-12288", 6144, 6144, 1536, "16x16x24"),
        ("v6e-256", "v6e-256", 256, 256, 64, "16x16"),
        ("tpu7x-32", "tpu7x-32", 16, 32, 4, "2x2x4"),
    ],
)
def test_known_slices(typed, name, chips, devices, hosts, topology):
    found = parse_slice(typed)
    assert (found.name, found.chips, found.devices, found.hosts) == (name, chips, devices, hosts)
    assert found.topology == topology
    assert math.prod(found.chips_per_host_bounds) * hosts == chips
    assert parse_slice(found.name) == found


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("v5e-12", "Use v5e-8 or v5e-16"),
        ("v5p-4", "Use v5p-8."),
        ("v6e-512", "Use v6e-256."),
        ("v4-200", "Use v4-128 or v4-256"),
        ("v3-8", "v4, v5e, v5p, v6e, tpu7x"),
        ("v5e", "such as v5e-16"),
        ("", "such as v5e-16"),
    ],
)
def test_other_names_get_advice(typed, advice):
    with pytest.raises(InputError, match=advice):
        parse_slice(typed)


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason="needs the tpu extra")
@offline
def test_libtpu_agrees(monkeypatch):
    from jax.experimental.topologies import get_topology_desc

    monkeypatch.setenv("TPU_ACCELERATOR_TYPE", "v5litepod-4")
    monkeypatch.setenv("TPU_WORKER_HOSTNAMES", "localhost")
    monkeypatch.setenv("ALLOW_MULTIPLE_LIBTPU_LOAD", "1")
    for name in ("v4-8", "v4-384", "v5e-1", "v5e-8", "v5e-128", "v5p-64", "v6e-4", "v6e-256", "tpu7x-128"):
        expected = parse_slice(name)
        devices = get_topology_desc(
            platform="tpu",
            topology_name=expected.compiler_topology,
            chip_config_name=expected.chip_config_name,
            chips_per_host_bounds=expected.chips_per_host_bounds,
            wrap=expected.wrap,
        ).devices
        assert len(devices) == expected.devices
        assert len({device.process_index for device in devices}) == expected.hosts
        assert devices[0].device_memory_bytes_limit == pytest.approx(expected.hbm_bytes_per_device, rel=0.05)
