"""The GPU's contract and stream kernels against the interpreter: every engine, feed and edge, on the simulator
and on a GPU where there is one."""

import re

import ml_dtypes
import numpy as np
import pytest
from conftest import numpy_type
from test_programs import assert_close, has_gpu, tolerance

REDUCERS = """
max_f {{ a = {f}[] parameter(0) b = {f}[] parameter(1) ROOT r = maximum(a, b) }}
add_f {{ c = {f}[] parameter(0) d = {f}[] parameter(1) ROOT s = add(c, d) }}
"""


def dims(*extents):
    return "[" + ",".join(map(str, extents)) + "]"


def dot(m, n, k, operand="bf16", result=None, orders="110", batch=()):
    """`orders` says for lhs, rhs and result whether it is row-major (1) or not (0); the result may be left out."""
    rank = len(batch)
    outer = "".join(f",{d}" for d in reversed(range(rank)))
    lhs, rhs, out = (
        f"{{{rank + int(order)},{rank + 1 - int(order)}{outer}}}" for order in (orders + "1")[:3]
    )
    batches = ",".join(map(str, range(rank)))
    return f"""
x = {operand}{dims(*batch, m, k)}{lhs} parameter(0)
y = {operand}{dims(*batch, k, n)}{rhs} parameter(1)
ROOT z = {result or operand}{dims(*batch, m, n)}{out} dot(x, y), lhs_batch_dims={{{batches}}},
  lhs_contracting_dims={{{rank + 1}}}, rhs_batch_dims={{{batches}}}, rhs_contracting_dims={{{rank}}}"""


def conv(image, kernel, out, window, extra="", operand="bf16", labels="b01f_01io->b01f"):
    return f"""
x = {operand}{dims(*image)} parameter(0)
y = {operand}{dims(*kernel)} parameter(1)
ROOT z = {operand}{dims(*out)} convolution(x, y), window={{{window}}}, dim_labels={labels}{extra}"""


MASKS = {
    None: "",
    "causal": "seen = compare(row, column), direction=GE",
    "window": """
before = compare(row, column), direction=GE
w = s32[] constant(70)
ws = s32{square} broadcast(w), dimensions={{}}
oldest = subtract(row, ws)
recent = compare(column, oldest), direction=GT
seen = and(before, recent)""",
    "length": """
given = s32[] parameter(3)
c = s32[] constant(190)
any = s32[] constant(127)
some = and(given, any)
length = subtract(c, some)
lengths = s32{square} broadcast(length), dimensions={{}}
seen = compare(column, lengths), direction=LT""",
    "band": """
apart = subtract(row, column)
distance = abs(apart)
w = s32[] constant(40)
ws = s32{square} broadcast(w), dimensions={{}}
far = compare(distance, ws), direction=GT
seen = not(far)""",
    "numbers": """
before = compare(column, row), direction=LE
ones = f32{square} convert(before)
nought = f32[] constant(0)
noughts = f32{square} broadcast(nought), dimensions={{}}
seen = compare(ones, noughts), direction=NE""",
    "offset": """
given = s32[] parameter(3)
offsets = s32{square} broadcast(given), dimensions={{}}
position = add(row, offsets)
seen = compare(position, column), direction=GE""",
    "data": "seen = pred{square} parameter(3)",
}


