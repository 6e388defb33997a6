"""PTX from nvcc, run on the simulator."""

import ctypes
import functools
import math
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from ptx_runner import launch

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
HERE = Path(__file__).parent
each_chip = pytest.mark.parametrize("chip", [80, 90])


@functools.cache
def ptx_of(name, chip):
    with tempfile.NamedTemporaryFile(suffix=".ptx") as file:
        subprocess.run(
            ["nvcc", "-ptx", f"-arch=sm_{chip}", "-fmad=false", HERE / name, "-o", file.name], check=True
        )
        return Path(file.name).read_text()


@pytest.fixture(scope="module")
def on_host(tmp_path_factory):
    library = tmp_path_factory.mktemp("nvcc") / "portable.so"
    subprocess.run(
        [
            "nvcc",
            "-shared",
            "-arch=compute_80",
            "-Xcompiler=-fPIC,-ffp-contract=off",
            HERE / "portable.cu",
            "-o",
            library,
        ],
        check=True,
    )
    return ctypes.CDLL(library).on_host


def awkward_bits(rng, count):
    """Each is random bits, an f64 of a plain size, or an f32 that is plain, short or special."""
    plain = rng.standard_normal(count) * 2.0 ** rng.integers(-26, 18, count)
    f32 = plain.astype(np.float32).view(np.uint32)
    special = np.array([0, -0.0, np.inf, -np.inf, np.nan, 1e-42, 65520, 464, 2.5, 3.4e38], np.float32).view(
        np.uint32
    )
    kinds = [
        rng.integers(0, 2**64, count, np.uint64),
        plain.view(np.uint64),
        f32,
        f32 >> 12 << 12,
        rng.choice(special, count),
    ]
    return np.choose(rng.integers(0, len(kinds), count), [kind.astype(np.uint64) for kind in kinds])


@each_chip
def test_arithmetic_and_control_flow_match_the_host(on_host, chip):
    count = 4000
    inputs = awkward_bits(np.random.default_rng(chip), 3 * count)
    got, wanted = np.zeros((2, count, 160), np.uint64)
    on_host(ctypes.c_void_p(inputs.ctypes.data), ctypes.c_void_p(wanted.ctypes.data), count)
    launch(
        ptx_of("portable.cu", chip), "on_device", inputs, got, np.int32(count), chip=chip, grid=41, block=100
    )
    assert sorted(set(np.nonzero(got != wanted)[1].tolist())) == []


@each_chip
def test_cub_sorts_and_scans(chip):
    keys = np.random.default_rng(0).integers(-(10**6), 10**6, (3, 512), np.int32)
    wanted, sums = np.sort(keys), np.zeros_like(keys)
    launch(ptx_of("cooperative.cu", chip), "sort_and_scan", keys, sums, chip=chip, grid=3, block=128)
    np.testing.assert_array_equal(keys, wanted)
    np.testing.assert_array_equal(sums, wanted.cumsum(1))


def lane_results(xs, t):
    def signed(value, bits):
        return value - (value >> (bits - 1) << bits)

    x, lane, warp = xs[t], t % 32, xs[t // 32 * 32 :][:32]
    octets, third = (x | (~x % 2**32) << 32).to_bytes(8, "little"), x % 1000 * float(np.float32(1 / 3)) + 0.5
    return [
        sum(xs[xs[t ^ 5] % 50 >> i] for i in range((xs[t ^ 5] % 50).bit_length())),
        xs[t - 3] if t % 8 >= 3 else x,
        xs[t + 3] if t % 16 < 13 else x,
        xs[t // 4 * 4 + 1],
        sum((y & 1) << i for i, y in enumerate(warp)),
        sum((y % 3 == x % 3) << i for i, y in enumerate(warp)),
        sum(warp[:16]) if lane < 16 else max(signed(y, 32) for y in warp[16:]),
        sum(y >> 1 & 1 for y in xs),
        int(f"{x:032b}"[::-1], 2),
        x.bit_count() + 100 * (32 - (x >> 9).bit_length()) + 10000 * (x & -x).bit_length(),
        int.from_bytes(bytes(octets[i] for i in (2, 7, 1, 4)), "little"),
        ~x << 7 | x >> 25,
        5 + sum(signed(octets[i], 8) * w for i, w in enumerate((-2, 2, -1, 1))),
        x * x >> 32,
        (2, 3, 5, 7)[x % 4] + (x // 4 % 4) ** 2,
        int(np.float32(third).view(np.uint32)) + (float(np.float32(third)) < third),
    ]


@each_chip
def test_lanes_exchange_values_after_a_divergent_loop(chip):
    xs = np.random.default_rng(0).integers(0, 2**32, 64, np.uint32)
    out, histogram = np.zeros((64, 16), np.uint32), np.zeros(8, np.uint32)
    launch(ptx_of("cooperative.cu", chip), "lanes", xs, out, histogram, chip=chip, block=64)
    assert out.tolist() == [[value % 2**32 for value in lane_results(xs.tolist(), t)] for t in range(64)]
    np.testing.assert_array_equal(histogram, np.bincount(xs % 8))


def test_library_functions():
    x = np.random.default_rng(0).standard_normal(256).astype(np.float32) * 3
    out, wide = np.zeros((9, 256), np.float32), np.zeros((5, 256))
    launch(ptx_of("cooperative.cu", 90), "functions", x, out, wide, block=256)
    y, large = x.astype(np.float64), (x * np.float32(1e6)).astype(np.float64)
    wanted = [
        np.exp(y),
        np.log(abs(y)),
        np.sin(large),
        np.tanh(y),
        [math.erf(v) for v in y],
        2.5**y,
        np.exp(y),
        abs(y) ** -0.5,
        3 / y,
    ]
    np.testing.assert_allclose(out, wanted, rtol=1e-6)
    np.testing.assert_allclose(
        wide, [np.exp(y), np.log(abs(y)), np.cos(y * 1e15), np.arctan(y), np.cbrt(y)], rtol=1e-15
    )


@each_chip
def test_copies_complete_on_a_barrier(chip):
    data, out = np.arange(256, dtype=np.int32).reshape(64, 4), np.zeros((64, 4), np.int32)
    launch(ptx_of("cooperative.cu", chip), "staged_reverse", data, out, chip=chip, block=64)
    np.testing.assert_array_equal(out, data[::-1])


def test_a_short_copy_ends_in_zeros():
    data, out = np.arange(1, 65, dtype=np.int16).reshape(8, 8), np.zeros((8, 8), np.int16)
    launch(ptx_of("cooperative.cu", 80), "short_copies", data, out, chip=80, block=8)
    np.testing.assert_array_equal(out, np.where(np.arange(8) + np.arange(8)[:, None] < 8, data, 0))


def test_blocks_of_a_cluster_read_each_other():
    data = np.arange(256, dtype=np.int32).reshape(2, 4, 32)
    wanted = np.roll(data, -1, axis=1)
    launch(ptx_of("cooperative.cu", 90), "rotate_in_cluster", data, grid=8, cluster=4)
    np.testing.assert_array_equal(data, wanted)
