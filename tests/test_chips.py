"""Which code each GPU gets, what a chip says to code that it cannot run, and how kernels follow each other."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import numpy_type

PRODUCT = """x = bf16[256,512] parameter(0)
    w = bf16[512,256] parameter(1)
    s = f32[] parameter(2)
    d = f32[256,256] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    b = f32[256,256] broadcast(s), dimensions={}
    ROOT y = f32[256,256] multiply(d, b)"""


@pytest.mark.parametrize(
    ("chip", "target"),
    [("sm_86", "sm_80"), ("sm_89", "sm_80"), ("sm_90a", "sm_90"), ("sm_100", "sm_80"), ("sm_120", "sm_80")],
)
def test_each_chip_gets_code_that_fits(hloc, chip, target):
    random = np.random.default_rng(0)
    x, w = (random.integers(-2, 3, shape).astype(numpy_type("bf16")) for shape in [(256, 512), (512, 256)])
    (y,) = hloc.run(PRODUCT, x, w, np.float32(2), device="sim", options=["--target", chip])
    np.testing.assert_array_equal(y, 2 * x.astype(float) @ w.astype(float))
    assert hloc.report["target"] == target


def test_an_executable_says_where_it_cannot_run(hloc):
    module = hloc.module(PRODUCT)
    for target in ("sm_80", "sm_90"):
        hloc("compile", module, "--target", target, "-o", f"{target}.hlox")
    for chip in ("sm_89", "sm_100"):
        words = ["--random", 0, "--device", "sim", "--target", chip]
        hloc("run", "sm_80.hlox", *words)
        refusal = hloc("run", "sm_90.hlox", *words, status=1).stderr
        assert f"is for sm_90, and cannot run on simulated {chip}" in refusal and "--target sm_80" in refusal
    assert (
        "there is no target 'sm_75'"
        in hloc("compile", module, "--target", "sm_75", "-o", "x", status=2).stderr
    )


def test_compiling_for_a_gpu_that_is_absent(hloc):
    refusal = hloc("compile", hloc.module(PRODUCT), "--gpu", 99, "-o", "x", status=1).stderr
    assert re.search("no CUDA driver|no GPU", refusal)


def test_no_load_comes_before_the_wait_for_the_previous_kernel(hloc):
    """ptxas takes an ld.global.nc for free to move, even above griddepcontrol.wait."""
    tools = Path(pytest.importorskip("triton").__file__).parent / "backends" / "nvidia" / "bin"
    hloc("compile", hloc.module(PRODUCT), "--target", "sm_90", "--emit", "ptx", "-o", "m.ptx")
    subprocess.run([tools / "ptxas", "-arch=sm_90a", "m.ptx", "-o", "m.cubin"], cwd=hloc.folder, check=True)
    code = subprocess.check_output([tools / "nvdisasm", "-c", "m.cubin"], cwd=hloc.folder, text=True)
    assert re.findall(r"ACQBULK|EXIT|LDG", code)[:2] == ["ACQBULK", "EXIT"] and "LDG" in code