def attention(
    heads,
    queries,
    keys,
    depth,
    width=None,
    operand="bf16",
    mask=None,
    fill="-inf",
    late=False,
):
    width, f = width or depth, "f64" if operand == "f64" else "f32"
    square, scores = dims(queries, keys), dims(heads, queries, keys)
    out = dims(heads, queries, width)
    masking = f"""
row = s32{square} iota(), iota_dimension=0
column = s32{square} iota(), iota_dimension=1
{MASKS[mask].format(square=square)}
all_seen = pred{scores} broadcast(seen), dimensions={{1,2}}
fill = {f}[] constant({fill})
fills = {f}{scores} broadcast(fill), dimensions={{}}
logits = select(all_seen, scaled, fills)"""
    mix = "lhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_batch_dims={1}, rhs_contracting_dims={0}"
    divide_late = f"""
weights = {operand}{scores} convert(e)
mixed = {f}{out} dot(weights, v), {mix}
sums = {f}{out} broadcast(sum), dimensions={{0,1}}
ROOT z = divide(mixed, sums)"""
    divide_early = f"""
sums = {f}{scores} broadcast(sum), dimensions={{0,1}}
p = divide(e, sums)
weights = {operand}{scores} convert(p)
ROOT z = {operand}{out} dot(weights, v), {mix}"""
    return f"""HloModule attention
{REDUCERS.format(f=f)}
ENTRY main {{
q = {operand}{dims(queries, heads, depth)} parameter(0)
k = {operand}{dims(keys, heads, depth)} parameter(1)
v = {operand}{dims(keys, heads, width)} parameter(2)
scores = {f}{scores} dot(q, k), lhs_batch_dims={{1}}, lhs_contracting_dims={{2}}, rhs_batch_dims={{1}},
  rhs_contracting_dims={{2}}
scale = {f}[] constant(0.3)
scales = {f}{scores} broadcast(scale), dimensions={{}}
scaled = multiply(scores, scales)
{masking if mask else "logits = tanh(scaled)"}
lowest = {f}[] constant(-inf)
top = {f}{dims(heads, queries)} reduce(logits, lowest), dimensions={{2}}, to_apply=max_f
tops = {f}{scores} broadcast(top), dimensions={{0,1}}
shifted = subtract(logits, tops)
e = exponential(shifted)
zero = {f}[] constant(0)
sum = {f}{dims(heads, queries)} reduce(e, zero), dimensions={{2}}, to_apply=add_f
{divide_late if late else divide_early}
}}"""


DEQUANTIZED = """
x = bf16[5,256] parameter(0)
w = s8[256,192] parameter(1)
scale = bf16[192] parameter(2)
wide = bf16[256,192] convert(w)
scales = bf16[256,192] broadcast(scale), dimensions={1}
y = multiply(wide, scales)
ROOT z = bf16[5,192] dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}"""

SLICED = """
all = bf16[3,64,128] parameter(0)
y = bf16[128,64] parameter(1)
at = s32[] parameter(2)
residual = bf16[64,64] parameter(3)
zero = s32[] constant(0)
one = bf16[1,64,128] dynamic-slice(all, at, zero, zero), dynamic_slice_sizes={1,64,128}
x = bf16[64,128] reshape(one)
z = bf16[64,64] dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}
ROOT r = add(z, residual)"""

HEADS = """
heads = bf16[2,3,32,64] parameter(0)
y = bf16[192,64] parameter(1)
together = bf16[2,32,3,64] transpose(heads), dimensions={0,2,1,3}
x = bf16[64,192] reshape(together)
ROOT z = bf16[64,64] dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}"""


def mixed(m, n, k, orders, narrow="y"):
    """One operand of an f32 dot is bf16."""
    return re.sub(rf"\n{narrow} = f32", f"\n{narrow} = bf16", dot(m, n, k, "f32", orders=orders))


