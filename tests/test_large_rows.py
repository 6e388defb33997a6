"""Random maps and reductions of wrapping integers against NumPy, at sizes that reach a GPU's main paths: excerpts,
several tiles for each block, several rows for each thread. HLOC_SEEDS=FROM:TO runs other seeds."""

import os
import random

import numpy as np
import pytest
from conftest import numpy_type
from test_kernels import dims, module, scalars

SEEDS = range(*map(int, os.environ.get("HLOC_SEEDS", "0:10").split(":")))
EXTENTS = [2, 3, 4, 7, 10, 16, 49, 64, 96, 128, 197, 320, 768, 1001, 1024, 4096, 5000, 20011, 32768]


class Program:
    """Writes instructions on u32 arrays, and computes each beside."""

    def __init__(self, rng):
        self.rng, self.lines, self.inputs, self.values = rng, ["zero = u32[] constant(0)"], [], {}

    def add(self, value, text, element="u32"):
        name = f"v{len(self.values)}"
        self.values[name] = value
        self.lines.append(f"{name} = {element}[{dims(value.shape)}] {text}")
        return name

    def parameter(self, shape):
        element = self.rng.choice(["u8", "u16", "u32", "u32"])
        value = np.random.default_rng(len(self.inputs)).integers(0, 2**32, shape).astype(numpy_type(element))
        name = self.add(value, f"parameter({len(self.inputs)})", element)
        self.inputs.append(value)
        return self.add(value.astype("u4"), f"convert({name})")

    def mix(self, a, b, kept=None):
        """`b` has the dimensions `kept` of `a`."""
        x = self.values[a]
        if kept is not None:
            spread = np.expand_dims(self.values[b], [d for d in range(x.ndim) if d not in kept])
            b = self.add(np.broadcast_to(spread, x.shape), f"broadcast({b}), dimensions={{{dims(kept)}}}")
        op, function = self.rng.choice([("xor", np.bitwise_xor), ("subtract", np.subtract)])
        return self.add(function(x, self.values[b]), f"{op}({a}, {b})")

    def some_dimensions(self, a):
        rank = self.values[a].ndim
        return (
            [rank - 1]
            if self.rng.random() < 0.5
            else sorted(self.rng.sample(range(rank), self.rng.randint(1, rank - 1)))
        )

    def total(self, a, summed):
        value = self.values[a].sum(tuple(summed), np.uint32)
        return self.add(value, f"reduce({a}, zero), dimensions={{{dims(summed)}}}, to_apply=add")

    def normalize(self, a):
        summed = self.some_dimensions(a)
        return self.mix(a, self.total(a, summed), [d for d in range(self.values[a].ndim) if d not in summed])

    def scale(self, a):
        kept = self.some_dimensions(a)
        return self.mix(a, self.parameter([self.values[a].shape[d] for d in kept]), kept)

    def shift(self, a):
        x = self.values[a]
        axis, by = self.rng.randrange(x.ndim), self.rng.choice([-1, 1])
        moved = np.roll(x, by, axis)
        np.moveaxis(moved, axis, 0)[0 if by > 0 else -1] = 0
        padding = "x".join(f"{by}_{-by}" if d == axis else "0_0" for d in range(x.ndim))
        return self.mix(a, self.add(moved, f"pad({a}, zero), padding={padding}"))

    def transpose(self, a):
        order = self.rng.sample(range(self.values[a].ndim), self.values[a].ndim)
        return self.add(self.values[a].transpose(order), f"transpose({a}), dimensions={{{dims(order)}}}")


def random_program(rng):
    shape = [rng.choice(EXTENTS) for _ in range(rng.randint(1, 2))]
    while np.prod(shape) > 100_000:
        shape[shape.index(max(shape))] //= 8
    rest = rng.choice([1, 2, 4]) * 2**20 // int(np.prod(shape)) + rng.choice([0, 0, 1])
    shape.insert(rng.choice([0, 0, 0, len(shape)]), rest)
    program = Program(rng)
    last = program.parameter(shape)
    steps = [
        program.normalize,
        program.normalize,
        program.scale,
        program.scale,
        program.shift,
        program.transpose,
    ]
    for step in rng.sample(steps, rng.randint(1, 3)):
        last = step(last)
    if rng.random() < 0.3:
        last = program.total(last, program.some_dimensions(last))
    element = rng.choice(["u8", "u16", "u32"])
    want = program.values[last].astype(numpy_type(element))
    program.lines.append(f"ROOT y = {element}[{dims(want.shape)}] convert({last})")
    return module(scalars("add", "u32"), "\n".join(program.lines)), program.inputs, want


@pytest.mark.parametrize("seed", SEEDS)
def test_large_random_program(hloc, seed):
    text, inputs, want = random_program(random.Random(seed))
    (got,) = hloc.run(text, *inputs, device="sim", options=["--target", ["sm_80", "sm_90"][seed % 2]])
    np.testing.assert_array_equal(got, want)
    for kernel in hloc.report["kernels"]:
        assert kernel["counted"]["bytes_read"] <= kernel["bytes_read"]


def test_an_excerpt_does_not_cost_a_donated_operand_a_copy(hloc):
    """A tile has half of each of seven lines, so an excerpt would take in what the next tile overwrites."""
    text = module(
        scalars("add", "u32"),
        """x = u16[293,7,4096] parameter(0)  w = u32[293,7,4096] convert(x)  zero = u32[] constant(0)
        r = reduce(w, zero), dimensions={1}, to_apply=add  b = u32[293,7,4096] broadcast(r), dimensions={0,2}
        d = xor(w, b)  s = reduce(d, zero), dimensions={1}, to_apply=add
        c = u32[293,7,4096] broadcast(s), dimensions={0,2}  e = subtract(d, c)  ROOT y = u16[293,7,4096] convert(e)""",
    ).replace("HloModule m", "HloModule m, input_output_alias={ {}: (0, {}, may-alias) }")
    assert "in_place={0}" in hloc("opt", hloc.module(text), "--target", "sm_90", "--forbid-copies").stdout
