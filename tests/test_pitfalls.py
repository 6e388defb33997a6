"""Kinds of program that compilers have got silently wrong, each with its right value from NumPy or by hand."""

import numpy as np
import pytest

every_device = pytest.mark.parametrize("device", ["ref", "cpu", "sim"])
REDUCERS = """
    sum { a = s32[] parameter(0)  b = s32[] parameter(1)  c = add(a, b) }
    second { a = s32[] parameter(0)  b = s32[] parameter(1) }
"""
N = 5000  # several tiles on every target
X = np.arange(N, dtype=np.int32) ** 2


def module(entry, computations="", header=""):
    return f"HloModule m{header}\n{REDUCERS}{computations}\nENTRY main {{\n{entry}\n}}\n"


def assert_equal(results, *wanted):
    for got, want in zip(results, wanted, strict=True):
        np.testing.assert_array_equal(got, want)


# Updates in place.


@every_device
@pytest.mark.parametrize(
    ("update", "start", "right"),
    [
        (f"slice(x), slice={{[0:{N - 1}]}}", 1, np.r_[X[:1], X[:-1]]),
        (f"slice(x), slice={{[1:{N}]}}", 0, np.r_[X[1:], X[-1:]]),
        (f"slice(flipped), slice={{[0:{N - 1}]}}", 0, np.r_[X[:0:-1], X[-1:]]),
    ],
    ids=["right", "left", "reversed"],
)
def test_an_update_reads_what_it_overwrites(hloc, device, update, start, right):
    entry = f"""x = s32[{N}] parameter(0)
        at = s32[] parameter(1)
        flipped = reverse(x), dimensions={{0}}
        update = {update}
        y = dynamic-update-slice(x, update, at)"""
    text = module(entry, header=", input_output_alias={ {}: (0, {}, may-alias) }")
    assert_equal(hloc.run(text, X, np.int32(start), device=device, options=["--repeat", 2]), right)


@every_device
def test_a_scatter_reads_what_it_overwrites(hloc, device):
    entry = f"""x = s32[{N}] parameter(0)
        at = s32[{N}] parameter(1)
        y = scatter(x, at, x), update_window_dims={{}}, inserted_window_dims={{0}},
            scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=second"""
    text = module(entry, header=", input_output_alias={ {}: (0, {}, may-alias) }")
    assert_equal(hloc.run(text, X, np.roll(np.arange(N, dtype=np.int32), -7), device=device), np.roll(X, 7))


@every_device
def test_two_live_updates_of_one_base(hloc, device):
    entry = f"""x = s32[{N}] parameter(0)
        at = s32[] parameter(1)
        base = negate(x)
        ones = s32[2] constant({{1, 1}})
        twos = s32[1] constant({{2}})
        first = dynamic-update-slice(base, ones, at)
        other = dynamic-update-slice(base, twos, at)
        all = tuple(first, other, base)"""
    got = hloc.run(module(entry), X, np.int32(3), device=device)
    assert_equal(got, np.r_[-X[:3], 1, 1, -X[5:]], np.r_[-X[:3], 2, -X[4:]], -X)


def loop(state, body, results, condition):
    """A loop over `i` and the values `state`, which maps names to shapes, from the entry's parameters."""
    names = ["i", *state]
    shapes = ", ".join(["s32[]", *state.values()])
    unpack = f"p = ({shapes}) parameter(0)\n"
    unpack += "".join(f"{name} = get-tuple-element(p), index={k}\n" for k, name in enumerate(names))
    computations = f"""test {{ {unpack} {condition} }}
        step {{ {unpack} one = s32[] constant(1)\n j = add(i, one)\n {body}\n next = tuple(j, {results}) }}"""
    entry = "".join(f"{name} = {shape} parameter({k})\n" for k, (name, shape) in enumerate(state.items()))
    entry += f"i = s32[] constant(0)\n init = tuple({', '.join(names)})\n w = while(init), condition=test, body=step"
    return entry, computations