# A program, and what the planned module must say of it on sm_90.
PROGRAMS = {
    **{f"orders_{o}": (dot(192, 128, 192, orders=o), '"tma tma"') for o in ("11", "10", "01", "00")},
    "result_by_columns": (dot(128, 192, 64, orders="110"), "swapped=true"),
    "ragged": (dot(136, 72, 200, "f16", "f32", "11"), '"tma tma"'),
    "odd": (dot(45, 71, 83, orders="11"), '"compute compute"'),
    "even_pitch": (dot(70, 66, 82, orders="11"), '"async async"'),
    "odd_result": (dot(64, 101, 64, orders="10"), '"tma tma"'),
    "batched": (dot(40, 48, 24, orders="11", batch=(2, 3)), '"tma tma"'),
    "thin": (dot(8, 192, 256, orders="11"), "tile={64,8,"),
    "thin_by_columns": (dot(24, 136, 128, orders="00"), "swapped=true"),
    "thin_deep": (dot(2, 33, 4096, "f16", orders="01"), '"compute'),
    "split": (dot(16, 64, 8192, orders="11"), "lhs_batch_dims"),
    "dequantized": (DEQUANTIZED, '"compute tma"'),
    "sliced": (SLICED, '"tma tma"'),
    "heads": (HEADS, '"tma tma"'),
    **{f"f32_{o}": (dot(72, 136, 100, "f32", orders=o), "engine=fma") for o in ("11", "00")},
    "f32_odd": (dot(33, 35, 37, "f32", orders="10"), '"async async"'),
    "f32_by_bf16": (mixed(200, 72, 300, "11"), "engine=wgmma"),
    "bf16_by_f32": (mixed(128, 256, 128, "11", narrow="x"), "swapped=true"),
    "f64": (dot(40, 36, 50, "f64", orders="11"), "engine=mma"),
    "f64_by_columns": (dot(70, 136, 33, "f64", orders="00"), "engine=mma"),
    "s8": (dot(80, 96, 160, "s8", "s32", "10"), '"tma tma"'),
    "s8_by_rows": (dot(80, 96, 160, "s8", "s32", "11"), '"tma compute"'),
    "u8_narrow": (dot(40, 48, 64, "u8", orders="10"), "engine=wgmma"),
    "s16": (dot(40, 36, 50, "s16", "s32", "11"), "engine=fma"),
    "s64": (dot(40, 36, 50, "s64", orders="01"), "engine=fma"),
    "f8": (dot(64, 64, 96, "f8e4m3fn", "f32", "10"), "engine=wgmma"),
    "padded_rows": (dot(520, 512, 131, orders="11"), "T(8)"),
    "s8_turned": (dot(512, 512, 128, "s8", "s32", "11"), '"tma tma"'),
    "f8_widened": (dot(512, 512, 128, "f8e5m2", "f32", "11"), '"tma tma"'),
    "conv_padded_colours": (
        conv((6, 64, 64, 3), (7, 7, 3, 48), (6, 32, 32, 48), "size=7x7 stride=2x2 pad=3_3x3_3"),
        '"async tma"',
    ),
    "conv": (
        conv((3, 9, 7, 64), (3, 3, 64, 72), (3, 9, 7, 72), "size=3x3 pad=1_1x1_1"),
        '"im2col tma"',
    ),
    "conv_uneven": (
        conv(
            (2, 11, 14, 64),
            (2, 3, 64, 64),
            (2, 6, 4, 64),
            "size=2x3 stride=2x3 pad=1_0x-1_2 rhs_dilate=1x2 rhs_reversal=1x0",
        ),
        '"im2col tma"',
    ),
    "conv_1d": (
        conv(
            (2, 50, 64),
            (5, 64, 64),
            (2, 50, 64),
            "size=5 pad=4_0",
            labels="b0f_0io->b0f",
        ),
        '"im2col tma"',
    ),
    "conv_groups": (
        conv(
            (2, 6, 6, 128),
            (3, 3, 64, 128),
            (2, 6, 6, 128),
            "size=3x3 pad=1_1x1_1",
            ", feature_group_count=2",
        ),
        '"im2col tma"',
    ),
    "conv_weight_gradient": (
        conv(
            (16, 20, 20, 16),
            (16, 20, 20, 24),
            (3, 3, 16, 24),
            "size=20x20 pad=1_1x1_1",
            labels="f01b_i01o->01bf",
        ),
        "feature_group_count=",
    ),
    "conv_narrow": (
        conv((2, 11, 13, 16), (3, 3, 16, 24), (2, 11, 13, 24), "size=3x3 pad=1_1x1_1"),
        "async",
    ),
    "conv_transposed": (
        conv((2, 5, 5, 64), (3, 3, 64, 64), (2, 9, 9, 64), "size=3x3 pad=1_1x1_1 lhs_dilate=2x2"),
        "phased=true",
    ),
    "conv_transposed_evenly": (
        conv(
            (2, 5, 5, 64),
            (4, 4, 64, 64),
            (2, 10, 10, 64),
            "size=4x4 pad=2_2x2_2 lhs_dilate=2x2 rhs_reversal=1x1",
        ),
        '"async tma"',
    ),
    "conv_channels_first": (
        conv(
            (4, 64, 16, 16), (8, 64, 2, 2), (4, 8, 16, 16), "size=2x2 pad=1_0x0_1", labels="bf01_oi01->bf01"
        ),
        "im2col",
    ),
    "conv_patches": (
        conv((2, 112, 112, 3), (8, 8, 3, 520), (2, 14, 14, 520), "size=8x8 stride=8x8"),
        "fusion(x, y), kind=contract",
    ),
    "many_small": (dot(24, 16, 16, orders="11", batch=(420,)), "producers=1"),
    "many_small_f32": (dot(16, 16, 8, "f32", orders="11", batch=(140,)), "producers=1"),
    "conv_colours": (
        conv(
            (2, 16, 16, 3),
            (7, 7, 3, 64),
            (2, 8, 8, 64),
            "size=7x7 stride=2x2 pad=3_3x3_3",
        ),
        "wgmma",
    ),
    "conv_f32": (
        conv(
            (2, 7, 7, 32),
            (3, 3, 32, 40),
            (2, 7, 7, 40),
            "size=3x3 pad=1_1x1_1",
            operand="f32",
        ),
        "im2col",
    ),
    "attention": (attention(2, 256, 256, 128, mask="causal"), '"tma tma tma"'),
    "attention_capped": (attention(1, 128, 256, 64, operand="f16"), '"tma tma tma"'),
    "attention_ragged": (attention(2, 83, 150, 40, 24, mask="causal"), "kind=stream"),
    "attention_odd": (
        attention(3, 21, 21, 9, mask="causal"),
        '"compute compute compute"',
    ),
    "attention_window": (attention(1, 400, 400, 64, mask="window"), "kind=stream"),
    "attention_window_finite": (
        attention(1, 400, 200, 32, mask="window", fill="-1e30"),
        "kind=stream",
    ),
    "attention_decode": (
        attention(2, 4, 512, 128, mask="length", fill="-1e30"),
        "kind=stream",
    ),
    "attention_split": (attention(2, 4, 2100, 40, 24), "splits=17"),
    "attention_one_query": (attention(2, 1, 600, 64, mask="length", fill="-1e30"), "kind=stream"),
    "attention_many_small": (attention(140, 9, 9, 8), "producers=1"),
    "attention_given_mask": (
        attention(1, 70, 140, 64, mask="data", fill="-1e9"),
        "kind=stream",
    ),
    "attention_band": (attention(1, 400, 400, 16, mask="band"), "kind=stream"),
    "attention_numbers": (attention(1, 300, 300, 16, mask="numbers"), "kind=stream"),
    "attention_late": (
        attention(2, 130, 130, 64, mask="causal", late=True),
        "kind=stream",
    ),
    "attention_wide": (attention(1, 130, 130, 256, mask="causal"), "kind=stream"),
    "attention_f32": (
        attention(2, 100, 100, 64, operand="f32", mask="causal"),
        "kind=stream",
    ),
    "attention_f64": (
        attention(1, 40, 70, 20, operand="f64", mask="causal"),
        "kind=stream",
    ),
}

