"""Products that are computed again for each sum over them and never stored, as in attention's backward pass. Programs
small enough to simulate are cheaper stored, so a memory limit asks for chains."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import numpy_type
from test_programs import assert_close

BF16, F16, F32 = jnp.bfloat16, jnp.float16, jnp.float32


def textbook(q, k, v, fill=-np.inf, offset=0, scores=F32):
    logits = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=scores) * 0.3
    seen = jnp.arange(q.shape[1])[:, None] + offset >= jnp.arange(k.shape[1])
    weights = jax.nn.softmax(jnp.where(seen, logits, fill))
    return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(v.dtype), v)


def with_gradients(attention, **options):
    def both(q, k, v, upstream):
        result, pull = jax.vjp(lambda *inputs: attention(*inputs, **options), q, k, v)
        return result, *pull(upstream)

    return both


def heads(queries, keys, depth, batch=1, count=1, groups=1):
    q, k = (batch, queries, count * groups, depth), (batch, keys, count, depth)
    return [q, k, k, q]


def narrow_network(x, first, bias, second):
    return jnp.tanh(x @ first + bias) @ second


def log_density(points, centres):
    return jax.nn.logsumexp(jnp.dot(points, centres.T, preferred_element_type=F32), axis=1)


# A function, its type, the shapes of its inputs, and the streams that it makes.
PROGRAMS = {
    "causal": (with_gradients(textbook), BF16, heads(256, 256, 16), 7),
    "ragged": (with_gradients(textbook, offset=50), BF16, heads(150, 203, 10, count=2), 7),
    "rows_wholly_masked": (with_gradients(textbook, fill=-1e30, offset=-140), BF16, heads(256, 256, 8), 7),
    "last_rows_past_the_window": (
        with_gradients(jax.nn.dot_product_attention, local_window_size=(30, 0)),
        BF16,
        heads(320, 160, 8),
        7,
    ),
    "half_scores": (with_gradients(textbook, scores=F16), F16, heads(192, 192, 8), 7),
    "grouped": (
        with_gradients(jax.nn.dot_product_attention, is_causal=True),
        BF16,
        heads(192, 192, 8, groups=2),
        7,
    ),
    "narrow_network": (narrow_network, BF16, [(300, 16), (16, 200), (200,), (200, 24)], 1),
    "log_density": (log_density, F16, [(200, 8), (300, 8)], 2),
}


def module_of(hloc, function, dtype, shapes):
    lowered = jax.jit(function).lower(*(jax.ShapeDtypeStruct(shape, dtype) for shape in shapes))
    return hloc.module(lowered.as_text("hlo"))


def results(hloc, path, device, *options):
    arrays = hloc.run(path, device=device, options=["--random", "1", *options])
    return [
        array.view(numpy_type(about["type"]))
        for array, about in zip(arrays, hloc.report["results"], strict=True)
    ]


@pytest.mark.parametrize("name", PROGRAMS)
def test_chains_agree_with_the_interpreter(hloc, name):
    function, dtype, shapes, streams = PROGRAMS[name]
    path = module_of(hloc, function, dtype, shapes)
    wanted = results(hloc, path, "ref")
    for target in ("sm_80", "sm_90"):
        got = results(hloc, path, "sim", "--target", target, "--memory-limit", "100000")
        kinds = [kernel["kind"] for kernel in hloc.report["kernels"]]
        assert kinds.count("stream") == streams and "contract" not in kinds
        for pair in zip(got, wanted, strict=True):
            assert_close(*pair, 2**-6 if dtype == BF16 else 2**-8)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("by_key", [False, True])
def test_a_chain_rounds_its_quotients_correctly(hloc, by_key, target):
    """Each row's maximum picks one quotient. Extreme operands come last, so the others stay on the fast path."""
    rows, keys = 2048, 128
    rng = np.random.default_rng(0)
    edges = np.array(
        [0, 1e-45, 3e-39, 2**-100, 2**-76, 2**-48, 1, 2**48, 2**76, 3e38, np.inf, np.nan], np.float32
    )
    edges = np.concatenate([edges, -edges])
    a = np.ldexp(rng.uniform(-1, 1, rows), rng.integers(-70, 76, rows)).astype(np.float32)
    b = np.ldexp(rng.uniform(1, 2, rows), rng.integers(-48, 48, rows)).astype(np.float32)
    a[:4], b[4:64] = [0.0, -0.0, 0.0, -0.0], np.nextafter(np.float32(2), np.float32(0))
    a[-1088:-576], b[-1088:-576] = rng.integers(2**32, size=(2, 512), dtype=np.uint32).view(np.float32)
    a[-576:], b[-576:] = np.repeat(edges, 24), np.tile(edges, 24)
    b = b[:keys] if by_key else b

    def picked(x, y, a, b):
        ones = jnp.dot(x, y.T, preferred_element_type=F32)
        quotients = ones * a[:, None] / (b if by_key else b[:, None])
        return jnp.where(jnp.arange(rows)[:, None] % keys == jnp.arange(keys), quotients, -np.inf).max(axis=1)

    inputs = np.full((rows, 16), 0.25, np.float16), np.full((keys, 16), 0.25, np.float16), a, b
    path = hloc.module(jax.jit(picked).lower(*inputs).as_text("hlo"))
    options = ["--target", target, "--memory-limit", "100000"]
    # The simulator would compute an approximate division exactly.
    assert not re.search(
        r"div\.(full|approx)", hloc("compile", path, "--emit", "ptx", "-o", "-", *options).stdout
    )
    (got,) = hloc.run(path, *inputs, device="sim", options=options)
    assert "stream" in [kernel["kind"] for kernel in hloc.report["kernels"]]
    with np.errstate(all="ignore"):
        wanted = a / np.resize(b, rows)
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))


