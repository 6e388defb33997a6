"""Sorts, top-k, prefixes, scatters and reductions, at sizes that reach each of their algorithms, against NumPy."""

import os
import random
import re

import numpy as np
import pytest
from conftest import numpy_type

PLACES = ["cpu", os.environ.get("HLOC_GPU_DEVICE", "sim")]
pytestmark = pytest.mark.parametrize("device", PLACES)


def dims(shape):
    return ",".join(map(str, shape))


def module(bodies, entry):
    return f"HloModule m\n{bodies}\nENTRY main {{\n{entry}\n}}\n"


def scalars(op, element):
    return f"{op} {{ a = {element}[] parameter(0)  b = {element}[] parameter(1)  ROOT c = {op}(a, b) }}\n"


def draw(element, shape, reach=40):
    return np.random.default_rng(0).integers(-reach, reach, shape).astype(numpy_type(element))


@pytest.mark.parametrize(
    ("element", "shape", "axis"),
    [
        ("f32", (5, 3), 1),
        ("s32", (37, 3), 0),
        ("f32", (2, 1000), 1),
        ("bf16", (3, 2100), 1),
        ("u8", (1300, 2), 0),
        ("f64", (2, 8300), 1),
        ("f32", (70001,), 0),
    ],
)
@pytest.mark.parametrize("direction", ["LT", "GT"])
def test_sort_is_stable(hloc, device, element, shape, axis, direction):
    keys = draw(element, shape)
    text = module(
        f"""before {{ a = {element}[] parameter(0)  b = {element}[] parameter(1)  i = s32[] parameter(2)
          j = s32[] parameter(3)  ROOT c = compare(a, b), direction={direction} }}""",
        f"""x = {element}[{dims(shape)}] parameter(0)  i = s32[{dims(shape)}] iota(), iota_dimension={axis}
        ROOT y = sort(x, i), dimensions={{{axis}}}, is_stable=true, to_apply=before""",
    )
    values, order = hloc.run(text, keys, device=device)
    want = np.argsort(keys.astype(float) * (1 if direction == "LT" else -1), axis, kind="stable")
    np.testing.assert_array_equal(order, want)
    assert values.tobytes() == np.take_along_axis(keys, want, axis).tobytes()


@pytest.mark.parametrize("length", [2, 77, 7001])
def test_sort_by_two_keys(hloc, device, length):
    first, second = draw("s32", (2, length), 5), draw("f32", (2, length))
    text = module(
        """before { a = s32[] parameter(0)  b = s32[] parameter(1)  c = f32[] parameter(2)  d = f32[] parameter(3)
          less = compare(a, b), direction=LT  same = compare(a, b), direction=EQ
          then = compare(c, d), direction=LT  tie = and(same, then)  ROOT r = or(less, tie) }""",
        f"""x = s32[2,{length}] parameter(0)  y = f32[2,{length}] parameter(1)
        ROOT z = sort(x, y), dimensions={{1}}, to_apply=before""",
    )
    order = np.lexsort((second, first))
    for got, operand in zip(hloc.run(text, first, second, device=device), (first, second), strict=True):
        np.testing.assert_array_equal(got, np.take_along_axis(operand, order, 1))


@pytest.mark.parametrize(
    ("length", "k", "reach"), [(9, 9, 5), (5001, 7, 1), (9000, 50, 10000), (4100, 1, 99)]
)
@pytest.mark.parametrize("largest", [True, False])
def test_topk_takes_the_first_of_equals(hloc, device, length, k, reach, largest):
    x = draw("f32", (3, length), reach)
    text = f"x = f32[3,{length}] parameter(0)  ROOT y = topk(x), k={k}, largest={str(largest).lower()}"
    values, places = hloc.run(text, x, device=device)
    want = np.argsort(-x if largest else x, kind="stable")[:, :k]
    np.testing.assert_array_equal(places, want)
    np.testing.assert_array_equal(values, np.take_along_axis(x, want, 1))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((3, 5), 1),
        ((2, 20011), 1),
        ((3, 2048), 1),
        ((19, 330), 0),
        ((4, 70, 3), 1),
        ((300000,), 0),
        ((70001,), 0),
        ((333, 8), 1),
        ((77, 22), 1),
        ((2, 1000, 136), 1),
        ((8209, 33), 0),
        ((300, 40), 0),
    ],
)
@pytest.mark.parametrize("backwards", [False, True])
def test_prefix(hloc, device, shape, axis, backwards):
    x = draw("s32", shape)
    text = module(
        scalars("add", "s32"),
        f"""x = s32[{dims(shape)}] parameter(0)  zero = s32[] constant(0)
        sums = prefix(x, zero), dimensions={{{axis}}}, is_reverse={str(backwards).lower()}, to_apply=add
        ROOT y = subtract(sums, x)""",
    )
    want = np.flip(np.cumsum(np.flip(x, axis), axis), axis) if backwards else np.cumsum(x, axis)
    np.testing.assert_array_equal(hloc.run(text, x, device=device)[0], want - x)