# Tilings that small programs would not be given.
TILINGS = {
    "cooperative": (
        "sm_90",
        dot(384, 512, 192, orders="11"),
        "tile={128,256,64}, blocks=2, group=2, stages=2",
    ),
    "tall": ("sm_90", dot(512, 256, 128, orders="00"), "tile={256,128,64}, blocks=3"),
    "teams": (
        "sm_90",
        dot(384, 384, 192, orders="10"),
        "tile={128,128,64}, warps={4,1}, teams=2, blocks=2, stages=2",
    ),
    "cluster": (
        "sm_90",
        dot(320, 256, 256, orders="11"),
        "tile={64,128,64}, cluster=2, blocks=2, stages=3",
    ),
    "cluster_teams": (
        "sm_90",
        dot(512, 256, 128, orders="10"),
        "tile={128,128,64}, warps={4,1}, teams=2, cluster=2, blocks=2",
    ),
    "async_wgmma": (
        "sm_90",
        dot(256, 256, 256, orders="11"),
        'tile={128,128,64}, feeds="async compute", blocks=1, stages=3',
    ),
    "mma_by_tma": ("sm_90", dot(128, 128, 128, orders="01"), "engine=mma"),
    "tf32_wgmma": ("sm_90", dot(128, 128, 96, "f32", orders="11"), "engine=wgmma"),
    "tf32_mma": ("sm_80", dot(128, 128, 96, "f32", orders="10"), "engine=mma"),
    "mma_large": ("sm_80", dot(256, 256, 320, orders="11"), "tile={128,128,64}"),
    "mma_resident": (
        "sm_80",
        dot(256, 192, 128, orders="00"),
        "tile={64,64,64}, blocks=5, group=3",
    ),
    "fma_f64": ("sm_80", dot(40, 36, 50, "f64", orders="10"), "engine=fma"),
    "fma_large": ("sm_80", dot(128, 256, 128, "f32", orders="11"), "tile={128,128,32}"),
    "paired": (
        "sm_90",
        attention(2, 384, 384, 64, mask="causal"),
        "tile={128,128}, blocks=2, group=2, stages=2",
    ),
    "mixed_feeds": ("sm_90", attention(1, 128, 640, 64), 'feeds="compute tma async", stages=2'),
    "split_causal": (
        "sm_90",
        attention(1, 200, 300, 16, mask="causal", late=True),
        "splits=3, blocks=2, group=2",
    ),
    "split_window": ("sm_80", attention(1, 400, 200, 16, mask="window", fill="-1e30"), "splits=2"),
    "split_finely": ("sm_80", attention(1, 3, 700, 16, operand="f16"), "tile={16,16}, splits=37"),
    "split_f64": ("sm_90", attention(2, 20, 100, 9, operand="f64", mask="causal"), "splits=3"),
    "three_groups": (
        "sm_90",
        attention(1, 384, 384, 64, mask="causal"),
        "tile={192,128}, blocks=1",
    ),
}