def grouped(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def windowed(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, local_window_size=(30, 0))


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize(("attention", "groups"), [(textbook, 1), (grouped, 1), (grouped, 4), (windowed, 1)])
def test_training_keeps_no_scores_and_skips_what_is_masked(hloc, attention, groups, target):
    path = module_of(
        hloc, with_gradients(attention), BF16, heads(4096, 4096, 64, batch=2, count=16, groups=groups)
    )
    planned = hloc("opt", path, "--target", target).stdout
    kernels = [line for line in planned.splitlines() if " fusion(" in line]
    assert not any(",4096,4096]" in kernel for kernel in kernels)
    if target == "sm_90":  # tiles are paired only where the keys that they see depend on them
        assert sum("kind=stream" in kernel and "group=2" in kernel for kernel in kernels) == 7


def test_a_scan_over_layers_keeps_its_mask_in_sight(hloc):
    def layer(x, scale):
        return x + grouped(x * scale, x, x), None

    def loss(scales, x):
        return jax.lax.scan(jax.checkpoint(layer), x, scales)[0].astype(F32).sum()

    planned = hloc(
        "opt", module_of(hloc, jax.grad(loss), BF16, [(8,), (2, 2048, 16, 64)]), "--target", "sm_90"
    ).stdout
    kernels = [line for line in planned.splitlines() if " fusion(" in line]
    assert not any(",2048,2048]" in kernel for kernel in kernels)
    assert {"group=2" in kernel for kernel in kernels if "kind=stream" in kernel} == {True}


def test_scores_that_are_needed_whole_are_stored(hloc):
    def function(points, centres):
        return log_density(points, centres), jnp.dot(points, centres.T, preferred_element_type=F32)

    path = module_of(hloc, function, BF16, [(32768, 16), (4096, 16)])
    assert "kind=stream" not in hloc("opt", path, "--target", "sm_90").stdout
    path = module_of(hloc, log_density, BF16, [(32768, 16), (4096, 16)])
    assert "kind=stream" in hloc("opt", path, "--target", "sm_90").stdout
    assert "kind=stream" not in hloc("opt", path, "--target", "sm_90", "--strict").stdout


def test_stale_marks_are_dropped(hloc):
    """A dump of a chain may be compiled on for a target that has none."""
    path = module_of(hloc, log_density, F16, [(200, 8), (300, 8)])
    marked = hloc(
        "opt", path, "--target", "sm_90", "--memory-limit", "100000", "--stop-after", "chain-products"
    ).stdout
    assert len(re.findall("place=stream", marked)) == 2
    wanted = results(hloc, path, "ref")[0]
    for device in ("cpu", "sim"):
        assert_close(results(hloc, hloc.module(marked, "marked.hlo"), device)[0], wanted, 2e-5)
