"""The simulator and hloc's emitter could share a misreading of the PTX manual, so PTX that Triton made has to give
right products too. Small integers make every product exact."""

import ml_dtypes
import numpy as np
import pytest
from ptx_runner import TensorMap, launch

triton = pytest.importorskip("triton")
kernels = pytest.importorskip("triton_kernels")

TYPES = {
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp32": np.float32,
    "fp64": np.float64,
    "i8": np.int8,
    "i32": np.int32,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e5": ml_dtypes.float8_e5m2,
}
NULL = np.uint64(0)


def compile_kernel(function, chip, signature, constants, aligned=None, **options):
    from triton.experimental.gluon._runtime import GluonASTSource

    names = dict(zip(function.arg_names, signature + ["constexpr"] * len(constants), strict=True))
    attributes = {
        (i,): [["tt.divisibility", 16]]
        for i, kind in enumerate(signature[:aligned])
        if "tensordesc" not in kind
    }
    source = (GluonASTSource if function.is_gluon() else triton.compiler.ASTSource)(
        function, names, constants, attributes
    )
    return triton.compile(
        source, target=triton.backends.compiler.GPUTarget("cuda", chip, 32), options=options
    )


def run(compiled, arguments, uses, grid=1):
    ptx, about = compiled.asm["ptx"], compiled.metadata
    for instruction in uses:
        assert instruction in ptx
    return launch(
        ptx,
        about.name,
        *arguments,
        NULL,
        NULL,
        chip=about.target.arch,
        grid=grid * about.num_ctas,
        block=32 * about.num_warps,
        cluster=about.num_ctas,
        shared=about.shared,
    )


def descriptor(array, about, **more):
    """Triton passes a tensor map, then the array's shape and strides."""
    tensor_map = TensorMap(array, tuple(about["block_size"]), about["swizzle"], **more)
    return [tensor_map, *map(np.int32, array.shape), *(np.int64(s // array.itemsize) for s in array.strides)]


def small_integers(shape, kind, seed):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32).astype(TYPES[kind])


def stored(array, transposed):
    return np.ascontiguousarray(array.T) if transposed else array


@pytest.mark.parametrize(
    ("chip", "kind", "total", "n", "k", "a_t", "b_t", "uses"),
    [
        (
            80,
            "bf16",
            "fp32",
            64,
            64,
            False,
            False,
            ["m16n8k16.row.col.f32.bf16", "ldmatrix", ".trans", "cp.async.cg"],
        ),
        (80, "fp16", "fp32", 32, 32, True, True, ["m16n8k16.row.col.f32.f16", "ldmatrix"]),
        (80, "fp16", "fp16", 32, 32, False, True, ["m16n8k16.row.col.f16.f16"]),
        (80, "fp32", "fp32", 32, 32, False, True, ["m16n8k8.row.col.f32.tf32"]),
        (80, "i8", "i32", 32, 64, False, True, ["m16n8k32", ".s8.s8"]),
        (80, "fp64", "fp64", 32, 32, False, False, ["m8n8k4.row.col.f64.f64"]),
        (80, "fp64", "fp64", 32, 32, True, True, ["m8n8k4.row.col.f64.f64"]),
        (89, "fp8e4nv", "fp32", 32, 64, False, True, ["m16n8k32.row.col.f32.e4m3"]),
        *[
            (90, "bf16", "fp32", n, k, a_t, b_t, [f"m64n{n}k16.f32.bf16"])
            for n, k, a_t, b_t in [
                (128, 128, False, True),
                (128, 32, True, False),
                (32, 32, False, False),
                (32, 32, True, True),
                (16, 16, False, False),
                (16, 16, False, True),
            ]
        ],
        (90, "fp16", "fp16", 64, 64, False, False, ["m64n64k16.f16.f16"]),
        (90, "fp32", "fp32", 32, 32, False, True, ["m64n32k8.f32.tf32"]),
        (90, "i8", "i32", 64, 64, False, True, ["m64n64k32.s32.s8"]),
        (90, "fp8e5", "fp32", 64, 128, False, True, ["m64n64k32.f32.e5m2"]),
    ],
)
def test_matmul(chip, kind, total, n, k, a_t, b_t, uses):
    m, depth = 64, 4 * k + 16
    a, b = small_integers((2 * m, depth), kind, 1), small_integers((depth, n), kind, 2)
    c = np.zeros((2 * m, n), TYPES[total])
    sum_type = triton.language.dtype("int32" if total == "i32" else total)
    constants = {"M": m, "N": n, "K": k, "A_T": a_t, "B_T": b_t, "SUM": sum_type}
    compiled = compile_kernel(
        kernels.matmul, chip, [f"*{kind}", f"*{kind}", f"*{total}", "i32"], constants, num_stages=3
    )
    counted = run(compiled, [stored(a, a_t), stored(b, b_t), c, np.int32(depth)], uses, grid=2)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64))
    assert (counted["bytes_read"], counted["bytes_written"]) == (a.nbytes + b.nbytes, c.nbytes)
    assert counted["mma_flops"] == 2 * c.size * 5 * k