# Each way in which a tile is written or read, with rows of whole chunks.
ALIGNED = {
    **{
        name: PROGRAMS[name][0] for name in ("orders_11", "orders_10", "orders_01", "orders_00", "conv", "s8")
    },
    **{f"{t}_{o}": dot(64, 64, 64, t, orders=o) for t in ("f32", "f64") for o in ("11", "00")},
    **{f"thin_{t}": dot(8, 128, 64, t, orders="11") for t in ("bf16", "f32", "f64", "s8")},
    **{f"split_{o}": mixed(128, 128, 128, o) for o in ("111", "110", "011")},
    "s8_by_columns": dot(64, 64, 128, "s8", "s32", "01"),
    "four_colours": conv((2, 8, 8, 4), (3, 3, 4, 64), (2, 8, 8, 64), "size=3x3 pad=1_1x1_1"),
    "attention": attention(1, 128, 256, 128, mask="causal"),
    "attention_by_columns": attention(1, 128, 128, 64).replace(" dot(weights", "{1,2,0} dot(weights"),
    "attention_f32": attention(1, 64, 64, 32, operand="f32"),
}


def compare(hloc, original, planned, device, target, relative, options=()):
    want = hloc.run(original, device="ref", options=["--random", "1"])[0]
    dtype = numpy_type(hloc.report["results"][0]["type"])
    got = hloc.run(planned, device=device, options=["--random", "1", "--target", target, *options])[0]
    assert_close(got.view(dtype), want.view(dtype), relative)


def needs(device):
    if device == "cuda" and not has_gpu():
        pytest.skip("no GPU answers")


@pytest.mark.parametrize("device", ["sim", "cuda"])
@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_program(hloc, name, target, device):
    needs(device)
    text, expected = PROGRAMS[name]
    path = hloc.module(text)
    compare(hloc, path, path, device, target, 2e-6 if "_by_" in name and "f32" in name else tolerance(text))
    if target == "sm_90":
        assert expected in hloc("opt", path, "--target", target).stdout


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", [*ALIGNED, "tf32_by_columns"])
def test_no_bank_conflicts(hloc, name, target):
    path = hloc.module(ALIGNED.get(name, ALIGNED["f32_00"]))
    rough = ["--tf32"] if "tf32" in name else []
    compare(hloc, path, path, "sim", target, 3e-3 if rough else tolerance(ALIGNED[name]), rough)
    assert hloc.report["counted"]["bank_conflicts"] == 0
    assert hloc.report["counted"]["mma_flops"] > 0 or ("f32" in name and not rough)


def with_tiling(hloc, path, target, tiling):
    untiled = hloc("opt", path, "--target", target, "--stop-after", "assign-layouts").stdout
    edited, count = re.subn(r"kind=(contract|stream)", rf"\g<0>, {tiling}", untiled)
    assert count == 1
    return hloc.module(edited, "tiled.hlo")


@pytest.mark.parametrize("device", ["sim", "cuda"])
@pytest.mark.parametrize("name", TILINGS)
def test_tiling(hloc, name, device):
    needs(device)
    target, text, tiling = TILINGS[name]
    path = hloc.module(text)
    relative = 3e-3 if "tf32" in name else tolerance(text)
    compare(hloc, path, with_tiling(hloc, path, target, tiling), device, target, relative)


