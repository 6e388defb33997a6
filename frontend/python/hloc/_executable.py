"""A compiled module: called on flat lists of arrays, with no need for JAX."""

import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from . import _command
from ._arrays import DLPACK_CPU, DLPACK_CUDA, DeviceArray, Leaf, numpy_dtype
from ._native import Buffer, Error, Program

Device = Literal["auto", "cpu", "cuda", "sim"]
TOTALS = ("launches", "bytes_read", "bytes_written", "bytes_requested", "flops")


class Executable:
    """Made by `compile` and `load`. Any number of threads may call one at once."""

    def __init__(self, source: bytes | Path, device: Device, gpu: int, threads: int | None) -> None:
        is_path = isinstance(source, Path)
        self._program = Program(os.fsencode(source), is_path, device == "sim", gpu, threads or 0)
        self._source = source
        self._compiled_from: tuple[bytes, list[str], float] | None = None
        self.name, self.target, count, described = self._program.describe()
        self.device = "cpu" if self.target == "cpu" else "sim" if device == "sim" else "cuda"
        if device not in ("auto", self.device):
            raise Error(f"the executable is for {self.target}, and cannot run on the device {device!r}")
        leaves = [
            Leaf(
                name,
                numpy_dtype(kind),
                (0,) if kind == "token" else shape,
                plain,
                None if donor < 0 else donor,
            )
            for name, kind, shape, plain, donor in described
        ]
        self.parameters, self.results = tuple(leaves[:count]), tuple(leaves[count:])
        self._dtypes = tuple(leaf.dtype for leaf in self.parameters)
        self._place = (DLPACK_CPU, 0) if self.device == "cpu" else (DLPACK_CUDA, gpu)

    def __call__(self, *arrays: Any) -> Any:
        """One result, or a tuple if there are more or none: NumPy's arrays, or DeviceArrays on a GPU."""
        results = self._program.run(arrays, self._dtypes, self._convert, False)
        if len(results) == 1:
            return self._wrap(results[0], self.results[0])
        return tuple(map(self._wrap, results, self.results))

    def to_device(self, parameter: int, array: Any) -> DeviceArray:
        """A copy of `array` in the parameter's layout, which calls then use without moving it."""
        return DeviceArray(self._copy(parameter, array), self.parameters[parameter], self._place)

    def report(self) -> dict[str, Any]:
        """The figures of `hloc run --report` for the latest call, or those of `hloc compile` before one."""
        kernels, temp_bytes, seconds = self._program.report()
        report: dict[str, Any] = {"module": self.name, "device": self.device, "target": self.target}
        if self._compiled_from:
            report["compile_seconds"] = self._compiled_from[2]
        if seconds:
            report["run_seconds"] = [seconds]
        totals = {key: sum(kernel[key] for kernel in kernels) for key in TOTALS}
        return {**report, "temp_bytes": temp_bytes, **totals, "kernels": kernels}

    def profile(self, *arrays: Any) -> dict[str, Any]:
        """Runs once, timing each kernel, and returns the report."""
        self._program.run(arrays, self._dtypes, self._convert, True)
        return self.report()

    def explain(self) -> str:
        """What `hloc explain` prints."""
        text, words, _ = self._compiled_from or (self._bytes(), [], 0)
        return _command.call(["explain", "-", *words], text).decode()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an .hlox. The file is replaced as a whole, since a program may have it mapped."""
        destination = Path(path).resolve()
        with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".hloc-") as folder:
            staged = Path(folder, "staged")
            staged.write_bytes(self._bytes())
            staged.replace(destination)

    def _bytes(self) -> bytes:
        return self._source.read_bytes() if isinstance(self._source, Path) else self._source

    def _wrap(self, result: Any, leaf: Leaf) -> Any:
        if type(result) is not Buffer:
            return result  # a donated array, now updated
        if leaf.plain and self.device == "cpu":
            return np.ndarray(leaf.shape, leaf.dtype, result)  # type: ignore[arg-type]
        array = DeviceArray(result, leaf, self._place)
        return np.asarray(array) if self.device == "cpu" else array

    def _convert(self, parameter: int, value: Any, must_copy: bool, stream: int) -> Any:
        """Something that the native call can bind, for a value that it could not."""
        if must_copy:
            return self._copy(parameter, value)
        if isinstance(value, DeviceArray):
            return value._buffer
        foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        if foreign and self.device != "sim" and tuple(value.__dlpack_device__()) == self._place:
            try:
                return value.__dlpack__(stream=stream) if stream else value.__dlpack__()
            except (BufferError, RuntimeError):  # a type or a layout that its owner cannot export
                pass
        return self._copy(parameter, value)

    def _copy(self, parameter: int, value: Any) -> Buffer:
        leaf = self.parameters[parameter]
        array = np.asarray(value)
        if type(value) in (bool, int, float, complex) and np.result_type(leaf.dtype, value) == leaf.dtype:
            array = np.asarray(value, leaf.dtype)
        if array.dtype.newbyteorder("=") != leaf.dtype or array.shape != leaf.shape:
            raise TypeError(
                f"argument {parameter} ({leaf.name!r}) is {array.dtype}{list(array.shape)}, "
                f"but the executable expects {leaf.dtype}{list(leaf.shape)}"
            )
        buffer = self._program.allocate(parameter)
        buffer.write(np.ascontiguousarray(array, leaf.dtype))
        return buffer


def compile(
    text: str | bytes,
    *,
    device: Device = "auto",
    target: str | None = None,
    options: Sequence[str] = (),
    gpu: int = 0,
    threads: int | None = None,
) -> Executable:
    """Compiles HLO text. `options` are those of `hloc compile`, as ["--tf32"]."""
    source = text.encode() if isinstance(text, str) else text
    target = target or {"cpu": "cpu", "sim": "sm_90"}.get(device)
    chosen = ["--target", target] if target else ["--gpu", str(gpu)] if gpu or device == "cuda" else []
    words = [*chosen, *options]
    start = time.perf_counter()
    compiled = _command.call(["compile", "-", "-o", "-", *words], source)
    seconds = time.perf_counter() - start
    executable = Executable(compiled, device, gpu, threads)
    executable._compiled_from = (source, words, seconds)
    return executable


def load(
    path: str | os.PathLike[str], *, device: Device = "auto", gpu: int = 0, threads: int | None = None
) -> Executable:
    """Maps an .hlox."""
    return Executable(Path(path).absolute(), device, gpu, threads)
