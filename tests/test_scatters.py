"""Scatters with enough updates that a GPU sorts them, against the reference and NumPy."""

import os
import random
import re

import numpy as np
import pytest
from conftest import numpy_type
from test_kernels import PLACES, dims, module, scalars
from test_sorts import assert_as_reference

BODIES = {
    "add": "ROOT c = add(a, b)",
    "maximum": "ROOT c = maximum(a, b)",
    "overwrite": "",
    "alternate": "ROOT c = subtract(b, a)",
}
ROWS = (
    "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1"
)


def popular(generator, rows, shape):
    """Indices of which a few are very common, and some out of range on either side."""
    return ((rows + 3) ** generator.random(shape) ** 2).astype(np.int64) - 2 + (generator.random(shape) < 0.9)


def random_scatter(rng):
    """Each dimension of the operand has a random role. The values are small integers, so sums are exact."""
    roles = ["row"] + rng.choices(["row", "sliding", "column", "part", "batch"], k=rng.randint(0, 2))
    rng.shuffle(roles)
    operand = [rng.choice([2, 3]) if role == "batch" else rng.choice([3, 4, 9]) for role in roles]
    operand[roles.index("row")] = rng.choice([1, 5, 300, 20000])
    indexed = [d for d, role in enumerate(roles) if role in ("row", "sliding")]
    batches = [d for d, role in enumerate(roles) if role == "batch"]
    rng.shuffle(indexed)
    lead = [operand[d] for d in batches] + rng.choice([[1500], [3, 401]])
    windows = [operand[d] if r == "column" else 2 for d, r in enumerate(roles) if r not in ("row", "batch")]
    window_dims = sorted(rng.sample(range(len(lead) + len(windows)), len(windows)))
    sizes = iter(lead), iter(windows)
    updates = [next(sizes[d in window_dims]) for d in range(len(lead) + len(windows))]

    generator = np.random.default_rng(rng.randrange(1000))
    index_type, vector_dim = rng.choice(["s32", "s64", "u32", "s16"]), rng.randint(len(batches), len(lead))
    places = np.stack([popular(generator, operand[d], lead) for d in indexed], vector_dim)
    body, element = rng.choice(["add", *BODIES]), rng.choice(["f32", "f64", "s16"])
    second = "ROOT b" if body == "overwrite" else "b"
    text = module(
        f"body {{ a = {element}[] parameter(0)  {second} = {element}[] parameter(1)  {BODIES[body]} }}",
        f"""x = {element}[{dims(operand)}] parameter(0)  i = {index_type}[{dims(places.shape)}] parameter(1)
        u = {element}[{dims(updates)}] parameter(2)
        ROOT y = scatter(x, i, u), update_window_dims={{{dims(window_dims)}}}, index_vector_dim={vector_dim},
          inserted_window_dims={{{dims(d for d, role in enumerate(roles) if role == "row")}}},
          scatter_dims_to_operand_dims={{{dims(indexed)}}}, input_batching_dims={{{dims(batches)}}},
          scatter_indices_batching_dims={{{dims(range(len(batches)))}}}, to_apply=body""",
    )
    if rng.random() < 0.5:
        text = text.replace("HloModule m", "HloModule m, input_output_alias={ {}: (0, {}, may-alias) }")
    x, u = (generator.integers(-9, 9, shape).astype(numpy_type(element)) for shape in (operand, updates))
    return text, (x, places.astype(numpy_type(index_type)), u)


@pytest.mark.parametrize("seed", range(int(os.environ.get("HLOC_TEST_SEEDS", 10))))
def test_random_scatters(hloc, seed):
    text, inputs = random_scatter(random.Random(seed))
    assert_as_reference(hloc, text, inputs)
    assert "sort" in [kernel["kind"] for kernel in hloc.report["kernels"]]


@pytest.mark.parametrize("rows", [3, 400_000])
def test_a_row_with_partials_of_partials(hloc, rows):
    generator = np.random.default_rng(0)
    places = generator.choice([0, 1, 2, 7], 17_000, p=[0.3, 0.01, 0.6, 0.09]).astype(np.int32)
    x, u = (generator.integers(-9, 9, (n, 1)).astype(np.float32) for n in (rows, len(places)))
    text = module(
        scalars("add", "f32"),
        f"""x = f32[{rows},1] parameter(0)  i = s32[17000] parameter(1)  u = f32[17000,1] parameter(2)
        ROOT y = scatter(x, i, u), {ROWS}, to_apply=add""",
    )
    assert_as_reference(hloc, text, (x, places, u))