@pytest.mark.parametrize(
    ("tiling", "message"),
    [
        ("tile={64,60,64}", "need multiples of 64, 8 and 16"),
        ("tile={256,256,64}, warps={4,1}", "too large for the registers"),
        ("tile={128,256,64}, stages=9", "bytes of shared memory"),
        ("tile={64,64}", "needs tile= with 3 numbers"),
        ("engine=abacus", "needs engine="),
        ('feeds="im2col tma"', "cannot feed"),
        ('feeds="tma"', "for each operand"),
        ("tile={64,64,64}, cluster=2, blocks=3", "clusters of 2 do not divide"),
        ("tile={64,64,64}, stages=1", "at least two stages"),
    ],
)
def test_bad_tiling(hloc, tiling, message):
    path = with_tiling(hloc, hloc.module(dot(256, 256, 256, orders="11")), "sm_90", tiling)
    assert message in hloc("opt", path, "--target", "sm_90", status=1).stderr


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_masked_blocks_are_skipped(hloc, target):
    flops = []
    for mask in (None, "causal", "numbers", "window", "band"):
        hloc.run(
            attention(1, 1024, 1024, 16, mask=mask),
            device="sim",
            options=["--random", "1", "--target", target],
        )
        flops.append(hloc.report["counted"]["mma_flops"])
    assert max(flops[1:3]) < 0.6 * flops[0] and max(flops[3:]) < 0.3 * flops[0]


@pytest.mark.parametrize("splits", [1, 3])
@pytest.mark.parametrize("offset", [0, 130, -200, 2**28, 2**31 - 100, -(2**31)])
def test_mask_moved_by_data(hloc, offset, splits):
    """Rows before the start see nothing and so weigh all keys alike; positions past 2^31 wrap."""
    random = np.random.default_rng(0)
    inputs = [random.normal(size=(count, 1, 16)).astype(np.float16) for count in (260, 400, 400)]
    text = attention(1, 260, 400, 16, operand="f16", mask="offset", fill="-1e30")
    planned = with_tiling(hloc, hloc.module(text), "sm_90", f"splits={splits}")
    want, got = (
        hloc.run(m, *inputs, np.int32(offset), device=d)[0] for m, d in ((text, "ref"), (planned, "sim"))
    )
    assert_close(got, want, 4e-3)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_split_products_are_exact(hloc, target):
    """Each result is one product, so any loss of bits, and any infinity turned NaN, shows."""
    random = np.random.default_rng(0)
    x = (random.normal(size=(256, 128)) * 2.0 ** random.integers(-100, 100, (256, 128))).astype(np.float32)
    x[:5] = np.float32([1, -3, 0, np.finfo(np.float32).max, 1 + 2**-23])[:, None]
    x[5, 0], x[6, 1], x[7, 2] = np.inf, -np.inf, np.nan
    y = np.eye(128, dtype=ml_dtypes.bfloat16)
    y[:, 100] = 0
    y[0, 100] = np.inf
    text = mixed(256, 128, 128, "11")
    got = hloc.run(text, x, y, device="sim", options=["--target", target])[0]
    assert hloc.report["counted"]["mma_flops"] > 0
    np.testing.assert_array_equal(got, hloc.run(text, x, y, device="ref")[0])


@pytest.mark.parametrize(("target", "processors"), [("sm_80", 108), ("sm_90", 132)])
@pytest.mark.parametrize("heads", [1, 8, 32, 128])
def test_few_long_rows_fill_the_chip(hloc, heads, target, processors):
    planned = hloc("opt", hloc.module(attention(heads, 4, 32768, 128)), "--target", target).stdout
    assert int(re.search(r"kind=stream.*blocks=(\d+)", planned)[1]) > 0.8 * processors
    assert ("splits=" in planned) == (heads < 128)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_holes_of_a_dilated_input_are_skipped(hloc, target):
    text = conv((2, 8, 8, 64), (4, 4, 64, 64), (2, 16, 16, 64), "size=4x4 pad=2_2x2_2 lhs_dilate=2x2")
    hloc.run(text, device="sim", options=["--random", "1", "--target", target])
    assert hloc.report["counted"]["mma_flops"] == 2 * (2 * 16 * 16 * 64) * (2 * 2 * 64)


@pytest.mark.parametrize("orders", ["11", "00"])
def test_rows_that_end_within_a_chunk_are_copied(hloc, orders):
    text = re.sub(r"\} parameter", ":T(8)} parameter", dot(67, 45, 83, orders=orders))
    path = hloc.module(text)
    assert '"async async"' in hloc("opt", path, "--target", "sm_80").stdout
    compare(hloc, path, path, "sim", "sm_80", tolerance(text))