def below(trips):
    return f"n = s32[] constant({trips})\n more = compare(i, n), direction=LT"


@every_device
@pytest.mark.parametrize("trips", [0, 3, 10, 11])
def test_loop_values_rotate(hloc, device, trips):
    state = dict.fromkeys("abc", f"s32[{N}]")
    text = module(*loop(state, "r = reverse(a), dimensions={0}\n s = add(r, b)", "b, c, s", below(trips)))
    a, b, c = inputs = X, X + 1, -X
    for _ in range(trips):
        a, b, c = b, c, a[::-1] + b
    assert_equal(hloc.run(text, *inputs, device=device), trips, a, b, c)


@every_device
def test_loop_values_swap_or_pass_through_a_branch(hloc, device):
    unpack = f"p = (s32[{N}], s32[{N}]) parameter(0)\n"
    unpack += "a = get-tuple-element(p), index=0\n b = get-tuple-element(p), index=1\n"
    branches = f"""same {{ p = (s32[{N}], s32[{N}]) parameter(0) }}
        swap {{ {unpack} r = tuple(b, a) }}
        mix {{ {unpack} s = subtract(a, b)\n r = tuple(s, a) }}"""
    body = """three = s32[] constant(3)
        turn = remainder(i, three)
        both = tuple(a, b)
        chosen = conditional(turn, both, both, both), branch_computations={same, swap, mix}
        c = get-tuple-element(chosen), index=0
        d = get-tuple-element(chosen), index=1"""
    entry, computations = loop(dict.fromkeys("ab", f"s32[{N}]"), body, "c, d", below(11))
    a, b = X, X[::-1].copy()
    got = hloc.run(module(entry, branches + computations), a, b, device=device)
    for i in range(11):
        a, b = [(a, b), (b, a), (a - b, a)][i % 3]
    assert_equal(got, 11, a, b)


# Clamps and crops.


@every_device
@pytest.mark.parametrize(("outer", "inner", "first"), [(-5, 3, 3), (90, -2, 10), (2, 90, 8), (90, 90, 16)])
def test_nested_dynamic_slices_each_clamp(hloc, device, outer, inner, first):
    entry = """x = s32[20] parameter(0)
        i = s32[] parameter(1)
        j = s32[] parameter(2)
        ten = dynamic-slice(x, i), dynamic_slice_sizes={10}
        four = dynamic-slice(ten, j), dynamic_slice_sizes={4}"""
    got = hloc.run(module(entry), X[:20], np.int32(outer), np.int32(inner), device=device)
    assert_equal(got, X[first : first + 4])


@every_device
def test_a_crop_stays_cropped_under_a_window_and_a_pad(hloc, device):
    entry = """x = s32[1,8,1] parameter(0)
        zero = s32[] constant(0)
        one = s32[] constant(1)
        crop = pad(x, zero), padding=0_0x-2_-2x0_0
        pooled = reduce-window(crop, zero), window={size=1x3x1 pad=0_0x1_1x0_0}, to_apply=sum
        ones = s32[3,1,1] broadcast(one), dimensions={}
        convolved = convolution(crop, ones), window={size=3 pad=1_1}, dim_labels=b0f_0io->b0f
        padded = pad(crop, one), padding=0_0x1_1x0_0
        spread = pad(x, one), padding=0_0x-3_-8_1x0_0
        narrow = convolution(x, ones), window={size=3 pad=-3_-1}, dim_labels=b0f_0io->b0f
        all = tuple(pooled, convolved, padded, spread, narrow)"""
    got = [array.ravel() for array in hloc.run(module(entry), X[:8].reshape(1, 8, 1), device=device)]
    assert_equal(got, [13, 29, 50, 41], [13, 29, 50, 41], [1, 4, 9, 16, 25, 1], [1, 4, 1, 9], [50, 77])


