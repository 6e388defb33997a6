"""Small kernels for Triton to compile. They say what to compute; Triton alone chooses fragments and swizzles."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma


@triton.jit
def matmul(
    a,
    b,
    c,
    depth,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    A_T: tl.constexpr,
    B_T: tl.constexpr,
    SUM: tl.constexpr,
):
    rows = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    columns = tl.arange(0, N)[None, :]
    total = tl.zeros((M, N), SUM)
    for k in range(0, depth, K):
        across, down = k + tl.arange(0, K)[None, :], k + tl.arange(0, K)[:, None]
        x = tl.load(
            a + (across * tl.num_programs(0) * M + rows if A_T else rows * depth + across),
            across < depth,
            0.0,
        )
        y = tl.load(b + (columns * depth + down if B_T else down * N + columns), down < depth, 0.0)
        total = tl.dot(x, y, total, out_dtype=SUM)
    tl.store(c + rows * N + columns, total)


@triton.jit
def matmul_tma(a, b, c, depth, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, B_T: tl.constexpr):
    row = tl.program_id(0) * M
    total = tl.zeros((M, N), tl.float32)
    for k in range(0, depth, K):
        y = b.load([0, k]).T if B_T else b.load([k, 0])
        total = tl.dot(a.load([row, k]), y, total)
    c.store([row, 0], total)


@triton.jit
def attention(q, k, v, out, length, BLOCK: tl.constexpr, HEAD: tl.constexpr):
    tile = tl.arange(0, BLOCK)[:, None] * HEAD + tl.arange(0, HEAD)[None, :]
    queries = tl.load(q + tile)
    peak = tl.full((BLOCK,), -float("inf"), tl.float32)
    weight = tl.zeros((BLOCK,), tl.float32)
    total = tl.zeros((BLOCK, HEAD), tl.float32)
    for start in range(0, length, BLOCK):
        scores = tl.dot(queries, tl.load(k + start * HEAD + tile).T)
        higher = tl.maximum(peak, tl.max(scores, 1))
        p, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        total = tl.dot(p.to(tl.float16), tl.load(v + start * HEAD + tile), total * decay[:, None])
        weight, peak = weight * decay + tl.sum(p, 1), higher
    tl.store(out + tile, total / weight[:, None])


@gluon.jit
def gather_patches(image, out, y, x, dy, dx, PIXELS: gl.constexpr, CHANNELS: gl.constexpr):
    tile = gl.allocate_shared_memory(image.dtype, [PIXELS, CHANNELS], image.layout)
    barrier = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(barrier, count=1)
    mbarrier.expect(barrier, PIXELS * CHANNELS * 2)
    tma.async_load_im2col(image, [0, y, x, 0], [dy.to(gl.int16), dx.to(gl.int16)], barrier, tile)
    mbarrier.wait(barrier, 0)
    layout: gl.constexpr = gl.BlockedLayout([1, 8], [8, 4], [4, 1], [1, 0])
    rows = gl.arange(0, PIXELS, gl.SliceLayout(1, layout))[:, None]
    columns = gl.arange(0, CHANNELS, gl.SliceLayout(0, layout))[None, :]
    gl.store(out + rows * CHANNELS + columns, tile.load(layout))


@gluon.jit
def load_box(array, out, a, b, c, d, e):
    tile = gl.allocate_shared_memory(array.dtype, array.block_shape, array.layout)
    barrier = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(barrier, count=1)
    mbarrier.expect(barrier, array.block_type.nbytes)
    tma.async_load(array, [a, b, c, d, e], barrier, tile)
    mbarrier.wait(barrier, 0)
    layout: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    rows = gl.arange(0, 32, gl.SliceLayout(1, layout))[:, None]
    columns = gl.arange(0, 64, gl.SliceLayout(0, layout))[None, :]
    gl.store(out + rows * 64 + columns, tile.reshape([32, 64]).load(layout))


@gluon.jit
def share_tile(array, out):
    """Both blocks of a cluster get the tile, and each stores all of it."""
    tile = gl.allocate_shared_memory(array.dtype, [32, 64], array.layout)
    barrier = mbarrier.allocate_mbarrier()
    mbarrier.init(barrier, count=1)
    mbarrier.expect(barrier, 32 * 64 * 2)
    tma.async_load(array, [0, 0], barrier, tile, multicast=True)
    mbarrier.wait(barrier, 0)
    layout: gl.constexpr = gl.BlockedLayout([1, 1, 8], [1, 4, 8], [1, 4, 1], [2, 1, 0], [[1, 0, 0]])
    inner: gl.constexpr = gl.SliceLayout(0, layout)
    blocks = gl.arange(0, 2, gl.SliceLayout(1, gl.SliceLayout(2, layout)))[:, None, None]
    places = (
        gl.arange(0, 32, gl.SliceLayout(1, inner))[:, None] * 64
        + gl.arange(0, 64, gl.SliceLayout(0, inner))[None, :]
    )
    gl.store(out + blocks * 32 * 64 + places[None, :, :], tile.load(inner)[None, :, :])


@gluon.jit
def produce(a, b, a_tiles, b_tiles, full, empty, steps):
    for i in range(steps):
        slot = i % 2
        mbarrier.wait(empty.index(slot), (i // 2 + 1) % 2)
        mbarrier.expect(full.index(slot), a.block_type.nbytes + b.block_type.nbytes)
        tma.async_load(a, [0, i * 64], full.index(slot), a_tiles.index(slot))
        tma.async_load(b, [i * 64, 0], full.index(slot), b_tiles.index(slot))


@gluon.jit
def consume(c, a_tiles, b_tiles, full, empty, steps):
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [8, 1], [16, 64, 16])
    total = gl.zeros([128, 64], gl.float32, layout)
    for i in range(steps):
        slot = i % 2
        mbarrier.wait(full.index(slot), i // 2 % 2)
        total = hopper.warpgroup_mma(a_tiles.index(slot), b_tiles.index(slot), total)
        mbarrier.arrive(empty.index(slot))
    rows = gl.arange(0, 128, gl.SliceLayout(1, layout))[:, None]
    gl.store(c + rows * 64 + gl.arange(0, 64, gl.SliceLayout(0, layout))[None, :], total)


@gluon.jit
def matmul_specialized(a, b, c, steps):
    a_tiles = gl.allocate_shared_memory(a.dtype, [2, 128, 64], a.layout)
    b_tiles = gl.allocate_shared_memory(b.dtype, [2, 64, 64], b.layout)
    full = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(2):
        mbarrier.init(full.index(slot), count=1)
        mbarrier.init(empty.index(slot), count=1)
    ring = (a_tiles, b_tiles, full, empty, steps)
    gl.warp_specialize([(consume, (c,) + ring), (produce, (a, b) + ring)], [1], [40])