def test_gathered_rows_are_not_turned(hloc):
    text = """table = bf16[8192,2048] parameter(0)
ids = s32[16,1024,1] parameter(1)
w = bf16[16,2048,1408] parameter(2)
rows = bf16[16,1024,2048] gather(table, ids), offset_dims={2}, collapsed_slice_dims={0}, start_index_map={0},
  index_vector_dim=2, slice_sizes={1,2048}
ROOT z = bf16[16,1024,1408] dot(rows, w), lhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_batch_dims={0},
  rhs_contracting_dims={1}"""
    assert "bf16[16,1024,2048]{2,1,0} fusion" in hloc("opt", hloc.module(text), "--target", "sm_90").stdout


def test_quantized_weights_are_widened_once_for_many_rows(hloc):
    for rows, feed in ((64, "compute"), (4096, '"tma tma"')):
        text = DEQUANTIZED.replace("[5,", f"[{rows},").replace("256", "4096").replace("192", "8192")
        assert feed in hloc("opt", hloc.module(text), "--target", "sm_90").stdout


def test_splits_share_the_keys_that_are_seen(hloc):
    """Of a long cache only the start is read. The epilogue, an update in place, runs in the second launch."""
    epilogue = """
start = s32[] constant(0)
old = bf16[1,8,64] parameter(4)
residual = bf16[1,4,64] parameter(5)
both = add(z, residual)
ROOT new = dynamic-update-slice(old, both, start, given, start)
}"""
    text = attention(1, 4, 8192, 64, mask="length", fill="-1e30").replace("ROOT z", "z")
    text = text.replace("attention", "attention, input_output_alias={{}: (4, {}, may-alias)}")
    path = hloc.module(text.removesuffix("}") + epilogue)
    compare(hloc, path, path, "sim", "sm_90", tolerance(text))
    stream, combine = hloc.report["kernels"][-2:]
    assert (stream["kind"], combine["kind"]) == ("stream", "combine")
    assert stream["counted"]["bytes_read"] < 0.05 * stream["bytes_read"]
    assert combine["counted"]["bytes_written"] == combine["bytes_written"] == 4 * 64 * 2
    assert combine["counted"]["bytes_read"] <= combine["bytes_read"]


@pytest.mark.parametrize("name", ["cooperative", "teams", "cluster", "paired", "split_causal"])
def test_resident_grids_run_on_smaller_chips(hloc, name, monkeypatch):
    """The runtime launches no more blocks than fit at once, and the bits stay the same."""
    target, text, tiling = TILINGS[name]
    if name == "cluster":
        tiling = tiling.replace("blocks=2", "blocks=4")
    planned = with_tiling(hloc, hloc.module(text), target, tiling)
    assert "%nctaid.x" in hloc("compile", planned, "--target", target, "--emit", "ptx", "-o", "-").stdout
    results = []
    for processors in ("132", "2" if name == "cluster" else "1"):
        monkeypatch.setenv("HLOC_SIM_MULTIPROCESSORS", processors)
        results.append(hloc.run(planned, device="sim", options=["--random", "1"])[0].tobytes())
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("written", "instead"),
    [
        ("reduce(e, zero), dimensions={2}", "reduce(e, zero), dimensions={1}"),
        ("broadcast(sum), dimensions={0,1}", "broadcast(sum), dimensions={0,2}"),
        ("reduce(logits, lowest)", "reduce(scaled, lowest)"),
        ("reduce(e, zero)", "reduce(e, scale)"),
        ("p = divide(e, sums)", "p = divide(sums, e)"),
        ("logits = tanh(scaled)", "t = transpose(scaled), dimensions={0,2,1}\nlogits = add(scaled, t)"),
        ("rhs_contracting_dims={0}\n}", "rhs_contracting_dims={0}\nROOT both = add(z, weights)\n}"),
    ],
)
def test_near_misses_are_not_streamed(hloc, written, instead):
    text = attention(2, 32, 32, 32)
    assert written in text and "kind=stream" in hloc("opt", hloc.module(text), "--target", "sm_90").stdout
    path = hloc.module(text.replace(written, instead).replace("ROOT z", "z"))
    assert "kind=stream" not in hloc("opt", path, "--target", "sm_90").stdout
    compare(hloc, path, path, "sim", "sm_90", tolerance(text))