@every_device
@pytest.mark.parametrize(("at", "right"), [(-1, [0, 1, 4, 9]), (2, [0, 1, 14, 29]), (3, [0, 1, 4, 9])])
def test_a_scatter_drops_its_only_window_rather_than_clamp_it(hloc, device, at, right):
    entry = """x = s32[4] parameter(0)
        at = s32[1] parameter(1)
        update = s32[2] constant({10, 20})
        y = scatter(x, at, update), update_window_dims={0}, inserted_window_dims={},
            scatter_dims_to_operand_dims={0}, index_vector_dim=0, to_apply=sum"""
    assert_equal(hloc.run(module(entry), X[:4], np.int32([at]), device=device), right)


# Arithmetic.

EDGES = np.float32([0.0, -0.0, 1.0, -2.0, 100.0, -200.0, 3e38, 1e-42, np.inf, -np.inf, np.nan])


def assert_same_floats(got, want, name):
    np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-44, err_msg=name)
    np.testing.assert_array_equal(np.signbit(got) | np.isnan(got), np.signbit(want) | np.isnan(want), name)


@every_device
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_identities_of_the_reals_are_not_applied_to_floats(hloc, device):
    x, big = EDGES, np.float32(1e30)
    cases = {
        "add(x, zero)": x + np.float32(0),
        "multiply(x, zero)": x * np.float32(0),
        "subtract(zero, x)": np.float32(0) - x,
        "subtract(x, x)": x - x,
        "divide(x, x)": x / x,
        "log(grown)": np.where(np.abs(x) < 1e-30, 0, np.log(np.exp(x))),
        "sqrt(square)": np.sqrt(x * x),
        "divide(scaled, big)": x * big / big,
        "subtract(shifted, big)": x + big - big,
        "convert(half)": x.astype(np.float16).astype(np.float32),
        "convert(unequal)": np.isnan(x).astype(np.float32),
    }
    entry = """x = f32[11] parameter(0)
        z = f32[] constant(0)
        zero = f32[11] broadcast(z), dimensions={}
        b = f32[] constant(1e30)
        big = f32[11] broadcast(b), dimensions={}
        grown = exponential(x)
        square = multiply(x, x)
        scaled = multiply(x, big)
        shifted = add(x, big)
        half = f16[11] convert(x)
        unequal = compare(x, x), direction=NE
        """
    entry += "".join(f"r{i} = f32[11] {case}\n" for i, case in enumerate(cases))
    entry += f"all = tuple({', '.join(f'r{i}' for i in range(len(cases)))})"
    for name, got in zip(cases, hloc.run(module(entry), x, device=device), strict=True):
        assert_same_floats(got, cases[name], name)


@every_device
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_constant_powers_keep_the_special_values(hloc, device):
    exponents = [halves / 2 for halves in range(-4, 9)]
    entry = "x = f32[11] parameter(0)\n"
    for i, exponent in enumerate(exponents):
        entry += f"c{i} = f32[] constant({exponent})\n e{i} = f32[11] broadcast(c{i}), dimensions={{}}\n"
        entry += f"r{i} = power(x, e{i})\n"
    entry += f"all = tuple({', '.join(f'r{i}' for i in range(len(exponents)))})"
    for exponent, got in zip(exponents, hloc.run(module(entry), EDGES, device=device), strict=True):
        assert_same_floats(
            got, np.float_power(EDGES, np.full(11, exponent)).astype(np.float32), str(exponent)
        )


@every_device
def test_integers_wrap_and_saturate(hloc, device):
    entry = """x = s32[4] parameter(0)
        c = s32[] constant(2)
        two = s32[4] broadcast(c), dimensions={}
        doubled = multiply(x, two)
        halved = divide(doubled, two)
        more = add(x, two)
        grew = compare(more, x), direction=GT
        wide = f64[4] convert(x)
        saturated = s8[4] convert(wide)
        unsigned = u32[4] convert(x)
        extended = s64[4] convert(unsigned)
        all = tuple(halved, grew, saturated, extended)"""
    got = hloc.run(module(entry), np.int32([2**31 - 1, -(2**31), 300, -3]), device=device)
    assert_equal(
        got, [-1, 0, 300, -3], [0, 1, 1, 1], [127, -128, 127, -3], [2**31 - 1, 2**31, 300, 2**32 - 3]
    )