@pytest.mark.parametrize("backwards", [False, True])
def test_long_prefix_that_does_not_commute(hloc, device, backwards):
    x = draw("s32", (66000,)) * (np.random.default_rng(1).random(66000) < 1e-4)
    text = module(
        """latest { a = s32[] parameter(0)  b = s32[] parameter(1)  zero = s32[] constant(0)
          absent = compare(b, zero), direction=EQ  ROOT c = select(absent, a, b) }""",
        f"""x = s32[66000] parameter(0)  zero = s32[] constant(0)
        ROOT y = prefix(x, zero), dimensions={{0}}, is_reverse={str(backwards).lower()}, to_apply=latest""",
    )
    np.testing.assert_array_equal(hloc.run(text, x, device="ref"), hloc.run(text, x, device=device))
    assert device == "cpu" or len(hloc.report["kernels"]) > 1


@pytest.mark.parametrize(
    ("element", "rows", "count", "width"),
    [
        ("f32", 300, 2500, 256),
        ("f32", 1000, 9000, 1),
        ("f32", 7, 90, 37),
        ("f32", 99, 400, 256),
        ("s32", 50, 3000, 3),
    ],
)
def test_colliding_updates_are_applied_in_order(hloc, device, element, rows, count, width):
    generator = np.random.default_rng(0)
    base, updates = (
        (100 * generator.normal(size=(n, width))).astype(numpy_type(element)) for n in (rows, count)
    )
    places = ((rows + 4) ** generator.random(count)).astype(np.int32) - 2
    text = module(
        scalars("add", element),
        f"""x = {element}[{rows},{width}] parameter(0)  i = s32[{count}] parameter(1)
        u = {element}[{count},{width}] parameter(2)
        ROOT y = scatter(x, i, u), update_window_dims={{1}}, inserted_window_dims={{0}},
          scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=add""",
    )
    (got,) = hloc.run(text, base, places, updates, device=device, options=["--strict"] * (device != "cpu"))
    inside = (places >= 0) & (places < rows)
    np.add.at(base, places[inside], updates[inside])
    np.testing.assert_array_equal(got, base)


def random_stages(rng):
    """Reductions that are broadcast back, transposes and reshapes over one array of wrapping integers."""
    shape = [rng.choice([2, 3, 8, 17, 32, 64, 100, 257, 1024]) for _ in range(rng.randint(2, 4))]
    while np.prod(shape) > 150_000:
        shape[shape.index(max(shape))] //= 2
    x = value = np.random.default_rng(0).integers(0, 2**32, shape, dtype=np.uint32)
    lines, results = [f"v0 = u32[{dims(shape)}] parameter(0)", "zero = u32[] constant(0)"], {}
    steps = rng.randint(1, 4)
    for i in range(steps):
        axes = rng.sample(range(value.ndim), value.ndim)
        choice = rng.random()
        if choice < 0.6:
            summed = sorted(axes[: rng.randint(1, value.ndim)])
            kept = sorted(set(axes) - set(summed))
            lines.append(f"r{i} = reduce(v{i}, zero), dimensions={{{dims(summed)}}}, to_apply=add")
            lines.append(f"b{i} = u32[{dims(value.shape)}] broadcast(r{i}), dimensions={{{dims(kept)}}}")
            lines.append(f"v{i + 1} = xor(v{i}, b{i})")
            if rng.random() < 0.4:
                results[f"r{i}"] = value.sum(tuple(summed), np.uint32)
            value = value ^ value.sum(tuple(summed), np.uint32, keepdims=True)
        elif choice < 0.8:
            lines.append(f"t{i} = transpose(v{i}), dimensions={{{dims(axes)}}}")
            lines.append(f"v{i + 1} = multiply(t{i}, t{i})")
            value = value.transpose(axes) * value.transpose(axes)
        else:
            value = value.reshape([value.shape[axis] for axis in axes])
            lines.append(f"v{i + 1} = u32[{dims(value.shape)}] reshape(v{i})")
        if i == steps - 1 or rng.random() < 0.25:
            results[f"v{i + 1}"] = value
    lines.append(f"ROOT all = tuple({', '.join(results)})")
    return module(scalars("add", "u32"), "\n".join(lines)), x, list(results.values())


@pytest.mark.parametrize("seed", range(int(os.environ.get("HLOC_TEST_SEEDS", 12))))
def test_stages_under_chosen_and_random_tiles(hloc, device, seed):
    rng = random.Random(seed)
    text, x, want = random_stages(rng)
    target = "cpu" if device == "cpu" else "sm_90"
    untiled = hloc("opt", hloc.module(text), "--target", target, "--stop-after", "assign-layouts").stdout

    def with_tile(found):
        tile = [rng.choice([1, 2, 3, 4, 8]) for _ in found[2].split(",") if _]
        return f"{found[1]}, tile={{{dims(tile)}}}" if len(tile) <= 2 else found[1]

    edited = re.sub(r"(kind=rows, calls=[^,]+, rows=\{([\d,]*)\})", with_tile, untiled)
    for program in (text, edited):
        for got, expected in zip(hloc.run(program, x, device=device), want, strict=True):
            np.testing.assert_array_equal(got, expected)


