"""What memory-bound GPU kernels request, as the simulator counts it, against the sectors of their large arrays."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from test_traffic import bf16, f32, raw_moments, s8, s32


def gated(x, bias, residual):
    return jax.nn.silu(x + bias) + residual


def normed_rotation(x, gain, cos, sin):
    h = (x * lax.rsqrt((x * x).mean(-1, keepdims=True)) * gain).reshape(len(x), -1, 2 * cos.shape[1])
    a, b = jnp.split(h, 2, -1)
    return jnp.concatenate([a * cos[:, None] - b * sin[:, None], b * cos[:, None] + a * sin[:, None]], -1)


def loss(scores, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(scores), labels[:, None] % scores.shape[1], 1).mean()


def dequantized_product(x, w, scales):
    return (w.reshape(*scales.shape, -1).astype(x.dtype) * scales[..., None]).reshape(w.shape) @ x


def table_gradient(ids, upstream):
    return jnp.zeros((1600, upstream.shape[1])).at[ids * 37 % 1600].add(upstream)


# name: whether it must be free of bank conflicts, the function, its arguments
PROGRAMS = {
    "bias": (True, gated, f32(2048, 768), f32(768), f32(2048, 768)),
    "gain": (True, raw_moments, f32(8192, 1024), f32(1024)),
    "rotation": (True, normed_rotation, f32(4096, 1024), f32(1024), f32(4096, 32), f32(4096, 32)),
    "long_rows": (True, jax.value_and_grad(loss), f32(144, 20480), s32(144)),
    "long_ragged_rows": (False, lambda x: jax.nn.softmax(x.astype("float32")).astype(x.dtype), bf16(140, 20011)),
    "columns": (True, lambda x: (x.sum(0), (x * x).sum(0)), f32(8192, 512)),
    "matrix_times_vector": (True, dequantized_product, bf16(1024), s8(16384, 1024), bf16(16384, 16)),
    "table_gradient": (False, table_gradient, s32(2048), f32(2048, 1024)),
    "two_transposes": (True, lambda x, y: (x.T, y.transpose(0, 2, 1)), bf16(512, 256), bf16(4, 128, 256)),
}  # fmt: skip


def draw(rng, spec):
    return (rng.standard_normal(spec.shape, "float32") * (30 if spec.dtype.kind == "i" else 1)).astype(
        spec.dtype
    )


@pytest.mark.parametrize("name", PROGRAMS)
def test_sectors_are_requested_about_once(hloc, name):
    conflict_free, function, *specs = PROGRAMS[name]
    rng = np.random.default_rng(0)
    inputs = [draw(rng, spec) for spec in specs]
    text = jax.jit(function).lower(*specs).as_text("hlo")
    target = ["sm_80", "sm_90"][len(name) % 2]
    results = hloc.run(text, *inputs, device="sim", options=["--target", target, "--row-major-results"])
    wanted = jax.tree.leaves(jax.jit(function)(*inputs))
    for got, want in zip(results, wanted, strict=True):
        share = 2e-2 if want.dtype == ml_dtypes.bfloat16 else 1e-4
        got, want = got.view(want.dtype).astype("float32"), np.asarray(want, "float32")
        np.testing.assert_allclose(got, want, rtol=0, atol=share * np.abs(want).max())

    counted, sizes = hloc.report["counted"], [array.nbytes for array in (*inputs, *wanted)]
    large = sum(size for size in sizes if 64 * size >= max(sizes))
    assert 32 * (counted["sectors_read"] + counted["sectors_written"]) <= 1.1 * large
    assert counted["bank_conflicts"] == 0 or not conflict_free