@pytest.mark.parametrize(
    ("m", "n", "k", "b_t", "ctas", "uses"),
    [
        (64, 128, 64, False, 1, []),
        (64, 64, 128, True, 1, []),
        (64, 32, 32, False, 1, []),
        (64, 16, 16, False, 1, []),
        (128, 128, 64, False, 2, ["barrier.cluster"]),
    ],
)
def test_tma_and_wgmma(m, n, k, b_t, ctas, uses):
    rows, depth = 2 * m - 5, 4 * k + 8
    a, b = small_integers((rows, depth), "bf16", 1), small_integers((depth, n), "bf16", 2)
    c = np.zeros((rows, n), np.float32)
    signature = [
        f"tensordesc<bf16[{m},{k}]>",
        f"tensordesc<bf16{[n, k] if b_t else [k, n]}>",
        f"tensordesc<fp32[{m},{n}]>",
        "i32",
    ]
    constants = {"M": m, "N": n, "K": k, "B_T": b_t}
    compiled = compile_kernel(
        kernels.matmul_tma, 90, signature, constants, aligned=0, num_stages=2, num_ctas=ctas
    )
    arguments = [
        x
        for pair in zip([a, stored(b, b_t), c], compiled.metadata.tensordesc_meta, strict=True)
        for x in descriptor(*pair)
    ]
    counted = run(
        compiled,
        [*arguments, np.int32(depth)],
        ["wgmma.mma_async", "cp.async.bulk.tensor.2d.global", "mbarrier", *uses],
        grid=2,
    )
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))
    assert (counted["bytes_read"], counted["bytes_written"]) == (a.nbytes + b.nbytes, c.nbytes)


def test_producer_and_consumer_warps():
    from triton.experimental.gluon.language import NVMMASharedLayout

    a, b = small_integers((128, 320), "fp16", 1), small_integers((320, 64), "fp16", 2)
    c = np.zeros((128, 64), np.float32)
    signature = [f"tensordesc<fp16[{rows},64],{NVMMASharedLayout(128, 16)!r}>" for rows in (128, 64)] + [
        "*fp32",
        "i32",
    ]
    compiled = compile_kernel(kernels.matmul_specialized, 90, signature, {}, aligned=3, num_warps=8)
    about = compiled.metadata.tensordesc_meta
    run(
        compiled,
        [*descriptor(a, about[0]), *descriptor(b, about[1]), c, np.int32(5)],
        ["setmaxnreg", "wgmma.mma_async"],
    )
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))


@pytest.mark.parametrize(("chip", "uses"), [(80, ["mma.sync", "shfl.sync"]), (90, ["wgmma.mma_async"])])
def test_attention_feeds_a_product_from_registers(chip, uses):
    q, k, v = (
        (np.random.default_rng(n).standard_normal((n, 64)) / 2).astype(np.float16) for n in (64, 192, 193)
    )
    out = np.zeros((64, 64), np.float32)
    compiled = compile_kernel(
        kernels.attention, chip, ["*fp16"] * 3 + ["*fp32", "i32"], {"BLOCK": 64, "HEAD": 64}
    )
    run(compiled, [q, k, v, out, np.int32(192)], uses)
    p = np.exp(q.astype(np.float64) @ k.astype(np.float64).T)
    np.testing.assert_allclose(out, p @ v[:192] / p.sum(1, keepdims=True), atol=5e-4)


def test_im2col_gathers_one_tap_of_a_strided_convolution():
    from triton.experimental.gluon.language import NVMMASharedLayout

    image = np.random.default_rng(0).standard_normal((3, 7, 9, 32)).astype(np.float16)
    out = np.zeros((32, 32), np.float16)
    signature = [
        f"tensordesc_im2col<fp16[32,32],input_rank=4,{NVMMASharedLayout(64, 16)!r}>",
        "*fp16",
        *["i32"] * 4,
    ]
    compiled = compile_kernel(
        kernels.gather_patches, 90, signature, {"PIXELS": 32, "CHANNELS": 32}, aligned=2
    )
    arguments = descriptor(
        image, compiled.metadata.tensordesc_meta[0], steps=(1, 2, 2, 1), corners=((-1, -1), (-1, -1))
    )
    run(compiled, [*arguments, out, *map(np.int32, (1, 3, 0, 2))], [".im2col"])
    taps = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])[:, 0:7:2, 2:11:2].reshape(-1, 32)
    np.testing.assert_array_equal(out, taps[7:39])  # from output pixel (1, 2) of a row of 5


@pytest.mark.parametrize("corner", [(1, 2, 0, 8, 0), (2, 0, -1, -3, 16), (-1, 0, 0, 0, 0)])
def test_a_box_of_five_dimensions_reads_zeros_outside(corner):
    from triton.experimental.gluon.language import NVMMASharedLayout

    array, out = small_integers((3, 4, 5, 20, 72), "fp16", 1), np.ones((1, 1, 2, 16, 64), np.float16)
    signature = [
        f"tensordesc<fp16[1,1,2,16,64],{NVMMASharedLayout(128, 16, rank=5)!r}>",
        "*fp16",
        *["i32"] * 5,
    ]
    compiled = compile_kernel(kernels.load_box, 90, signature, {}, aligned=2)
    run(
        compiled,
        [*descriptor(array, compiled.metadata.tensordesc_meta[0]), out, *map(np.int32, corner)],
        ["tensor.5d"],
    )
    box = tuple(slice(8 + first, 8 + first + size) for first, size in zip(corner, out.shape, strict=True))
    np.testing.assert_array_equal(out, np.pad(array, 8)[box])


def test_multicast_reaches_both_blocks():
    from triton.experimental.gluon.language import NVMMASharedLayout

    array, out = small_integers((32, 64), "fp16", 1), np.zeros((2, 32, 64), np.float16)
    signature = [f"tensordesc<fp16[32,64],{NVMMASharedLayout(128, 16, cga_layout=[[0, 0]])!r}>", "*fp16"]
    compiled = compile_kernel(kernels.share_tile, 90, signature, {}, num_ctas=2)
    counted = run(
        compiled, [*descriptor(array, compiled.metadata.tensordesc_meta[0]), out], [".multicast::cluster"]
    )
    np.testing.assert_array_equal(out, [array, array])
    assert counted["sectors_read"] * 32 == array.nbytes