def test_reduce_with_many_kept_dimensions(hloc, device):
    x, summed = draw("s32", (2,) * 18), tuple(range(1, 18, 2))
    text = module(
        scalars("add", "s32"),
        f"""x = s32[{dims(x.shape)}] parameter(0)  zero = s32[] constant(0)
        ROOT y = reduce(x, zero), dimensions={{{dims(summed)}}}, to_apply=add""",
    )
    np.testing.assert_array_equal(hloc.run(text, x, device=device)[0], x.sum(summed))


def test_bodies_that_notice_order_run_in_order(hloc, device):
    x = draw("s32", (3, 100), 3)
    pair = "a = s32[] parameter(0)  i = s32[] parameter(1)  b = s32[] parameter(2)  j = s32[] parameter(3)"
    text = module(
        f"""{scalars("subtract", "s32")}
        second {{ a = s32[] parameter(0)  ROOT b = s32[] parameter(1) }}
        sums {{ {pair}  c = add(a, b)  k = add(i, j)  ROOT r = tuple(c, k) }}
        first_largest {{ {pair}  stays = compare(a, b), direction=GE
          c = select(stays, a, b)  k = select(stays, i, j)  ROOT r = tuple(c, k) }}""",
        """x = s32[3,100] parameter(0)  i = s32[3,100] iota(), iota_dimension=1  init = s32[] constant(-9)
        left = reduce(x, init), dimensions={1}, to_apply=subtract
        running = prefix(x, init), dimensions={1}, to_apply=subtract
        totals = reduce(x, i, init, init), dimensions={1}, to_apply=sums
        best = reduce-window(x, i, init, init), window={size=1x100}, to_apply=first_largest
        last = reduce(i, init), dimensions={1}, to_apply=second
        ROOT y = tuple(left, running, totals, best, last)""",
    )
    wanted = [-9 - x.sum(1), -9 - x.cumsum(1), x.sum(1) - 9, [4941] * 3, x.max(1), x.argmax(1), [99] * 3]
    for got, want in zip(hloc.run(text, x, device=device), wanted, strict=True):
        np.testing.assert_array_equal(got.squeeze(), want)


@pytest.mark.parametrize("length", [100, 100_000])
def test_argmax_finds_the_first_nan(hloc, device, length):
    x = draw("f32", (3, length))
    x[0, 7::9] = x[1, [35, 64]] = np.nan
    text = module(
        """best { a = f32[] parameter(0)  i = s32[] parameter(1)  b = f32[] parameter(2)  j = s32[] parameter(3)
          above = compare(a, b), direction=GT  is_nan = compare(a, a), direction=NE  wins = or(above, is_nan)
          same = compare(a, b), direction=EQ  earlier = compare(i, j), direction=LT  tie = and(same, earlier)
          stays = or(wins, tie)  c = select(wins, a, b)  k = select(stays, i, j)  ROOT r = tuple(c, k) }""",
        f"""x = f32[3,{length}] parameter(0)  count = s32[{length}] iota(), iota_dimension=0
        i = s32[3,{length}] broadcast(count), dimensions={{1}}  least = f32[] constant(-inf)
        zero = s32[] constant(0)  ROOT y = reduce(x, i, least, zero), dimensions={{1}}, to_apply=best""",
    )
    np.testing.assert_array_equal(hloc.run(text, x, device=device)[1], x.argmax(1))
    assert "reduce-window" not in hloc("opt", "M.hlo", "--target", "cpu").stdout


def test_cumlogsumexp_from_the_end_is_a_prefix(hloc, device):
    x = draw("f32", (3000,), 9)
    text = module(
        """logaddexp { a = f32[] parameter(0)  b = f32[] parameter(1)  d = subtract(a, b)  s = add(a, b)
          undefined = compare(d, d), direction=NE  top = maximum(a, b)  far = abs(d)  less = negate(far)
          e = exponential(less)  l = log-plus-one(e)  r = add(top, l)  ROOT c = select(undefined, s, r) }""",
        """x = f32[3000] parameter(0)  least = f32[] constant(-inf)
        ROOT y = reduce-window(x, least), window={size=3000 pad=0_2999}, to_apply=logaddexp""",
    )
    (got,) = hloc.run(text, x, device=device)
    np.testing.assert_allclose(got, np.logaddexp.accumulate(x[::-1].astype(float))[::-1], 1e-5, 1e-5)
    assert [kernel["kind"] for kernel in hloc.report["kernels"]] == ["prefix"]