# Indices.


@every_device
@pytest.mark.parametrize(("type", "index"), [("u8", 200), ("u32", 2**32 - 1), ("u64", 2**63 + 5)])
def test_an_unsigned_index_is_never_negative(hloc, device, type, index):
    entry = f"""x = s32[300] parameter(0)
        i = {type}[] parameter(1)
        sliced = dynamic-slice(x, i), dynamic_slice_sizes={{1}}
        both = {type}[2] broadcast(i), dimensions={{}}
        gathered = gather(x, both), offset_dims={{}}, collapsed_slice_dims={{0}}, start_index_map={{0}},
            index_vector_dim=1, slice_sizes={{1}}
        scattered = scatter(x, both, gathered), update_window_dims={{}}, inserted_window_dims={{0}},
            scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=sum
        all = tuple(sliced, gathered, scattered)"""
    got = hloc.run(module(entry), X[:300], np.array(index, f"uint{type[1:]}"), device=device)
    value = X[min(index, 299)]
    assert_equal(got, [value], [value] * 2, X[:300] * [3 if at == index else 1 for at in range(300)])


def test_offsets_in_a_buffer_over_2_gib(hloc):
    """The element numbers fit in 32 bits, and the byte offsets do not."""
    rows, columns = 33_000, 16_384
    entry = f"""at = s32[3] parameter(0)
        row = s32[{rows},{columns}] iota(), iota_dimension=0
        column = s32[{rows},{columns}] iota(), iota_dimension=1
        table = add(row, column), pin={{1,0}}
        picked = gather(table, at), offset_dims={{1}}, collapsed_slice_dims={{0}}, start_index_map={{0}},
            index_vector_dim=1, slice_sizes={{1,{columns}}}
        zero = s32[] constant(0)
        sums = reduce(table, zero), dimensions={{1}}, to_apply=sum
        both = tuple(picked, sums)"""
    at = np.int32([1, 32_768, rows - 1])
    got = hloc.run(module(entry), at)
    assert hloc.report["temp_bytes"] > 2**31
    assert_equal(got, at[:, None] + np.arange(columns), np.arange(rows) * columns + np.arange(columns).sum())


# Trip counts and layouts.


@every_device
@pytest.mark.parametrize(
    ("type", "first", "step", "direction", "bound", "trips"),
    [
        ("s32", 0, 3, "LT", 31, 11),
        ("s32", 0, 3, "LE", 30, 11),
        ("s32", 40, -3, "GT", 0, 14),
        ("s32", 5, 1, "LT", 5, 0),
        ("s32", 0, 4, "NE", 40, 10),
        ("s8", 0, 100, "LT", 120, 14),
        ("s8", 100, 2, "GE", 0, 14),
        ("u8", 20, 255, "GT", 0, 20),
        ("u8", 1, 3, "NE", 0, 85),
    ],
)
def test_trip_counts(hloc, device, type, first, step, direction, bound, trips):
    unpack = f"p = ({type}[], s32[]) parameter(0)\n i = get-tuple-element(p), index=0\n"
    computations = f"""test {{ {unpack} n = {type}[] constant({bound})\n more = compare(i, n), direction={direction} }}
        step {{ {unpack} count = get-tuple-element(p), index=1
            by = {type}[] constant({step})
            one = s32[] constant(1)
            j = add(i, by)
            next = add(count, one)
            both = tuple(j, next) }}"""
    entry = f"""count = s32[] parameter(0)
        i = {type}[] constant({first})
        init = tuple(i, count)
        w = while(init), condition=test, body=step, trip_count=2
        trips = get-tuple-element(w), index=1"""
    assert_equal(hloc.run(module(entry, computations), np.int32(0), device=device), trips)


