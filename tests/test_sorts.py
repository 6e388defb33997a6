"""Sorts and selections of every size on a GPU: several lines to a block, a block to a line, the chip to a line."""

import os
import random

import numpy as np
import pytest
from conftest import numpy_type
from test_kernels import PLACES, dims, module

GPU = PLACES[1]
SEEDS = range(int(os.environ.get("HLOC_TEST_SEEDS", 12)))
TWO_KEYS = """less = compare(a, b), direction=LT  same = compare(a, b), direction=EQ
    then = compare(c, d), direction=GT  tie = and(same, then)  ROOT r = or(less, tie)"""


def draw(seed, element, shape):
    """Any bit patterns, NaNs among them, with many repeated."""
    generator, dtype = np.random.default_rng(seed), numpy_type(element)
    pool = generator.integers(
        0, 2 if element == "pred" else 256, (max(shape) // 2 + 1, dtype.itemsize), np.uint8
    )
    return pool.view(dtype)[generator.integers(0, len(pool), shape), 0]


def sort_module(element, payload, shape, axis, comparison):
    return module(
        f"""before {{ a = {element}[] parameter(0)  b = {element}[] parameter(1)  c = {payload}[] parameter(2)
          d = {payload}[] parameter(3)  {comparison} }}""",
        f"""x = {element}[{dims(shape)}] parameter(0)  y = {payload}[{dims(shape)}] parameter(1)
        ROOT z = sort(x, y), dimensions={{{axis}}}, is_stable=true, to_apply=before""",
    )


def assert_as_reference(hloc, text, inputs, device=GPU, options=()):
    wanted = hloc.run(text, *inputs, device="ref")
    for got, want in zip(hloc.run(text, *inputs, device=device, options=options), wanted, strict=True):
        assert got.tobytes() == want.tobytes()
    for kernel in hloc.report["kernels"] if device == "sim" else []:
        for key in ("bytes_read", "bytes_written"):
            counted = kernel["counted"][key]
            assert counted <= kernel[key] if kernel["bound"] else counted == kernel[key]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_sorts(hloc, seed):
    rng = random.Random(seed)
    length = rng.randint(*[(2, 33), (33, 300), (300, 4097), (4097, 20000)][seed % 4])
    lines = rng.randint(1, 3) if seed % 4 > 1 else 30000 // length + 270
    shape, axis = rng.choice([((lines, length), 1), ((length, lines), 0)])
    element = rng.choice(["f32", "bf16", "f64", "f8e4m3fn", "s32", "u8", "s16", "u64", "pred"])
    order = ", type=TOTALORDER" if "f" in element else ""
    comparison = f"ROOT r = compare(a, b), direction={rng.choice(['LT', 'GT'])}{order}"
    if not order and rng.random() < 0.5:
        comparison = TWO_KEYS
    payload = rng.choice(["s32", "u8", "s64"])
    inputs = draw(seed, element, shape), draw(seed + 1, payload, shape)
    text = sort_module(element, payload, shape, axis, comparison)
    assert_as_reference(hloc, text, inputs, options=["--target", "sm_80"] * (GPU == "sim" and seed % 3 == 0))


@pytest.mark.parametrize("device", PLACES)
@pytest.mark.parametrize(
    ("element", "comparison", "op"),
    [
        ("s16", "ROOT r = compare(a, b), direction=GT", "distribute("),
        ("u8", TWO_KEYS, "halves_are_sorted=true"),
    ],
)
def test_a_long_line_is_sorted_by_many_blocks(hloc, device, element, comparison, op):
    text = sort_module(element, "s32", (20011,), 0, comparison)
    dump = hloc("opt", hloc.module(text), "--target", "sm_90", "--stop-after", "split-sorts").stdout
    assert op in dump
    inputs = draw(0, element, (20011,)), draw(1, "s32", (20011,))
    wanted = hloc.run(text, *inputs, device="ref")
    for place in (device, "ref"):
        for got, want in zip(hloc.run(dump, *inputs, device=place), wanted, strict=True):
            np.testing.assert_array_equal(got, want)


def test_a_distribute_in_several_steps(hloc):
    text = sort_module("u8", "u8", (2, 9000), 1, "ROOT r = compare(a, b), direction=LT")
    dump = hloc("opt", hloc.module(text), "--target", "sm_90", "--stop-after", "tile").stdout
    assert "tile={1024}, threads={256}" in dump
    edited = dump.replace("tile={1024}, threads={256}", "tile={256}, threads={64}")
    assert_as_reference(hloc, edited, (draw(0, "u8", (2, 9000)), draw(1, "u8", (2, 9000))), device="sim")


def test_a_comparator_that_is_no_order_stays_in_bounds(hloc):
    text = sort_module("s32", "s32", (9000,), 0, "ROOT r = compare(a, d), direction=LT")
    x, y = draw(0, "s32", (9000,)), draw(1, "s32", (9000,))
    assert np.isin(hloc.run(text, x, y, device=GPU)[0], x).all()


@pytest.mark.parametrize(
    ("element", "shape", "k"),
    [
        ("f32", (700, 8), 2),
        ("bf16", (40, 256), 8),
        ("f64", (2, 3001), 70),
        ("f32", (2, 20000), 300),
        ("f32", (70003,), 50),
        ("s8", (2, 40000), 5),
        ("f32", (2, 5000), 1500),
    ],
)
def test_topk(hloc, element, shape, k):
    text = (
        f"x = {element}[{dims(shape)}] parameter(0)  ROOT y = topk(x), k={k}, largest={str(k != 5).lower()}"
    )
    assert_as_reference(hloc, text, [draw(0, element, shape)])
