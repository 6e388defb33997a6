"""The Python package: `compile` and `load` with NumPy, and `jit` beside JAX's."""

import resource
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

pytest.importorskip("hloc._native", reason="the build has no Python package; see the option 'python'")

import hloc
import jax
import jax.numpy as jnp

SCALE = """HloModule scale
ENTRY main {
  x = f32[2,3] parameter(0)
  factor = f32[] parameter(1)
  wide = f32[2,3] broadcast(factor), dimensions={}
  ROOT y = f32[2,3] multiply(x, wide)
}"""
COUNT = """HloModule count, input_output_alias={ {}: (0, {}, may-alias) }
ENTRY main {
  state = s32[64] parameter(0)
  step = s32[64] parameter(1)
  back = s32[64] reverse(step), dimensions={0}
  ROOT next = s32[64] add(state, back)
}"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def scale():
    return hloc.compile(SCALE, device="cpu")


def test_arrays_however_they_lie(scale):
    unaligned = np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(2, 3)
    for x in (X, np.asfortranarray(X), X.astype(">f4"), unaligned, jnp.asarray(X), X.repeat(2, 1)[:, ::2]):
        np.testing.assert_array_equal(scale(x, 2.0), 2 * X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X,), "takes 2 arrays, not 1"),
        ((X.astype(np.float64), 1.0), r"is float64\[2, 3\].*expects float32\[2, 3\]"),
        ((X.view(np.int32), 1.0), "is int32"),
        ((X.reshape(3, 2), 1.0), r"is float32\[3, 2\]"),
        ((X, 1j), "is complex128"),
    ],
)
def test_wrong_arguments_are_refused(scale, arguments, message):
    with pytest.raises(TypeError, match=message):
        scale(*arguments)


def test_errors_name_their_cause(tmp_path):
    with pytest.raises(hloc.Error, match=r"<stdin>:6:\d+: error:.*multiplx"):
        hloc.compile(SCALE.replace("multiply", "multiplx"))
    with pytest.raises(hloc.Error, match="absent.hlox"):
        hloc.load(tmp_path / "absent.hlox")


def test_save_load_and_report(scale, tmp_path):
    scale.save(tmp_path / "scale.hlox")
    loaded = hloc.load(tmp_path / "scale.hlox")
    scale.save(tmp_path / "scale.hlox")
    np.testing.assert_array_equal(loaded(X, 3), 3 * X)
    report = loaded.profile(X, 3)
    assert (report["bytes_read"], report["bytes_written"], report["launches"]) == (28, 24, 1)
    assert report["kernels"][0]["seconds"] > 0
    assert [leaf.name for leaf in loaded.parameters] == ["x", "factor"]


def test_results_outlive_their_executable_and_each_other():
    executable = hloc.compile(SCALE, device="cpu")
    results = [executable(X, factor) for factor in range(5)]
    del executable
    for factor, result in enumerate(results):
        np.testing.assert_array_equal(result, factor * X)


def test_threads_share_an_executable(scale):
    def work(factor):
        return all((scale(X, np.array(factor, np.float32)) == factor * X).all() for _ in range(300))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(8)))


def test_calls_do_not_leak(scale):
    def peak_after(calls):
        for _ in range(calls):
            scale(X, 2.0)
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    before = peak_after(100)
    assert peak_after(30_000) - before < 2048  # KiB


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_donated_state_stays_on_the_device(device):
    count = hloc.compile(COUNT, device=device)
    step = np.arange(64, dtype=np.int32)
    state, on_device = count.to_device(0, np.zeros(64, np.int32)), count.to_device(1, step)
    for _ in range(3):
        state = count(state, on_device)
    np.testing.assert_array_equal(state, 3 * step[::-1])


def test_donation_spares_what_it_must():
    count = hloc.compile(COUNT, device="cpu")
    both = np.arange(64, dtype=np.int32)
    np.testing.assert_array_equal(count(both, both), np.full(64, 63))
    np.testing.assert_array_equal(both, np.arange(64))
    frozen = both.copy()
    frozen.flags.writeable = False
    count(frozen, both)
    np.testing.assert_array_equal(frozen, both)
    state = both.copy()
    assert count(state, both) is state


def test_layouts_and_narrow_types():
    negate = hloc.compile(
        """HloModule m, entry_computation_layout={(s4[3,5]{0,1:E(4)}, bf16[4])->(s4[3,5]{0,1}, bf16[4])}
        ENTRY main {
          a = s4[3,5] parameter(0)
          b = bf16[4] parameter(1)
          c = s4[3,5] negate(a)
          d = bf16[4] negate(b)
          ROOT both = (s4[3,5], bf16[4]) tuple(c, d)
        }""",
        device="cpu",
    )
    values = np.arange(-7, 8).reshape(3, 5)
    c, d = negate(values.astype(ml_dtypes.int4), np.arange(4).astype(ml_dtypes.bfloat16))
    np.testing.assert_array_equal(c.astype(int), -values)
    np.testing.assert_array_equal(d.astype(int), -np.arange(4))


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_jit_takes_and_gives_pytrees(device):
    def function(params, x, *, shift):
        y = jnp.tanh(x * params["w"] + params["b"][0]) + shift
        return {"turned": y.T, "rest": (None, y.astype(jnp.bfloat16), y > 1, y[:0])}

    arguments = ({"w": jnp.ones(3), "b": [0.5], "unused": np.zeros(2)}, X.astype(np.float64))
    got, want = hloc.jit(function, device=device)(*arguments, shift=1), jax.jit(function)(*arguments, shift=1)
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert isinstance(ours, jax.Array) and ours.dtype == theirs.dtype
        np.testing.assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), rtol=1e-6)


def test_jit_compiles_once_for_each_signature():
    traces = []

    @hloc.jit(static_argnames="power", device="cpu")
    def raised(x, power):
        traces.append(power)
        return x**power

    for x, power in [(X, 2), (X + 1, 2), (X, 3), (X[0], 2), (X, 2)]:
        np.testing.assert_array_equal(raised(x, power), x**power)
    assert traces == [2, 3, 2]
    np.testing.assert_array_equal(raised(X, power=3), X**3)
    assert raised.report()["bytes_written"] == 24
    with pytest.raises(TypeError, match="static_argnum"):
        hloc.jit(abs, static_argnum=1)


def test_jit_shares_memory_and_donates_in_place():
    step = hloc.jit(lambda state: state + 1, donate_argnums=0, device="cpu")
    first = jnp.zeros(1000)
    state = step(first)
    assert first.is_deleted()
    address = state.unsafe_buffer_pointer()
    state = step(step(state))
    assert state.unsafe_buffer_pointer() == address

    view = np.asarray(state)
    np.testing.assert_array_equal(step(state), np.full(1000, 4))
    np.testing.assert_array_equal(view, np.full(1000, 3))
    np.testing.assert_array_equal(step(X), X + 1)
    assert X[0, 0] == 0


def test_jit_takes_random_keys():
    def function(key):
        key, other = jax.random.split(key)
        return key, jax.random.bits(other, (5,))

    (key, bits), (want_key, want_bits) = hloc.jit(function)(jax.random.key(7)), function(jax.random.key(7))
    assert key == want_key
    np.testing.assert_array_equal(bits, want_bits)


def test_jit_spells_out_linear_algebra():
    a = jnp.array([[4.0, 2], [2, 5]])
    factor, x = hloc.jit(lambda a: (jnp.linalg.cholesky(a), jnp.linalg.solve(a, jnp.array([8.0, 12]))))(a)
    np.testing.assert_allclose(factor, [[2, 0], [1, 2]], rtol=1e-6)
    np.testing.assert_allclose(x, [1, 2], rtol=1e-6)
    with pytest.raises(hloc.Error, match="eigenvalues"):
        hloc.jit(jnp.linalg.eigh)(a)


def test_jit_composes_with_transformations():
    square = hloc.jit(lambda x: x * x)
    assert jax.grad(square)(3.0) == 6
    assert hloc.jit(lambda x: square(x) + 1)(3.0) == 10


def test_jit_saves_ahead_of_time(tmp_path):
    double = hloc.jit(lambda x: 2 * x, device="cpu")
    double.save(tmp_path / "double.hlox", jax.ShapeDtypeStruct((2, 3), jnp.float32))
    np.testing.assert_array_equal(hloc.load(tmp_path / "double.hlox")(X), 2 * X)