@every_device
def test_entry_layouts_bind_even_where_nothing_is_computed(hloc, device):
    header = ", entry_computation_layout={(s32[2,3]{0,1})->(s32[2,3]{1,0}, s32[2,3]{0,1}, s32[6]{0}, s32[2,3]{0,1})}"
    entry = """x = s32[2,3]{1,0} parameter(0)
        flat = s32[6] reshape(x)
        table = s32[2,3] constant({{1, 2, 3}, {4, 5, 6}})
        all = tuple(x, x, flat, table)"""
    got = hloc.run(
        module(entry, header=header), np.int32([1, 4, 2, 5, 3, 6]), device=device, options=["--raw"]
    )
    assert_equal(got, [1, 2, 3, 4, 5, 6], [1, 4, 2, 5, 3, 6], [1, 2, 3, 4, 5, 6], [1, 4, 2, 5, 3, 6])


# Reducers.


@every_device
def test_a_body_that_is_associative_keeps_the_order_of_its_elements(hloc, device):
    body = """last_negative { a = s32[] parameter(0)  b = s32[] parameter(1)  zero = s32[] constant(0)
        negative = compare(b, zero), direction=LT  c = select(negative, b, a) }"""
    entry = f"""x = s32[{N}] parameter(0)
        zero = s32[] constant(0)
        last = reduce(x, zero), dimensions={{0}}, to_apply=last_negative
        filled = reduce-window(x, zero), window={{size={N} pad={N - 1}_0}}, to_apply=last_negative
        both = tuple(last, filled)"""
    x = np.where(np.arange(N) % 37 == 0, -X, X)
    filled = x[np.arange(N) // 37 * 37]
    assert_equal(hloc.run(module(entry, body), x, device=device), filled[-1], filled)


@pytest.mark.parametrize(
    ("steps", "commutes"),
    [
        ("d = subtract(a, b)  e = abs(d)  s = add(b, a)  t = add(s, e)  c = multiply(t, half)", True),
        (
            "p = compare(b, b), direction=NE  q = compare(a, b), direction=LT  r = or(p, q)  c = select(r, b, a)",
            True,
        ),
        # It keeps only a NaN that comes first.
        ("q = compare(a, b), direction=LT  c = select(q, b, a)", False),
        ("e = abs(a)  f = abs(b)  q = compare(e, f), direction=LT  c = select(q, b, a)", False),
    ],
)
def test_only_a_body_that_is_proved_to_commute_is_regrouped(hloc, steps, commutes):
    body = f"larger {{ a = f32[] parameter(0)  b = f32[] parameter(1)  half = f32[] constant(0.5)  {steps} }}"
    entry = f"x = f32[{N}] parameter(0)  z = f32[] constant(0)  y = reduce(x, z), dimensions={{0}}, to_apply=larger"
    assert (
        "reduce-window" not in hloc("opt", hloc.module(module(entry, body)), "--target", "cpu").stdout
    ) == commutes


@every_device
def test_the_distance_of_unsigned_numbers_is_not_symmetric(hloc, device):
    """The body adds small numbers, as the samples are, and takes the `abs` of a wrapped difference otherwise."""
    body = """fold { a = u32[] parameter(0)  b = u32[] parameter(1)  limit = u32[] constant(1000)
        top = maximum(a, b)  small = compare(top, limit), direction=LT
        d = subtract(a, b)  e = abs(d)  s = add(a, b)  c = select(small, s, e) }"""
    entry = (
        f"x = u32[{N}] parameter(0)  z = u32[] constant(0)  y = reduce(x, z), dimensions={{0}}, to_apply=fold"
    )
    x = np.arange(1000, 1000 + N, dtype=np.uint32)
    assert_equal(hloc.run(module(entry, body), x, device=device), -int(x.sum()) % 2**32)
