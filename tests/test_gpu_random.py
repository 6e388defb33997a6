"""Random dots, convolutions and attentions on the simulator, against the interpreter.

Extents are drawn around the sizes at which a feed or a tile changes. HLOC_SEEDS=FROM:TO runs other seeds."""

import os
import random

import pytest
from test_gpu_products import attention, compare, dims, dot, mixed, with_tiling
from test_programs import tolerance

SEEDS = range(*map(int, os.environ.get("HLOC_SEEDS", "0:8").split(":")))
TYPES = [
    ("bf16", "bf16"),
    ("bf16", "f32"),
    ("f16", "f16"),
    ("f32", "f32"),
    ("s8", "s32"),
    ("f64", "f64"),
    ("s32", "s32"),
]
TILINGS = [
    "",
    "",
    "blocks=1",
    "blocks=1, tile={128,64,32}",
    "blocks=1, tile={64,32,64}, swapped=true, stages=2",
]


def listed(numbers):
    return "{" + ",".join(map(str, numbers)) + "}"


def shaped(rng, element, extents):
    order = list(reversed(range(len(extents))))
    if rng.random() < 0.5:
        rng.shuffle(order)
    return f"{element}{dims(*extents)}{listed(order)}"


def axis(rng, name, limit):
    """Named digits whose product is at most the limit."""
    digits = []
    for number in range(rng.choice([1, 1, 2, 3])):
        choices = [
            e
            for e in (2, 3, 8, 16, 17, 24, 32, 64, 70, 128, 136)
            if e <= limit and (number or e >= min(8, limit))
        ]
        if choices:
            digits.append((f"{name}{number}", rng.choice(choices)))
            limit //= digits[-1][1]
    return digits


def random_dot(rng):
    operand, result = rng.choice(TYPES)
    batch = axis(rng, "b", 3) if rng.random() < 0.4 else []
    m, n, k = axis(rng, "m", 200), axis(rng, "n", 200), axis(rng, "k", 260)
    sides = [rng.sample(batch + free + k, len(batch + free + k)) for free in (m, n)]
    out = [extent for _, extent in batch + [d for side in sides for d in side if d in m + n]]
    lines, attributes = [], []
    for number, (name, side) in enumerate(zip(("lhs", "rhs"), sides, strict=True)):
        extents = [extent for _, extent in side]
        margins = [rng.choice([0, 0, 0, 0, 1, 8]) for _ in side]
        whole = [extent + margin for extent, margin in zip(extents, margins, strict=True)]
        ranges = ",".join(f"[{margin}:{end}]" for margin, end in zip(margins, whole, strict=True))
        lines.append(f"p{number} = {shaped(rng, operand, whole)} parameter({number})")
        lines.append(f"{name} = slice(p{number}), slice={{{ranges}}}")
        attributes.append(f"{name}_batch_dims={listed(map(side.index, batch))}")
        attributes.append(f"{name}_contracting_dims={listed(map(side.index, k))}")
    lines.append(f"z = {result}{dims(*out)} dot(lhs, rhs), {', '.join(attributes)}")
    lines.append(f"r = {shaped(rng, result, out)} parameter(2)")
    return "\n".join([*lines, f"ROOT sum = {shaped(rng, result, out)} add(z, r)"])


def random_convolution(rng):
    operand, result = rng.choice(TYPES[:5])
    rank, groups = rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 2])
    by_batch, features, filters = (
        rng.random() < 0.3,
        rng.choice([3, 8, 32, 64, 64, 128]),
        rng.choice([8, 20, 64]),
    )
    fields, sizes, windows, outputs = {}, [], [], []
    for _ in range(rank):
        size, window, stride, spread = (
            rng.randint(5, 18 // rank),
            rng.randint(1, 3),
            rng.choice([1, 1, 2, 3]),
            rng.choice([1, 1, 2]),
        )
        gaps, low, high = rng.choice([1, 1, 1, 1, 2]), rng.randint(-1, 2), rng.randint(1, 3)
        chosen = {
            "size": window,
            "stride": stride,
            "pad": f"{low}_{high}",
            "lhs_dilate": gaps,
            "rhs_dilate": spread,
            "rhs_reversal": rng.randint(0, 1),
        }
        for key, value in chosen.items():
            fields.setdefault(key, []).append(str(value))
        sizes.append(size)
        windows.append(window)
        outputs.append(((size - 1) * gaps + low + high - (window - 1) * spread) // stride + 1)
    spatial = "012"[:rank]
    image = (2 * groups, *sizes, features) if by_batch else (2, *sizes, features * groups)
    return f"""
x = {operand}{dims(*image)} parameter(0)
y = {shaped(rng, operand, (*windows, features, filters * groups))} parameter(1)
ROOT z = {shaped(rng, result, (2, *outputs, filters * groups))} convolution(x, y),
  window={{{" ".join(f"{key}={'x'.join(values)}" for key, values in fields.items())}}},
  dim_labels=b{spatial}f_{spatial}io->b{spatial}f, {"batch" if by_batch else "feature"}_group_count={groups}"""


def random_attention(rng):
    operand = rng.choice(["bf16", "bf16", "f16", "f32"])
    queries, keys = (rng.choice([5, 16, 33, 64, 130, 200, 260]) for _ in range(2))
    depth, width = (rng.choice([6, 16, 40, 64, 80, 128]) for _ in range(2))
    mask = rng.choice([None, "causal", "window", "band", "length", "data"])
    fill = "-inf" if mask == "causal" else "-1e30"
    return attention(rng.randint(2, 3), queries, keys, depth, width, operand, mask, fill, rng.random() < 0.3)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("make", [random_dot, random_convolution, random_attention])
def test_random(hloc, make, seed):
    rng = random.Random(seed)
    text, target = make(rng), rng.choice(["sm_80", "sm_90", "sm_90"])
    planned = path = hloc.module(text)
    tiling = rng.choice(
        ["", "blocks=1", "splits=2", "splits=9, blocks=2"] if make is random_attention else TILINGS
    )
    kernels = hloc("opt", path, "--target", target, "--stop-after", "fuse").stdout
    if tiling and target == "sm_90" and kernels.count("kind=contract") + kernels.count("kind=stream") == 1:
        planned = with_tiling(hloc, path, target, tiling)
    compare(hloc, path, planned, "sim", target, 2 * tolerance(text))


@pytest.mark.parametrize("seed", SEEDS)
def test_every_size_gets_a_tiling(hloc, seed):
    """Programs too large to simulate are planned, which checks each choice as it would a user's."""
    rng = random.Random(seed)
    for _ in range(5):
        m, n, k = (rng.choice([2, 8, 24, 33, 64, 100, 255, 512, 4096, 20001, 65536]) for _ in range(3))
        orders, (operand, result) = f"{rng.getrandbits(3):03b}", rng.choice([*TYPES, ("f8e4m3fn", "f32")])
        depth, width = (rng.choice([8, 20, 64, 96, 128, 192, 256]) for _ in range(2))
        text = rng.choice(
            [
                dot(m, n, k, operand, result, orders, rng.choice([(), (), (7,)])),
                dot(m, n, k, operand, result, orders),
                mixed(m, n, k, orders, rng.choice("xy")),
                attention(
                    rng.choice([2, 200]), m, n, depth, width, rng.choice(["bf16", "f32", "f64"]), "causal"
                ),
            ]
        )
        hloc(
            "opt",
            hloc.module(text),
            "--target",
            rng.choice(["sm_80", "sm_90"]),
            *rng.choice([[], ["--tf32"]]),
        )