@pytest.mark.parametrize("device", PLACES)
def test_two_arrays_from_a_dump_for_a_gpu(hloc, device):
    text = module(
        """body { a = f32[] parameter(0)  j = s32[] parameter(1)  b = f32[] parameter(2)  k = s32[] parameter(3)
          wins = compare(b, a), direction=GT  c = select(wins, b, a)  l = select(wins, k, j)  ROOT r = tuple(c, l) }""",
        f"""x = f32[40,6] parameter(0)  y = s32[40,6] parameter(1)  i = s32[2000] parameter(2)
        u = f32[2000,6] parameter(3)  v = s32[2000,6] parameter(4)
        ROOT z = scatter(x, y, i, u, v), {ROWS}, to_apply=body""",
    )
    dump = hloc("opt", hloc.module(text), "--target", "sm_90", "--stop-after", "sort-scatters").stdout
    assert "reduce-range(" in dump
    wanted = hloc.run(text, device="ref", options=["--random", "1"])
    for place in (device, "ref"):
        for got, want in zip(hloc.run(dump, device=place, options=["--random", "1"]), wanted, strict=True):
            np.testing.assert_array_equal(got, want)


def test_updates_are_read_once_and_rows_written_once(hloc):
    generator = np.random.default_rng(0)
    places, u = popular(generator, 1024, 1024).clip(0).astype(np.int32), np.ones((1024, 512), np.float32)
    text = module(
        scalars("add", "f32"),
        f"""zero = f32[] constant(0)  x = f32[1024,512] broadcast(zero), dimensions={{}}
        i = s32[1024] parameter(0)  u = f32[1024,512] parameter(1)  ROOT y = scatter(x, i, u), {ROWS}, to_apply=add""",
    )
    (got,) = hloc.run(text, places, u, device="sim")
    np.testing.assert_array_equal(got[:, -1], np.bincount(places, minlength=1024)[:1024])
    counted = hloc.report["counted"]
    assert 32 * counted["sectors_written"] < 1.05 * got.nbytes
    assert 32 * counted["sectors_read"] < 1.35 * u.nbytes  # each warp also reads where its updates lie


@pytest.mark.parametrize(
    ("op", "element", "width"),
    [("add", "s32", 1), ("maximum", "s32", 3), ("minimum", "u32", 1), ("and", "s64", 2)],
)
def test_integers_that_go_to_few_places_are_tallied_in_parts(hloc, op, element, width):
    text = module(
        scalars(op, element),
        f"""x = {element}[70,{width}] parameter(0)  i = s32[17001] parameter(1)
        u = {element}[17001,{width}] parameter(2)  ROOT y = scatter(x, i, u), {ROWS}, to_apply={op}""",
    )
    generator = np.random.default_rng(0)
    x, u = (generator.integers(-99, 99, (n, width)).astype(numpy_type(element)) for n in (70, 17001))
    inputs = x, (popular(generator, 70, 17001) * 2).astype(np.int32), u
    assert_as_reference(hloc, text, inputs)
    assert "place=scratch" in hloc("opt", "M.hlo", "--target", "sm_90", "--stop-after", "fuse").stdout


def test_ranges_are_not_reduced_in_a_products_kernel(hloc):
    text = module(
        scalars("add", "f32"),
        f"""a = bf16[4096,256] parameter(0)  b = bf16[256,512] parameter(1)  i = s32[2048] parameter(2)
        u = f32[2048,512] parameter(3)  x = f32[4096,512] dot(a, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
        ROOT y = scatter(x, i, u), {ROWS}, to_apply=add""",
    )
    dump = hloc("opt", hloc.module(text), "--target", "sm_90", "--stop-after", "fuse").stdout
    assert "reduce-range(" in dump
    assert not any(" dot(" in body and "reduce-range(" in body for body in dump.split("\n}\n"))


def test_the_bounds_of_ranges_may_lie_in_scratch(hloc):
    """A vector has a lane in each half of the concatenation, so only one of them wants the row's bounds."""
    text = module(
        scalars("add", "s32"),
        """x = s32[9,256] parameter(0)  base = s32[5,256] parameter(1)  starts = s32[5] parameter(2)
        ends = s32[5] parameter(3)  r = reduce-range(x, base, starts, ends), to_apply=add
        ROOT y = concatenate(r, base), dimensions={1}""",
    )
    dump = hloc("opt", hloc.module(text), "--target", "sm_90", "--stop-after", "tile").stdout
    edited, bounds = re.subn(r"(s32\[5\] parameter\(\d\))", r"\1, place=scratch", dump)
    nest = "loops={5,2,256}, strides={512,256,1}, lanes=1, vector=2, threads={1,1,128}"
    edited, nests = re.subn("loops=.*", nest, edited)
    assert (bounds, nests) == (2, 1)
    x, base = np.random.default_rng(0).integers(-99, 99, (2, 9, 256), np.int32)
    starts, ends = np.array([[0, 2, 4, 4, 1], [2, 9, 4, 5, 8]], np.int32)
    (got,) = hloc.run(edited, x, base[:5], starts, ends, device="sim")
    sums = [x[start:end].sum(0) for start, end in zip(starts, ends, strict=True)]
    np.testing.assert_array_equal(got, np.hstack([base[:5] + sums, base[:5]]))
