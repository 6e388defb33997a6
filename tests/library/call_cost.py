"""Prints the least time of one call of x + x on four floats, in microseconds."""

import timeit

import hloc
import jax
import numpy as np


def double(x):
    return x + x


ours, theirs = hloc.jit(double, device="cpu"), jax.jit(double)
host = np.ones(4, np.float32)
device = jax.device_put(host)
executable = ours.executable(host)
calls = {
    "executable": lambda: executable(host),
    "hloc.jit": lambda: ours(device),
    "jax.jit": lambda: theirs(device),
}
rounds = [[timeit.timeit(call, number=20) / 20 for call in calls.values()] for _ in range(2000)]
for name, seconds in zip(calls, np.min(rounds, 0), strict=True):
    print(f"{name:11} {seconds * 1e6:.1f}")
