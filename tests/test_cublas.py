"""The arguments of `--library cublas`, judged by the simulator's stand-in, which computes from them alone."""

import itertools

import numpy as np
import pytest
from conftest import numpy_type

M, N, K = 128, 136, 144
LIBRARY = ["--library", "cublas"]


def integers(*shape, dtype="f32"):
    return np.random.default_rng(sum(shape)).integers(-2, 3, shape).astype(numpy_type(dtype))


def kinds(hloc):
    return [kernel["kind"] for kernel in hloc.report["kernels"]]


@pytest.mark.parametrize(("lhs", "rhs", "result"), list(itertools.product(["{1,0}", "{0,1}"], repeat=3)))
def test_every_transposition(hloc, lhs, rhs, result):
    x, y = integers(M, K), integers(K, N)
    text = f"""x = f32[{M},{K}]{lhs} parameter(0)
        y = f32[{K},{N}]{rhs} parameter(1)
        ROOT d = f32[{M},{N}]{result} dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"""
    np.testing.assert_array_equal(hloc.run(text, x, y, device="sim", options=LIBRARY)[0], x @ y)
    assert kinds(hloc) == ["cublas"]


@pytest.mark.parametrize(("operand", "result"), [("bf16", "f32"), ("f16", "f16"), ("f64", "f64")])
def test_batch_between_rows_and_columns(hloc, operand, result):
    x, y = integers(M, 3, K, dtype=operand), integers(3, N, K, dtype=operand)
    text = f"""x = {operand}[{M},3,{K}] parameter(0)
        y = {operand}[3,{N},{K}] parameter(1)
        d = {result}[3,{M},{N}] dot(x, y), lhs_batch_dims={{1}}, rhs_batch_dims={{0}},
            lhs_contracting_dims={{2}}, rhs_contracting_dims={{2}}
        ROOT r = abs(d)"""
    want = np.einsum("mbk,bnk->bmn", x.astype(float), y.astype(float))
    np.testing.assert_array_equal(hloc.run(text, x, y, device="sim", options=LIBRARY)[0], np.abs(want))
    assert kinds(hloc) == ["cublas", "rows"]


@pytest.mark.parametrize(("layout", "kind"), [("{1,0}", "cublas"), ("{1,0:T(8,16)}", "contract")])
def test_one_operand_twice_and_a_layout_that_is_no_matrix(hloc, layout, kind):
    x = integers(M, K)
    text = f"""x = f32[{M},{K}]{layout} parameter(0)
        ROOT d = f32[{M},{M}] dot(x, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}"""
    np.testing.assert_array_equal(hloc.run(text, x, device="sim", options=LIBRARY)[0], x @ x.T)
    assert kinds(hloc) == [kind]


@pytest.mark.parametrize(("precision", "want"), [("default", K), ("highest", K * (1 + 2**-12))])
def test_tf32_spares_a_dot_that_asks_for_precision(hloc, precision, want):
    text = f"""x = f32[{M},{K}] parameter(0)
        y = f32[{K},{N}] parameter(1)
        ROOT d = f32[{M},{N}] dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}},
            operand_precision={{{precision},{precision}}}"""
    x, y = np.full((M, K), 1 + 2**-12, np.float32), np.ones((K, N), np.float32)
    np.testing.assert_array_equal(hloc.run(text, x, y, device="sim", options=[*LIBRARY, "--tf32"])[0], want)
    assert kinds(hloc) == ["cublas"]
